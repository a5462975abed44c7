package stream

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
)

// Requests holds a source's snapshot request, and the gap that such a request would repair.
// A request waits in NATS until capture takes it up, so `run` need not be up when it is made.
type Requests struct{ stream *Stream }

// Requests returns the stream's snapshot requests.
func (s *Stream) Requests() Requests { return Requests{s} }

// Request is all that has been asked for since capture last took a request up.
type Request struct {
	// Tables is empty for all of them.
	Tables []cdc.TableName `json:"tables"`
	// Clear puts a resync truncate before each table's snapshot.
	Clear bool `json:"clear,omitempty"`
	// RepairsGap says that the operator was told of a gap, and lets capture start again from the present.
	RepairsGap bool `json:"repairs_gap,omitempty"`

	revision uint64
}

// Pending reports whether anything has been asked for.
func (r Request) Pending() bool { return r.revision != 0 }

func (r Requests) bucket() jetstream.KeyValue { return r.stream.Bus.state }
func (r Requests) requestKey() string         { return "snapshot." + r.stream.Source }
func (r Requests) gapKey() string             { return "gap." + r.stream.Source }

// Snapshot asks for the tables, or with none given for all, to be read again.
// If the source has stopped at a gap, the request waits until RepairGap is called.
func (r Requests) Snapshot(ctx context.Context, tables ...cdc.TableName) error {
	// A user's consumer that has missed events may have missed deletes, which only a resync makes up for.
	losses, err := r.stream.Retention().Losses(ctx)
	if err != nil {
		return err
	}
	return r.add(ctx, Request{Tables: tables, Clear: len(losses) > 0})
}

// Resync is Snapshot with a resync truncate before each table, so that the users' consumers too drop the rows that are gone.
func (r Requests) Resync(ctx context.Context, tables ...cdc.TableName) error {
	return r.add(ctx, Request{Tables: tables, Clear: true})
}

// RepairGap lets capture give up the changes of a gap: it starts again from the present, and resyncs every table.
// If capture finds no gap after all, it keeps its place in the log. Only an operator who was shown the gap may ask for this.
func (r Requests) RepairGap(ctx context.Context) error {
	return r.add(ctx, Request{Clear: true, RepairsGap: true})
}

// add merges a request with the one that waits.
func (r Requests) add(ctx context.Context, request Request) error {
	tables, resync := request.Tables, request.Clear
	for {
		earlier, err := r.Load(ctx)
		if err != nil {
			return err
		}
		merged := Request{Clear: resync || earlier.Clear, RepairsGap: request.RepairsGap || earlier.RepairsGap}
		if len(tables) > 0 && (!earlier.Pending() || len(earlier.Tables) > 0) {
			merged.Tables = earlier.Tables
			for _, table := range tables {
				if !slices.Contains(merged.Tables, table) {
					merged.Tables = append(merged.Tables, table)
				}
			}
		}
		err = Swap(ctx, r.bucket(), r.requestKey(), merged, earlier.revision)
		if err == nil && resync && len(tables) == 0 {
			return r.stream.Retention().forgetLosses(ctx)
		}
		if !IsConflict(err) {
			return err
		}
	}
}

// Load returns the request that waits, if any does.
func (r Requests) Load(ctx context.Context) (Request, error) {
	request, revision, err := Load[Request](ctx, r.bucket(), r.requestKey())
	request.revision = revision
	return request, err
}

// Clear removes a request that was taken up, unless more was asked for meanwhile.
func (r Requests) Clear(ctx context.Context, request Request) error {
	if err := r.bucket().Delete(ctx, r.requestKey(), jetstream.LastRevision(request.revision)); !IsConflict(err) {
		return err
	}
	return nil
}

// Gap returns the gap at which capture has stopped, or nil.
func (r Requests) Gap(ctx context.Context) (*cdc.GapError, error) {
	stored, revision, err := Load[json.RawMessage](ctx, r.bucket(), r.gapKey())
	if err != nil || revision == 0 {
		return nil, err
	}
	gap := &cdc.GapError{Source: r.stream.Source}
	var message string
	if json.Unmarshal(stored, &message) == nil { // the first release stored the whole message, with the advice after the cause
		gap.Cause = strings.TrimSuffix(message, gap.Error())
		return gap, nil
	}
	return gap, json.Unmarshal(stored, gap)
}

// RecordGap stores the gap at which capture has stopped.
func (r Requests) RecordGap(ctx context.Context, gap *cdc.GapError) error {
	return Store(ctx, r.bucket(), r.gapKey(), gap)
}

// ClearGap removes the record of a gap.
func (r Requests) ClearGap(ctx context.Context) error {
	if gap, err := r.Gap(ctx); gap == nil {
		return err
	}
	return r.bucket().Delete(ctx, r.gapKey())
}

// ClearRecheckedGap removes the record of a gap, if it is of the kind that can end without a snapshot.
func (r Requests) ClearRecheckedGap(ctx context.Context) error {
	if gap, err := r.Gap(ctx); gap == nil || !gap.Recheck {
		return err
	}
	return r.bucket().Delete(ctx, r.gapKey())
}

func (r Requests) deleteAll(ctx context.Context) error {
	return errors.Join(r.bucket().Delete(ctx, r.requestKey()), r.bucket().Delete(ctx, r.gapKey()))
}
