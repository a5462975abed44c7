package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// behindAfter is the lag that counts as a problem, and the time that a part may take to start.
const behindAfter = time.Minute

type diagnosis struct {
	Status
	program string
	// down holds the parts that no process runs, as --only names them, and up whether any part is run.
	down []string
	up   bool
}

// diagnose lists a status's problems, the most urgent first.
func diagnose(s Status, program string) []Problem {
	d := &diagnosis{Status: s, program: program}
	d.Problems = []Problem{}
	for _, lock := range s.locks {
		d.add(problemOf("", lock))
	}
	for _, store := range s.stores {
		// A store that could tell of its locks does answer.
		if store.err != nil && (cdc.Refusal(s.locks) == nil || !errors.Is(store.err, context.DeadlineExceeded)) {
			d.add(Problem{Kind: Unreachable, Summary: store.title + " does not answer", Cause: store.err.Error(), Command: "check"})
		}
	}
	if s.natsErr != nil {
		d.add(Problem{Kind: Unreachable, Summary: "NATS does not answer", Cause: s.natsErr.Error(),
			Advice: "Nothing moves until it is back; the sources keep their logs meanwhile.", Command: "check"})
		return d.Problems
	}
	for _, source := range s.Sources {
		d.source(source)
	}
	for _, consumer := range s.Consumers {
		d.consumer(consumer)
	}
	for _, cause := range s.orphanLetters {
		d.add(Problem{Kind: DeadLetters, Summary: fmt.Sprintf("%s is not in the config, but has %s", cause.Consumer, plural(uint64(cause.Count), "dead letter")),
			Cause: cause.Error, Advice: "Put it back in the config and retry them, or drop them by their ids:", Command: "dead-letters list"})
	}
	switch {
	case s.starting && len(d.down) > 0:
		d.add(Problem{Kind: NotRunning, Summary: "tailrace is starting", Cause: "It checks its databases first, and waits a while for one that does not answer."})
	case !d.up && slices.ContainsFunc(s.Sources, func(source Source) bool { return source.silent }):
		d.add(Problem{Kind: NotRunning, Summary: "tailrace is not running, or is starting and waits for the source", Command: "run"})
	case !d.up:
		d.add(Problem{Kind: NotRunning, Summary: "tailrace is not running", Command: "run"})
	case len(d.down) > 0:
		d.add(Problem{Kind: NotRunning, Summary: "no copy runs " + english.WordSeries(d.down, "or"), Command: "run --only " + strings.Join(d.down, ",")})
	}
	slices.SortStableFunc(d.Problems, func(a, b Problem) int {
		return cmp.Compare(slices.Index(urgency, a.Kind), slices.Index(urgency, b.Kind))
	})
	return d.Problems
}

// add lists a problem, unless it is listed already. A consumer of two streams would otherwise have each twice.
func (d *diagnosis) add(p Problem) {
	if p.Command != "" {
		p.Command = d.program + " " + p.Command
	}
	if !slices.Contains(d.Problems, p) {
		d.Problems = append(d.Problems, p)
	}
}

func (d *diagnosis) source(s Source) {
	who := "source " + s.Name
	if s.silent {
		d.add(Problem{Kind: Unreachable, Summary: who + " does not answer", Cause: fmt.Sprintf("Its server gave no answer within %s.", answerTime),
			Advice: "Look for a frozen or overloaded server, or a network that drops packets. Capture goes on by itself once it answers.", Command: "check"})
		s.State = Unknown // whichever state capture is in just now, this is why
	}
	d.activity(who, "capture", s.Activity)
	if s.State == stream.Running && s.LagSeconds > behindAfter.Seconds() {
		d.add(Problem{Kind: Behind, Summary: fmt.Sprintf("%s is %s behind", who, span(s.LagSeconds)), Cause: "It is working through a backlog of changes."})
	}
}

