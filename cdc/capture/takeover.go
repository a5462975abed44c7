package capture

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// takeOverStream makes this attempt the stream's only writer, and returns where its Reader must start.
// If the source has a gap whose repair was requested, that is the present.
func (a *attempt) takeOverStream(ctx context.Context) (Resume, error) {
	requests := a.stream.Requests()
	request, err := requests.Load(ctx)
	if err != nil {
		return Resume{}, err
	}
	end, err := a.verifyEnd(ctx)
	repair := request.RepairsGap && (cdc.IsGap(err) || err == nil && a.atGap.Load())
	if repair { // the old position is given up only if the source can be reached, and is this stream's to read
		if err = a.source.Verify(ctx, end.resume(a.settings)); cdc.IsGap(err) {
			err = nil
		}
	}
	if err != nil {
		return Resume{}, err
	}
	if err := a.writeAfter(ctx, end, repair); err != nil {
		return Resume{}, err
	}

	state := &a.w.state
	var matched []cdc.TableName
	if end.LastSeq == 0 { // in a stream that is in use, followPatterns adds tables once the log is read
		matched, state.Selection = a.firstCheck.Matched, selectionOf(a.settings)
	}
	state.Inherited = append(state.Inherited, state.Inherited.lacking(a.firstCheck.Lookalikes)...)
	a.w.settings = state.applyConfig(a.settings, matched...)
	a.configChanged = state.differsFrom(a.settings)
	a.w.CatalogChanged()
	if err := a.w.recallDescriptions(ctx, end); err != nil {
		return Resume{}, err
	}
	if repair {
		state.startOver()
	}
	for _, table := range state.tables.all {
		if end.outOfOrder && table.Shape.keyless() { // some changes will be in the stream twice, which would double rows
			state.beginSnapshot(table.TableName, clearing)
		}
	}
	state.suspendOnceDrained(a.problems.unfitTables())
	state.fullList.outdated = state.fullList.outdated || end.outOfOrder
	a.w.saved.update(state.tables.all)
	if err := a.w.checkpoint(); err != nil {
		return Resume{}, err
	}
	from := state.resume(a.settings)
	from.Settings, from.Unused = a.w.settings, end.LastSeq == 0 && !repair
	if !repair {
		return from, nil
	}
	if err := requests.ClearGap(ctx); err != nil {
		return from, err
	}
	a.atGap.Store(false)
	a.streak = failureStreak{}
	return from, requests.Clear(ctx, request)
}

// writeAfter writes the attempt's first checkpoint right at the stream's end. It is
// stored only if the stream has not moved meanwhile, and no earlier attempt can write after it.
func (a *attempt) writeAfter(ctx context.Context, end *streamEnd, repair bool) (err error) {
	intact, follows := end.lastIntact == end.LastSeq, end.LastSeq
	a.releaseDelay.forgetUnless(intact && !repair, streamEpoch{end.state.StartedAfter, end.LastSeq, a.reconnects})
	switch log := zerolog.Ctx(ctx); {
	case repair:
		log.Warn().Msg("starting afresh after a gap: every table is read again")
		// Whichever checkpoint a crash leaves last, it must not offer the old position again.
		end.state.LogPosition, end.state.LastChange, end.state.LastTx = "", cdc.Position{}, txRecord{}
		end.state.Repairs++
	case end.outOfOrder:
		// The misplaced messages stay. If they were deleted, a follower that had
		// applied them would skip that many of the changes that are read again.
		log.Warn().Uint64("after", end.lastIntact).Msg("NATS left a message out and stored later ones; reading them from the source again")
	case !intact:
		log.Warn().Uint64("after", end.lastIntact).Msg("the stream is damaged; reading the rest from the source again")
		if follows, err = end.lastIntact, end.removeDamagedTail(ctx); err != nil {
			return err
		}
	}

	if a.publisher.groupSize, err = a.groupSize(ctx, end.View); err != nil {
		return err
	}
	if err := a.publisher.takeOver(a.stream.Subject(stream.StartCheckpoint), end.predecessor, end.LastSeq); err != nil {
		return err
	}
	if intact && !repair { // a former leader may have answered the search for it, and missed a newer one
		a.publisher.expectNewest(a.stream.Subject(stream.AnyCheckpoint), end.newestCheckpoint)
	}
	a.w.state = end.state
	a.w.state.StartedAfter = end.LastSeq
	return a.w.firstCheckpoint(follows)
}
