package slack

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// mostAlerts bounds the different alerts that are held; further ones fold into one.
const mostAlerts = 50

// outbox decides what to say and when. It does no I/O and reads no clock.
type outbox struct {
	interval   time.Duration
	counts     map[string]int
	nextDigest time.Time
	// digestOut is set while a digest is on its way.
	digestOut bool
	alerts    []*alert
}

// alert is an error and its repeats.
type alert struct {
	kind, text string
	unsent     int
	// quietUntil is zero until the alert has been sent.
	quietUntil time.Time
}

var digits = regexp.MustCompile(`\d+`)

// alert takes messages that differ only in numbers, such as ports and ids, for repeats.
func (o *outbox) alert(subject, message string) {
	kind := subject + "\n" + digits.ReplaceAllString(message, "")
	find := func() int { return slices.IndexFunc(o.alerts, func(a *alert) bool { return a.kind == kind }) }
	if find() < 0 && len(o.alerts) >= mostAlerts {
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
	clear(o.counts)
	o.digestOut = true
	return strings.Join(lines, "\n")
}

// delivered ends the message last taken. The wait for the next digest
// starts only now, so that one delayed by an outage is not followed at once.
func (o *outbox) delivered(now time.Time) {
	if o.digestOut {
		o.digestOut, o.nextDigest = false, now.Add(o.interval)
	}
}