func (d *diagnosis) consumer(c Consumer) {
	who := c.Name
	if c.State == External {
		who = fmt.Sprintf("your consumer %q", c.Name)
	} else {
		d.activity(who, c.Name, c.Activity)
	}
	if c.Lost > 0 && c.State != stream.Stopped {
		d.add(Problem{Kind: Lost, Summary: fmt.Sprintf("%s has lost %s of %s", who, plural(c.Lost, "message"), c.Stream),
			Cause: "They expired before it read them.", Advice: "Send every row again:", Command: "snapshot " + c.Source})
	}
	d.deadLetters(c)
	if c.LagSeconds <= behindAfter.Seconds() {
		return
	}
	behind := Problem{Kind: Behind, Summary: fmt.Sprintf("%s is %s behind, with %s pending", who, span(c.LagSeconds), count(c.Pending))}
	switch {
	case c.State == External:
		behind.Warning, behind.Cause = true, "It reads "+c.Stream+"."
		behind.Advice = "Events that it leaves unread for all of nats.history are lost to it."
	case c.State != stream.Running:
		return // activity has reported its state, which is why it is behind
	case c.Source == "":
		behind.Advice, behind.Command = "It is working. Further copies share its work:", "run --only "+c.Name
	default:
		behind.Cause = "It is working through a backlog of " + c.Stream + "."
	}
	d.add(behind)
}

// deadLetters reports one problem for each cause. Past a few causes, the rest share one.
func (d *diagnosis) deadLetters(c Consumer) {
	const mostCauses = 5
	left := c.DeadLetters
	for i, cause := range c.causes[:min(len(c.causes), mostCauses)] {
		if i == mostCauses-1 && left > cause.Count {
			cause.Count, cause.Error = left, fmt.Sprintf("They have %d causes, such as: %s", len(c.causes)-i, cause.Error)
		}
		left -= cause.Count
		d.add(Problem{Kind: DeadLetters, Summary: fmt.Sprintf("%s has %s", c.Name, plural(uint64(cause.Count), "dead letter")),
			Cause: cause.Error, Advice: "`dead-letters list` shows them all. Once the cause is put right:", Command: "dead-letters retry --all"})
	}
}

// activity reports a part that is not simply running.
func (d *diagnosis) activity(who, part string, a Activity) {
	if len(a.Copies) > 0 {
		d.up = true
	} else if !slices.Contains(d.down, part) {
		d.down = append(d.down, part)
	}
	for _, finding := range a.findings {
		d.add(problemOf(who+": ", finding))
	}
	p := Problem{Kind: Failing, Cause: a.Error}
	lasted := d.At.Sub(a.Since)
	switch a.State {
	case stream.Starting:
		if lasted < behindAfter {
			return
		}
		p.Summary = fmt.Sprintf("%s has been starting for %s", who, span(lasted.Seconds()))
	case stream.Retrying:
		p.Summary = fmt.Sprintf("%s has been failing for %s", who, span(lasted.Seconds()))
		p.Advice, p.Command = "It tries again by itself. To find what is wrong:", "check"
	case stream.Full:
		p.Summary = who + " is held back by its full stream"
		p.Advice = "Let the stream's slowest consumer catch up, or raise nats.max_bytes and restart."
	case stream.Stopped:
		p.Summary, p.Advice = who+" has stopped at a gap", "Read the tables afresh:"
		if a.gap != nil {
			p.Cause, p.Command = a.gap.Cause, "snapshot "+a.gap.Source
		}
	case Stalled:
		p.Summary, p.Cause = who+" is stalled", "Work is waiting, and it has finished none and reported no error."
		p.Advice, p.Command = "Look for a lock or a frozen server in the database that it writes to.", "check"
	default:
		return
	}
	d.add(p)
}

func problemOf(prefix string, finding cdc.Finding) Problem {
	return Problem{Kind: Failing, Warning: finding.Warning, Summary: prefix + finding.Problem, Advice: "Fix: " + finding.Fix}
}

func count(n uint64) string { return humanize.Comma(int64(n)) }

func plural(n uint64, noun string) string {
	return count(n) + " " + english.PluralWord(int(n), noun, "")
}

// span writes a duration for people, such as 250ms, 42s or 2h5m.
func span(seconds float64) string {
	switch d := time.Duration(seconds * float64(time.Second)); {
	case d < time.Second:
		return max(d, 0).Round(time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	default:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
}
