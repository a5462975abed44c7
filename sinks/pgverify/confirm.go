package pgverify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// suspects are known by the hashes of their identities.
type suspects map[uint64]*suspect

// confirm records those of some suspects that are damaged, and mends them if that was asked for.
//
// A row must fail two rounds, since one can be misled, as by a table that is rewritten while its pages are read.
// Where changes are not logged, only a row that stays as it is on both sides for three rounds counts as damaged.
func (c *comparison) confirm(ctx context.Context, k keyRange, keys []uint64) error {
	rounds, unlogged := 2, c.Source == nil || len(c.Source.Description.Cascades) > 0
	if unlogged {
		rounds++
	}
	var (
		found suspects
		since uint64
		err   error
	)
	for round := 1; round <= rounds && len(keys) > 0; round++ {
		earlier := found
		if since, err = c.streamEnd(ctx); err != nil {
			return err
		}
		if found, err = c.examine(ctx, k, keys, since, c.mend && round == rounds); err != nil {
			return err
		}
		maps.DeleteFunc(found, func(key uint64, s *suspect) bool {
			d := c.judge(s)
			return d.rows == 0 || slices.Contains(c.Ignore, d.kind) || unlogged && earlier != nil && !s.atRestSince(earlier[key])
		})
		if keys = slices.Collect(maps.Keys(found)); c.behind {
			break // another round could not tell either
		}
	}
	if len(found) == 0 || c.behind && c.result.Differs() && !c.result.Unconfirmed { // known damage is not mixed with what may be lag
		return nil
	}
	c.record(slices.Collect(maps.Values(found)))
	if c.result.Unconfirmed = c.behind; c.behind || !c.mend {
		return nil
	}
	return c.mendRows(ctx, found, since)
}

func (c *comparison) judge(s *suspect) damage {
	if len(c.Layout.Key()) == 0 {
		return s.judgeCounts()
	}
	return s.judge()
}

func (c *comparison) streamEnd(ctx context.Context) (uint64, error) {
	v, err := c.Stream.View(ctx)
	if err != nil {
		return 0, err
	}
	return v.LastSeq, nil
}

// examine is one round: see suspect. since is the stream's end before the round began.
func (c *comparison) examine(ctx context.Context, k keyRange, keys []uint64, since uint64, keepValues bool) (suspects, error) {
	found := make(suspects, len(keys))
	for _, key := range keys {
		found[key] = new(suspect)
	}
	if err := c.awaitVisible(ctx); err != nil {
		return nil, err
	}
	if err := c.readSuspects(ctx, k, keys, found, keepValues); err != nil {
		return nil, err
	}
	c.behind = !c.CatchUp(ctx)
	// This must be one statement, so that it misses no row that moves.
	err := c.stored.rows(ctx, c.stored.within(k)+" AND "+c.stored.among(keys), func(identity uint64, stored row) {
		s := found[identity]
		s.stored, s.storedRows = stored, s.storedRows+1
	})
	if err != nil {
		return nil, err
	}
	return found, c.readChanges(ctx, found, since)
}

var errInvisible = errors.New("the source has logged a commit that queries cannot see yet, as when it waits for a synchronous standby")

// awaitVisible waits until the source shows the table's latest change. Until then the destination may be newer than what a query reads.
func (c *comparison) awaitVisible(ctx context.Context) error {
	if c.Source == nil {
		return nil
	}
	latest, err := c.Stream.History().Latest(ctx, c.Source.Description.TableName)
	if err != nil || latest.Tx == "" {
		return err
	}
	for started := time.Now(); time.Since(started) < 2*time.Second; time.Sleep(10 * time.Millisecond) {
		if err := c.Source.reader.AwaitVisible(ctx, capture.TransactionOf(latest)); !errors.Is(err, capture.ErrNotVisible) {
			return err
		}
	}
	return errInvisible
}

