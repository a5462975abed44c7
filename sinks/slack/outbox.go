package slack

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// maxAlerts is how many different alerts the outbox holds. Any further ones count as repeats of a single alert.
const maxAlerts = 50

// outbox decides what to say and when. It does no I/O and reads no clock.
type outbox struct {
	interval   time.Duration
	counts     map[string]int
	notes      map[string]string
	nextDigest time.Time
	// sendingDigest is set from when a digest is taken until it is delivered.
	sendingDigest bool
	alerts        []*alert
}

// alert is an error and its repeats.
type alert struct {
	kind, text string
	unsent     int
	// quietUntil is the earliest time for the next message about this alert. It is zero before the first.
	quietUntil time.Time
}

var digits = regexp.MustCompile(`\d+`)

// alert adds an error. Messages that differ only in numbers, such as ports and ids, count as repeats of one error.
func (o *outbox) alert(subject, message string) {
	kind := subject + "\n" + digits.ReplaceAllString(message, "")
	find := func() int { return slices.IndexFunc(o.alerts, func(a *alert) bool { return a.kind == kind }) }
	if find() < 0 && len(o.alerts) >= maxAlerts {
		kind = ""
	}
	if find() < 0 {
		o.alerts = append(o.alerts, &alert{kind: kind})
	}
	a := o.alerts[find()]
	a.text = "tailrace error: " + subject + "\n" + message
	a.unsent++
}

// take removes and returns the next message that is due, or "".
func (o *outbox) take(now time.Time) string {
	o.alerts = slices.DeleteFunc(o.alerts, func(a *alert) bool { return a.unsent == 0 && !now.Before(a.quietUntil) })
	for _, a := range o.alerts {
		if now.Before(a.quietUntil) {
			continue
		}
		text := a.text
		if !a.quietUntil.IsZero() {
			text += fmt.Sprintf("\nRepeats since the last message: %d", a.unsent)
		} else if a.unsent > 1 {
			text += fmt.Sprintf("\nRepeats: %d", a.unsent-1)
		}
		a.unsent, a.quietUntil = 0, now.Add(o.interval)
		return text
	}

	if len(o.counts) == 0 || now.Before(o.nextDigest) {
		return ""
	}
	lines := []string{"tailrace crawl verification"}
	for _, label := range slices.Sorted(maps.Keys(o.counts)) {
		lines = append(lines, fmt.Sprintf("%s: %d", label, o.counts[label]))
	}
	for _, label := range slices.Sorted(maps.Keys(o.notes)) {
		lines = append(lines, label+": "+o.notes[label])
	}
	clear(o.counts)
	o.sendingDigest = true
	return strings.Join(lines, "\n")
}

// delivered records that the message last taken has been sent or given up. The interval between
// digests starts now, so a digest that an outage has delayed is not followed by another at once.
func (o *outbox) delivered(now time.Time) {
	if o.sendingDigest {
		o.sendingDigest, o.nextDigest = false, now.Add(o.interval)
	}
}
