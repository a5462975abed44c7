package rowhistory

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// rowID is a key as events spell it, in a table.
type rowID struct {
	table cdc.TableName
	key   cdc.Row
}

// alias is another key that the row had for a while. The span's end is stream.Forever as long as it has that key.
type alias struct {
	rowID
	span stream.Range
}

// Row selects the events of every row that has had a key, under whatever keys it
// had before and after, and the truncates of its table. It is not safe for concurrent use.
type Row struct {
	index  *Index
	blocks []block
	key    Key
	// least is exact if some row's key is spelled just as it was typed. Then 'abc' does not find 'ABC' too.
	least   likeness
	aliases []alias
	// since holds the sequence of the row's first event in each table. Truncates before it do not concern the row.
	since map[cdc.TableName]uint64
}

// Find works out which keys the row has had, and when.
func (x *Index) Find(ctx context.Context, key Key) (*Row, error) {
	blocks, err := x.update(ctx)
	if err != nil {
		return nil, err
	}
	r := &Row{index: x, blocks: blocks, key: key, least: alike, since: map[cdc.TableName]uint64{}}
	if err := r.preferExact(ctx); err != nil {
		return nil, err
	}
	var arrivals []cdc.Event
	for _, b := range blocks {
		if !r.mayBeIn(b, inBoundary) {
			continue
		}
		err := x.read(ctx, b.span, r.mayConcern, func(event cdc.Event) error {
			if r.follow(event) && event.OldKey != "" && !r.has(rowID{event.Table, event.OldKey}, event.Seq-1) {
				arrivals = append(arrivals, event)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for _, arrival := range arrivals {
		if err := r.traceBack(ctx, &arrival); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *Row) preferExact(ctx context.Context) error {
	isExact := func(h head) bool { return r.key.compare(h.key) == exact }
	for _, b := range r.blocks {
		if !b.mayHold(inBoundary, r.key.readings...) && !b.mayHold(inUpdate, r.key.readings...) {
			continue
		}
		err := r.index.read(ctx, b.span, isExact, func(event cdc.Event) error {
			r.least, r.since[event.Table] = exact, event.Seq
			return stream.ErrStopScan
		})
		if err != nil || r.least == exact {
			return err
		}
	}
	return nil
}

// traceBack adds the keys that a row had before an event gave it the one that was asked for.
func (r *Row) traceBack(ctx context.Context, arrival *cdc.Event) (err error) {
	for arrival != nil && arrival.OldKey != "" {
		earlier := alias{rowID{arrival.Table, arrival.OldKey}, stream.Range{To: arrival.Seq - 1}}
		if arrival, err = r.index.lastBefore(ctx, r.blocks, earlier.rowID, arrival.Seq, cdc.Create); arrival != nil {
			earlier.span.From = arrival.Seq
		}
		r.aliases = append(r.aliases, earlier)
		r.since[earlier.table] = min(r.since[earlier.table], earlier.span.From)
	}
	return err
}

// Scan calls each with the row's events in a range, in order. The range may reach beyond the stream's present end.
func (r *Row) Scan(ctx context.Context, span stream.Range, each func(cdc.Event) error) error {
	var stopped bool // stream.ErrStopScan ends only the scan of one block
	for i, b := range r.blocks {
		if i == len(r.blocks)-1 {
			b.span.To = stream.Forever
		}
		part := overlap(b.span, span)
		if part.From > part.To || !r.mayBeIn(b, inBoundary) && !r.mayBeIn(b, inUpdate) {
			continue
		}
		err := r.index.read(ctx, part, r.mayConcern, func(event cdc.Event) error {
			if !r.follow(event) {
				return nil
			}
			err := each(event)
			stopped = err != nil
			return err
		})
		if err != nil || stopped {
			return err
		}
	}
	return nil
}

func (r *Row) mayBeIn(b block, kind string) bool {
	return b.mayHave(truncateHash) || b.mayHold(kind, r.key.readings...) ||
		slices.ContainsFunc(r.aliases, func(a alias) bool { return overlap(a.span, b.span).Len() > 0 && b.mayHold(kind, readingOf(a.key)) })
}

// mayConcern saves parsing the events that follow would surely turn down.
func (r *Row) mayConcern(h head) bool {
	return h.op == cdc.Truncate || h.oldKey != "" || r.key.compare(h.key) >= r.least ||
		slices.ContainsFunc(r.aliases, func(a alias) bool { return a.key == h.key })
}

// has reports whether the row had a key at a sequence.
func (r *Row) has(id rowID, seq uint64) bool {
	return r.key.compare(id.key) >= r.least ||
		slices.ContainsFunc(r.aliases, func(a alias) bool { return a.rowID == id && a.span.From <= seq && seq <= a.span.To })
}

// follow reports whether an event is the row's, and notes it if the event begins or ends an alias. An event may be given again.
func (r *Row) follow(event cdc.Event) bool {
	id := rowID{event.Table, event.Key}
	if event.OldKey != "" && !r.has(id, event.Seq) && r.has(rowID{event.Table, event.OldKey}, event.Seq-1) {
		r.aliases = append(r.aliases, alias{id, stream.Range{From: event.Seq, To: stream.Forever}})
	}
	since, seen := r.since[event.Table]
	ours := r.has(id, event.Seq) || event.Op == cdc.Truncate && seen && since < event.Seq
	if ours && (!seen || event.Seq < since) {
		r.since[event.Table] = event.Seq
	}
	for i, a := range r.aliases {
		if a.table != event.Table || event.Seq <= a.span.From || event.Seq > a.span.To {
			continue
		}
		switch {
		case event.Op == cdc.Delete && !event.Moved && a.key == event.Key, event.Op == cdc.Truncate && !event.Resync:
			r.aliases[i].span.To = event.Seq
		case a.key == event.OldKey:
			r.aliases[i].span.To = event.Seq - 1
		}
	}
	return ours
}
