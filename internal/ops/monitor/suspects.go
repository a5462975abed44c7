package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors"
)

// A part that waits on a hung server or a lock goes from running to starting, retrying and back, and none of these
// names the cause. So the monitor asks the databases of such parts itself. It leaves those of a healthy part alone.

const (
	// answerTime is how long a database may take before it counts as silent.
	answerTime = 3 * time.Second
	// locksTime is shorter, since a silent store has already taken answerTime by then.
	locksTime = 2 * time.Second
	// suspectAfter is how long a running part may go without a sign of life before its databases are asked.
	suspectAfter = 5 * time.Second
)

// sourceObservation is what a source's server answered.
type sourceObservation struct {
	silent bool
	// retained is nil if it is not known.
	retained *int64
}

// logRetainer is a source whose server keeps log for tailrace. MySQL does not: it purges by age.
type logRetainer interface {
	Retained(context.Context) (bytes int64, err error)
}

// askSuspects asks the sources whose capture is not plainly working, and looks for locks in the way of consumers that get nothing done.
func (m *Monitor) askSuspects(ctx context.Context, o *observation) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTime)
	defer cancel()
	var asking sync.WaitGroup
	defer asking.Wait()
	for name, answer := range o.sources {
		_, report := o.activity(stream.CapturePart(name))
		if report.State != stream.Running || o.at.Sub(latest(report.Inspected, report.Since)) > suspectAfter {
			asking.Go(func() { *answer = askSource(ctx, m.sources[name]) })
		}
	}
	for _, processor := range m.processors.All {
		if locks := o.locks[processor.Name]; processor.Locks != nil && o.heldUp(processor) {
			asking.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, locksTime)
				defer cancel()
				*locks, _ = processor.Locks(ctx) // its consumers report a database that is down
			})
		}
	}
}

// askSource also learns how much log the server retains. That matters most while capture is not working, since the log then grows.
func askSource(ctx context.Context, source capture.Source) (answer sourceObservation) {
	var err error
	switch server := source.(type) {
	case logRetainer:
		var bytes int64
		if bytes, err = server.Retained(ctx); err == nil {
			answer.retained = &bytes
		}
	case cdc.Identifier:
		_, _, err = server.Identify(ctx)
	}
	// A server that refuses does so at once, and capture reports its words.
	deadline, _ := ctx.Deadline()
	answer.silent = err != nil && !time.Now().Before(deadline)
	return answer
}

// heldUp reports whether a processor's store did not answer, or one of its consumers fails or leaves its work waiting.
func (o observation) heldUp(processor *processors.Processor) bool {
	if store := o.stores[processor.Name]; store != nil && store.err != nil {
		return true
	}
	return slices.ContainsFunc(processor.Consumers, func(consumer *processors.Consumer) bool {
		return slices.ContainsFunc(o.consumerEntries(stream.Names{}, processor, consumer), func(c Consumer) bool {
			return c.State == stream.Retrying || c.State != Down && c.LagSeconds > suspectAfter.Seconds()
		})
	})
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
