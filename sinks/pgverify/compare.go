package pgverify

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/internal/lib/rowdiff"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// limits come to some tens of megabytes.
var limits = rowdiff.Limits{Ranges: 1 << 14, Listed: 100_000, Remembered: 1_000_000}

// comparison is one attempt to compare a table.
type comparison struct {
	*session
	Table
	mend   bool
	stored *relation
	// sourceHashes says that the source's server hashes its own rows.
	sourceHashes bool
	// behind says that the destination has failed to catch up.
	behind bool
	result processors.Comparison
}

var errAltered = errors.New("the table keeps being altered")

func (s *session) attempt(ctx context.Context, subject Subject, mend bool) (result processors.Comparison, err error) {
	if err := s.connect(ctx); err != nil {
		return result, err
	}
	c := &comparison{session: s, mend: mend}
	if c.Table, err = subject.Open(ctx, s.reading); err != nil {
		return result, err
	}
	if misfit := c.Layout.Misfit(); misfit != "" {
		return result, MisfitError(misfit)
	}
	c.stored = newRelation(s.reading, c.Layout.Table.Quoted(), c.Layout.Key(), c.Columns, c.Layout.Column)
	if c.Source != nil {
		if c.sourceHashes, err = c.Source.hashesLike(ctx, s.reading); err != nil {
			return result, err
		}
	}
	if err := c.compareRanges(ctx); err != nil || !c.result.Differs() || c.Source == nil {
		return c.result, err
	}
	now, err := c.Source.reader.Describe(ctx, c.Source.Description.TableName)
	if err == nil && !now.Equal(c.Source.Description) {
		err = errAltered
	}
	return c.result, err
}

func (c *comparison) compareRanges(ctx context.Context) error {
	for after := ""; ; {
		k, err := c.nextRange(ctx, after)
		if err != nil {
			return err
		}
		rows, err := rowdiff.Diff(ctx, c.expectedSide(k), c.stored.side(k), limits, func(keys []uint64) error { return c.confirm(ctx, k, keys) })
		c.result.Rows += rows
		c.Progress(rows)
		if after = k.last; err != nil || after == "" {
			return err
		}
	}
}

// nextRange returns the whole table unless both sides can find a range of its keys by an index.
func (c *comparison) nextRange(ctx context.Context, after string) (keyRange, error) {
	if c.Source == nil || !c.Source.sortsLike(c.Layout) {
		return keyRange{}, nil
	}
	return cmp.Or(c.Source.relation, c.stored).nextRange(ctx, after)
}

func (c *comparison) expectedSide(k keyRange) rowdiff.Side {
	if c.sourceHashes {
		return c.Source.relation.side(k)
	}
	return func(ctx context.Context, visit func(rowdiff.Fingerprint)) error {
		return c.readExpected(ctx, k, "true", func(page []pgtable.Values) error {
			return c.asRelation(page).fingerprints(ctx, "true", visit)
		})
	}
}

// readExpected passes on the rows that a range should have, some at a time.
func (c *comparison) readExpected(ctx context.Context, k keyRange, filter string, take func([]pgtable.Values) error) (err error) {
	p := pager{layout: c.Layout, take: take}
	if c.Source != nil {
		err = c.Source.read(ctx, k, filter, p.add)
	} else {
		err = c.Derived.Read(ctx, p.add)
	}
	if err != nil {
		return err
	}
	return p.flush()
}

// asRelation lets the destination's server treat rows as if they were its table.
func (c *comparison) asRelation(rows []pgtable.Values) relation {
	query, args := c.Layout.AsQuery(rows, c.Columns)
	return relation{conn: c.hashing, from: "(" + query + ")", args: args, identity: c.stored.identity, columns: c.stored.columns}
}

// pager converts rows for a table, and gathers them into pages.
type pager struct {
	layout *pgtable.Layout
	take   func([]pgtable.Values) error
	page   []pgtable.Values
	bytes  int
}

func (p *pager) add(row pgtable.Row) error {
	const mostRows, mostBytes = 2000, 4 * humanize.MiByte
	values, err := p.layout.Convert(row)
	if err != nil {
		return MisfitError("the source has a column or a value that the table cannot hold")
	}
	if p.page, p.bytes = append(p.page, values), p.bytes+len(row.Values); len(p.page) < mostRows && p.bytes < mostBytes {
		return nil
	}
	return p.flush()
}

func (p *pager) flush() error {
	page := p.page
	if p.page, p.bytes = nil, 0; len(page) == 0 {
		return nil
	}
	return p.take(page)
}

// MostListed is how many keys of each kind a result names.
const MostListed = 100

// record adds damaged rows to the result, in the order of their keys.
func (c *comparison) record(damaged []*suspect) {
	// Shorter texts first, which puts numbers in order.
	slices.SortFunc(damaged, func(a, b *suspect) int {
		return slices.CompareFunc(a.key(), b.key(), func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b)) })
	})
	for _, s := range damaged {
		d := c.judge(s)
		for range min(int64(d.rows), MostListed-*c.result.Count(d.kind)) {
			c.result.Keys = append(c.result.Keys, c.describe(s, d))
		}
		*c.result.Count(d.kind) += int64(d.rows)
	}
}

func (c *comparison) describe(s *suspect, d damage) processors.Difference {
	difference, identity := processors.Difference{Kind: d.kind, Key: map[string]string{}}, c.Layout.Key()
	if len(identity) == 0 {
		identity = c.Columns
	}
	for i, text := range s.keyOrNulls() {
		if name, _ := c.Layout.Stored(identity[i]); text != nil {
			difference.Key[name] = *text
		}
	}
	for _, i := range d.columns {
		name, _ := c.Layout.Stored(c.Columns[i])
		difference.Columns = append(difference.Columns, name)
	}
	return difference
}
