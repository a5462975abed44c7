package capture

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// Run keeps a source's stream filled until ctx ends, or stands by while another copy does.
func Run(ctx context.Context, b *stream.Bus, settings *config.Source, source Source) error {
	c := &capture{
		stream: b.Stream(settings.Name), part: b.Parts.Part(stream.CapturePart(settings.Name)),
		settings: settings, source: source, recoveries: recoveries{},
	}
	var retention sync.WaitGroup
	defer retention.Wait()
	retention.Go(func() { c.stream.Retention().Run(c.part.Logging(ctx), c.part) })

	return c.part.Lead(ctx, func(ctx context.Context) error {
		err := errReopen
		for errors.Is(err, errReopen) {
			err = c.newAttempt().run(ctx)
		}
		if gap, ok := errors.AsType[*cdc.GapError](err); ok {
			return c.stopAtGap(ctx, gap)
		}
		if errors.Is(err, stream.ErrFull) {
			c.part.SetFault(ctx, stream.WholePart, err)
			c.stream.Retention().AwaitRoom(ctx)
		}
		return err
	})
}

// errReopen ends an attempt that has not failed, but needs a new Reader.
var errReopen = errors.New("opening the source again")

// capture is what a process keeps of a source from one attempt to the next.
type capture struct {
	stream   *stream.Stream
	part     *stream.Part
	settings *config.Source
	source   Source

	releaseDelay releaseDelay
	// checking guards recoveries, and lets one Source.Check run at a time.
	checking   sync.Mutex
	recoveries recoveries
	// unrecordedGap is a gap that could not yet be stored in NATS.
	unrecordedGap *cdc.GapError
	// atGap says that an attempt ended at a gap, and that none has counted as running since.
	atGap  atomic.Bool
	streak failureStreak
}

// attempt is one Reader and one Writer. Any error ends it, and the next starts from what the stream holds.
type attempt struct {
	*capture
	reader    Reader
	publisher *publisher
	w         *Writer
	// reconnects is the count of lost connections to NATS when the attempt began.
	reconnects uint64
	// running says that the part has been reported as running.
	running atomic.Bool

	// firstCheck is what the attempt's first check found.
	firstCheck cdc.Examination
	// configChanged says that followPatterns has yet to record the config's patterns. checking guards it.
	configChanged bool

	problems  problems
	schemas   schemaWatch
	snapshots *snapshotter
	// columns holds the column names that guardExclusion last read from the catalog.
	columns map[cdc.TableName][]string
	// Each of these is done both by a periodic task and for `tailrace wait`, but not by both at once.
	takingRequest, inspecting sync.Mutex
}

func (c *capture) newAttempt() *attempt {
	a := &attempt{capture: c, reconnects: c.stream.Bus.Reconnects(), columns: map[cdc.TableName][]string{}}
	a.problems.snapshots, a.problems.reported = map[cdc.TableName]cdc.Finding{}, map[string][]cdc.Finding{}
	a.snapshots = newSnapshotter(a)
	return a
}

func (a *attempt) run(parent context.Context) error {
	ctx, fail := context.WithCancelCause(context.WithValue(parent, attemptKey{}, a))
	defer fail(nil)

	err := a.preflight(ctx)
	if err != nil {
		return err
	}
	if a.publisher, err = newPublisher(ctx, fail, a.stream.Bus.JetStream.Conn().Opts); err != nil {
		return err
	}
	defer a.closePublisher(ctx)
	a.w = newWriter(ctx, a.stream, a.settings, a.publisher, a.publisher.maxBody)
	a.w.onCheckpoint = a.checkpointSent
	a.w.onStored = a.checkpointStored
	a.w.guardExclusion = func(t *Table) error { return a.guardExclusion(ctx, t) }

	from, err := a.takeOverStream(ctx)
	if err != nil {
		return err
	}
	if a.reader, err = a.source.Open(ctx, from); err != nil {
		return err
	}
	defer a.reader.Close()
	if from.LogPosition == "" {
		a.w.state.LogPosition = a.reader.LogPosition()
		if err := a.w.checkpoint(); err != nil {
			return err
		}
	}
	a.reportFindings(ctx)
	zerolog.Ctx(ctx).Info().Str("position", cdc.ShortLogPosition(a.w.state.LogPosition)).Msg("capturing")

	var tasks sync.WaitGroup
	started, minRunTime := time.Now(), a.streak.minRunTime()
	tasks.Go(func() {
		if err := a.reportRunningAfter(ctx, minRunTime); err != nil {
			fail(err)
		}
	})
	for _, task := range append(a.periodicTasks(), a.readLog, a.snapshots.run, a.answerWaits) {
		tasks.Go(func() { fail(task(ctx)) })
	}
	tasks.Wait()
	return a.recordFailure(context.Cause(ctx), from, started)
}

// preflight refuses a source that `tailrace check` would refuse, unless only some of its tables need to be suspended.
func (a *attempt) preflight(ctx context.Context) error {
	found, err := a.source.Examine(ctx)
	if err != nil {
		return err
	}
	a.firstCheck = found
	a.problems.setChecked(found.Findings)
	findings, err := withoutTolerated(ctx, a.stream, found.Findings)
	if err != nil {
		return err
	}
	if err := cdc.Refusal(findings); err != nil {
		return err
	}
	return a.stream.Provision(ctx)
}

// CheckStart is Source.Check without the findings that capture can start with, and then reports by itself.
func CheckStart(ctx context.Context, s *stream.Stream, source Source) ([]cdc.Finding, error) {
	findings, err := source.Check(ctx)
	if err != nil {
		return findings, err
	}
	return withoutTolerated(ctx, s, findings)
}

// withoutTolerated removes the problems of single tables, if there is no other problem and the source has been captured
// before. At the first start nothing is lost by refusing, and the user learns at once of a mistyped table name.
func withoutTolerated(ctx context.Context, s *stream.Stream, findings []cdc.Finding) ([]cdc.Finding, error) {
	if cdc.Refusal(findings) == nil || anyAboutWholeSource(findings) {
		return findings, nil
	}
	switch v, err := s.View(ctx); {
	case err != nil && !errors.Is(err, stream.ErrNoStream):
		return nil, err
	case v.LastSeq == 0:
		return findings, nil
	}
	return slices.DeleteFunc(findings, func(f cdc.Finding) bool { return !f.Warning }), nil
}
