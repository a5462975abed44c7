// Package rowhistory finds one row's events in a stream, for the Events page and `tailrace tail --key`, and tells what each altered.
//
// A stream cannot be searched by key, so an [Index] reads it once and remembers which keys each block of events may
// hold. A search then reads only those blocks. key.go reads what people type, row.go follows
// a row through changes of its key, and change.go compares an event with the ones before it.
package rowhistory

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// A block ends at whichever of these it reaches first.
const (
	blockEvents = 8192
	blockBytes  = 16 * humanize.MiByte
)

// Index knows where the keys of some tables are in a stream. It is built on demand, takes about
// two bytes of memory for each value of a key in each block, and is safe for concurrent use.
type Index struct {
	stream *stream.Stream
	tables []cdc.TableName
	// Patience, if set, is how long one search may spend on extending the index before it fails with Unfinished.
	Patience time.Duration

	// updating is a lock that a context can give up on. It guards the fields below.
	updating chan struct{}
	blocks   []block
	// end is the last block's last event. The events after it are too few for a block, and every search reads them.
	end stream.Cursor
}

// NewIndex returns an empty index of the given tables, or else of all.
func NewIndex(s *stream.Stream, tables ...cdc.TableName) *Index {
	return &Index{stream: s, tables: tables, updating: make(chan struct{}, 1)}
}

// Unfinished says that the index covers only part of the stream so far. The next search goes on from there.
type Unfinished struct{ Percent uint64 }

func (u Unfinished) Error() string { return fmt.Sprintf("searching the stream: %d%%", u.Percent) }

// block is a stretch of the stream with a Bloom filter of its keys' values. Without a filter it may hold anything.
type block struct {
	span   stream.Range
	filter []uint64
}

// The filter keeps updates apart from the events with which a row comes or goes. Those are few even for a row that changes all the time.
const (
	inUpdate   = "u"
	inBoundary = "b"
)

var truncateHash = xxhash.Sum64String("t")

func hashOf(kind, value string) uint64 { return xxhash.Sum64String(kind + simplify(value)) }

func newBlock(span stream.Range, hashes []uint64) block {
	slices.Sort(hashes)
	hashes = slices.Compact(hashes)
	b := block{span, make([]uint64, len(hashes)/4+1)}
	for _, hash := range hashes {
		word, bits := b.locate(hash)
		*word |= bits
	}
	return b
}

// locate gives a hash five bits of one word.
func (b block) locate(hash uint64) (word *uint64, bits uint64) {
	for range 5 {
		bits, hash = bits|1<<(hash%64), hash/64
	}
	return &b.filter[hash%uint64(len(b.filter))], bits
}

func (b block) mayHave(hash uint64) bool {
	if b.filter == nil {
		return true
	}
	word, bits := b.locate(hash)
	return *word&bits == bits
}

// mayHold is false only if no event of that kind in the block has one of the keys.
func (b block) mayHold(kind string, keys ...reading) bool {
	return slices.ContainsFunc(keys, func(key reading) bool {
		return !slices.ContainsFunc(key, func(t term) bool { return !b.mayHave(hashOf(kind, t.value)) })
	})
}

// head is the part of an event that tells which row it is about.
type head struct {
	op          cdc.Op
	key, oldKey cdc.Row
}

// headOf stops at the rows in an event's JSON, which come after its keys. That is several times quicker than parsing it all.
func headOf(body []byte) (h head) {
	for name, value := range cdc.Row(body).All() {
		switch {
		case name == "op":
			h.op = cdc.Op(value.Str)
		case name == "key" && value.IsObject():
			h.key = cdc.Row(value.Raw)
		case name == "old_key":
			h.oldKey = cdc.Row(value.Raw)
		case name == "before":
			return h
		}
	}
	return h
}