// readSuspects fills in the rows that are expected.
func (c *comparison) readSuspects(ctx context.Context, k keyRange, keys []uint64, found suspects, keepValues bool) error {
	filter, room := "true", 64*humanize.MiByte
	if c.sourceHashes {
		filter = c.Source.relation.among(keys)
	}
	return c.readExpected(ctx, k, filter, func(page []pgtable.Values) error {
		return c.eachSuspect(ctx, page, found, func(s *suspect, at int, expected row) {
			if s.expected, s.expectedRows = expected, s.expectedRows+1; keepValues && room > 0 {
				s.values, room = page[at], room-page[at].Size()
			}
		})
	})
}

// eachSuspect visits those of some rows that are suspects, each with its index.
func (c *comparison) eachSuspect(ctx context.Context, page []pgtable.Values, found suspects, visit func(s *suspect, at int, r row)) error {
	var (
		chosen []pgtable.Values
		places []int
	)
	// Most rows are no suspects, and the hash of a key costs much less than those of all columns.
	identities, err := c.asRelation(page).identities(ctx)
	for at, identity := range identities {
		if found[identity] != nil {
			chosen, places = append(chosen, page[at]), append(places, at)
		}
	}
	if err != nil || len(chosen) == 0 {
		return err
	}
	return c.asRelation(chosen).rows(ctx, "true", func(identity uint64, r row) { visit(found[identity], places[r.version-1], r) })
}

// readChanges tells the suspects of the changes that the stream has after a sequence.
func (c *comparison) readChanges(ctx context.Context, found suspects, since uint64) error {
	end, err := c.streamEnd(ctx)
	span := stream.Range{From: since + 1, To: end}
	if err != nil || span.Len() == 0 {
		return err
	}
	if c.Derived != nil {
		affected, err := c.Derived.Affected(ctx, span)
		if err == nil {
			maps.DeleteFunc(found, func(_ uint64, s *suspect) bool { return s.expectedRows+s.storedRows == 0 || affected(s.key()) })
		}
		return err
	}

	var putEvents []cdc.Event // those of the rows in the page of puts
	puts := pager{layout: c.Layout, take: func(page []pgtable.Values) error {
		defer func() { putEvents = nil }()
		return c.eachSuspect(ctx, page, found, func(s *suspect, at int, r row) { s.put(r.hashes, c.unknownColumns(s, putEvents[at])) })
	}}
	deletes := pager{layout: c.Layout, take: func(page []pgtable.Values) error {
		return c.eachSuspect(ctx, page, found, func(s *suspect, _ int, _ row) { s.deletes++ })
	}}
	err = c.Stream.History().Scan(ctx, span, func(e cdc.Event) error {
		if e.Op == cdc.Truncate {
			found.truncate()
			return nil
		}
		removed, written := c.Source.effectOf(e)
		if removed.Values != "" {
			if err := deletes.add(removed); err != nil {
				return err
			}
		}
		if written.Values == "" {
			return nil
		}
		putEvents = append(putEvents, e)
		return puts.add(written)
	}, c.Source.Description.TableName)
	if err == nil {
		err = puts.flush()
	}
	if err == nil {
		err = deletes.flush()
	}
	return err
}

func (found suspects) truncate() {
	for _, s := range found {
		s.deletes += max(s.expectedRows, 1)
	}
}

// effectOf returns the row or key that an event takes out of the destination, and the row that it puts in. Either may be empty.
func (s *Source) effectOf(e cdc.Event) (removed, written pgtable.Row) {
	written = pgtable.Row{Values: e.After, JSONNull: e.JSONNull}
	switch {
	case len(s.Description.Key) == 0:
		return pgtable.Row{Values: e.Before, JSONNull: e.BeforeJSONNull}, written
	case e.Op == cdc.Delete, s.Keep != nil && !s.Keep(e.After):
		return pgtable.Row{Values: e.Key}, pgtable.Row{}
	}
	return pgtable.Row{}, written
}

// unknownColumns marks those that an event leaves out, unless they keep the values that were read from the source.
func (c *comparison) unknownColumns(s *suspect, e cdc.Event) []bool {
	unknown := make([]bool, len(c.Columns))
	for i, column := range c.Columns {
		unknown[i] = (s.expectedRows == 0 || e.OldKey != "") && slices.Contains(e.Unchanged, column)
	}
	return unknown
}
