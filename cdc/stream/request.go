package stream

import (
	"context"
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
	// AfterGap says that capture has stopped at a gap, so this request is the repair.
	AfterGap bool `json:"-"`

	revision uint64
}

// Pending reports whether anything has been asked for.
func (r Request) Pending() bool { return r.revision != 0 }

func (r Requests) bucket() jetstream.KeyValue { return r.stream.Bus.state }
func (r Requests) requestKey() string         { return "snapshot." + r.stream.Source }
func (r Requests) gapKey() string             { return "gap." + r.stream.Source }

// Snapshot asks for the tables, or with none given for all, to be read again.
// If the source has stopped at a gap, it starts again from the present and reads them all.
func (r Requests) Snapshot(ctx context.Context, tables ...cdc.TableName) error {
	// A user's consumer that has missed events may have missed deletes, which only a resync makes up for.
	losses, err := r.stream.Retention().Losses(ctx)
	if err != nil {
		return err
	}
	return r.add(ctx, tables, len(losses) > 0)
}

// Resync is Snapshot with a resync truncate before each table, so that the users' consumers too drop the rows that are gone.
func (r Requests) Resync(ctx context.Context, tables ...cdc.TableName) error {
	return r.add(ctx, tables, true)
}

func (r Requests) add(ctx context.Context, tables []cdc.TableName, resync bool) error {
	for {
		earlier, err := r.Load(ctx)
		if err != nil {
			return err
		}
		merged := Request{Clear: resync || earlier.Clear}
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
	if err != nil || revision == 0 {
		return request, err
	}
	gap, err := r.Gap(ctx)
	request.revision, request.AfterGap = revision, gap != nil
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
	stored, _, err := Load[string](ctx, r.bucket(), r.gapKey())
	if stored == "" {
		return nil, err
	}
	// Format 1 stores the cause with the advice after it.
	gap := &cdc.GapError{Source: r.stream.Source}
	gap.Cause = strings.TrimSuffix(stored, gap.Error())
	return gap, nil
}

// RecordGap stores the gap at which capture has stopped.
func (r Requests) RecordGap(ctx context.Context, gap *cdc.GapError) error {
	return Store(ctx, r.bucket(), r.gapKey(), gap.Error())
}

// ClearGap removes the record of a gap.
func (r Requests) ClearGap(ctx context.Context) error {
	if gap, err := r.Gap(ctx); gap == nil {
		return err
	}
	return r.bucket().Delete(ctx, r.gapKey())
}

func (r Requests) deleteAll(ctx context.Context) error {
	return errors.Join(r.bucket().Delete(ctx, r.requestKey()), r.bucket().Delete(ctx, r.gapKey()))
}