func (h head) appendHashes(hashes []uint64) []uint64 {
	if h.op == cdc.Truncate {
		return append(hashes, truncateHash)
	}
	kind := inBoundary
	if h.op == cdc.Update {
		kind = inUpdate
	}
	for _, key := range [...]cdc.Row{h.key, h.oldKey} {
		for _, value := range key.All() {
			hashes = append(hashes, hashOf(kind, textOf(value)))
		}
	}
	return hashes
}

// update extends the index to the stream's end, and returns blocks that together cover the whole stream.
func (x *Index) update(ctx context.Context) ([]block, error) {
	select {
	case x.updating <- struct{}{}:
		defer func() { <-x.updating }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	v, err := x.stream.View(ctx)
	if err != nil {
		return nil, err
	}
	if holds, err := v.Holds(ctx, x.end); err != nil {
		return nil, err
	} else if !holds { // the stream has lost events, and may have given their sequences to others
		x.blocks, x.end = nil, stream.Cursor{}
	}
	x.blocks = slices.DeleteFunc(x.blocks, func(b block) bool { return b.span.To < v.FirstSeq })
	if err := x.extend(ctx, v); err != nil {
		return nil, err
	}
	return append(slices.Clone(x.blocks), block{span: stream.Range{From: x.end.Seq + 1, To: v.LastSeq}}), nil
}

func (x *Index) extend(ctx context.Context, v stream.View) error {
	var (
		hashes       []uint64
		events, size int
		started      = time.Now()
		kept         = stream.Range{From: v.FirstSeq, To: v.LastSeq}
	)
	return x.stream.History().ScanJSON(ctx, stream.Range{From: x.end.Seq + 1, To: kept.To}, func(seq uint64, body []byte, _ bool) error {
		hashes = headOf(body).appendHashes(hashes)
		if events, size = events+1, size+len(body); events < blockEvents && size < blockBytes {
			return nil
		}
		last, err := v.At(ctx, seq)
		if last == nil { // it has just expired, so the block goes on
			return err
		}
		x.blocks = append(x.blocks, newBlock(stream.Range{From: x.end.Seq + 1, To: seq}, hashes))
		x.end = stream.Cursor{Seq: seq, Stored: last.Time.UnixNano()}
		hashes, events, size = hashes[:0], 0, 0
		if x.Patience > 0 && time.Since(started) > x.Patience {
			return Unfinished{Percent: 100 * (seq - kept.From) / kept.Len()}
		}
		return nil
	}, x.tables...)
}

// read calls each with the events in a range that wanted accepts.
func (x *Index) read(ctx context.Context, span stream.Range, wanted func(head) bool, each func(cdc.Event) error) error {
	return x.stream.History().ScanJSON(ctx, span, func(seq uint64, body []byte, _ bool) error {
		if !wanted(headOf(body)) {
			return nil
		}
		if event, err := cdc.ParseEvent(seq, body); err == nil {
			return each(event)
		}
		return nil // tailrace did not write this message
	}, x.tables...)
}

// lastBefore returns the last event of a row before a sequence that has one of the operations, or nil.
func (x *Index) lastBefore(ctx context.Context, blocks []block, row rowID, before uint64, ops ...cdc.Op) (found *cdc.Event, err error) {
	key := readingOf(row.key)
	wanted := func(h head) bool { return h.key == row.key && slices.Contains(ops, h.op) }
	for _, b := range slices.Backward(blocks) {
		span := overlap(b.span, stream.Range{To: before - 1})
		possible := b.mayHold(inBoundary, key) || slices.Contains(ops, cdc.Update) && b.mayHold(inUpdate, key)
		if span.Len() == 0 || !possible {
			continue
		}
		err := x.read(ctx, span, wanted, func(event cdc.Event) error {
			if event.Table == row.table {
				found = &event
			}
			return nil
		})
		if found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func overlap(a, b stream.Range) stream.Range {
	return stream.Range{From: max(a.From, b.From, 1), To: min(a.To, b.To)}
}
