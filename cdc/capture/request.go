package capture

import (
	"cmp"
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// takeRequest starts the snapshots that were asked for, if any.
func (a *attempt) takeRequest(ctx context.Context) error {
	a.takingRequest.Lock()
	defer a.takingRequest.Unlock()
	request, err := a.stream.Requests().Load(ctx)
	if err != nil || !request.Pending() {
		return err
	}
	if request.RepairsGap && a.atGap.Load() {
		return errReopen // a repair is made at the start of an attempt
	}
	zerolog.Ctx(ctx).Info().Msg("snapshot requested")
	tables, first := request.Tables, reading
	if len(tables) == 0 {
		tables = cdc.TableNames(a.w.settings)
	}
	if request.Clear {
		first = clearing
	}
	kept, err := a.stream.View(ctx)
	if err != nil {
		return err
	}
	err = a.w.between(func() error {
		if a.w.state.Described < kept.FirstSeq { // somebody has purged the descriptions, without which the rows are of no use to a copy
			a.w.state.Described = 0
		}
		for _, name := range tables {
			a.w.state.beginSnapshot(name, first)
		}
		return a.w.checkpoint()
	})
	if err != nil {
		return err
	}
	return a.stream.Requests().Clear(ctx, request)
}

// answerWaits serves `tailrace wait`, and whoever else needs the stream to be up to date.
func (a *attempt) answerWaits(ctx context.Context) error {
	return a.stream.Progress().AnswerAsCapture(ctx, func() (uint64, error) {
		seq, err := a.catchUp(ctx)
		if err != nil && !errors.Is(err, errCheckFailed) {
			a.publisher.fail(err)
		}
		return seq, err
	})
}

// catchUp waits until the stream reflects all that the source had committed at the call, and returns the
// stream's last sequence. Any table that could not be brought up to date has been reported as a finding by then.
func (a *attempt) catchUp(ctx context.Context) (seq uint64, err error) {
	for _, step := range []func(context.Context) error{a.takeRequest, a.reader.Barrier, a.inspect, a.checkSource, a.reportRunning, a.snapshots.await} {
		if err := step(ctx); err != nil {
			return 0, err
		}
	}
	err = a.w.between(func() error {
		seq = a.publisher.lastSeq()
		return a.publisher.flush()
	})
	a.reportFindings(ctx)
	return seq, cmp.Or(err, context.Cause(ctx))
}
