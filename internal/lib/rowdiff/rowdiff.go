// Package rowdiff finds the keys under which two tables differ, in memory that does not grow with the tables.
//
// It knows a row only by two hashes, so the tables may be read in any order. That matters because two databases
// seldom sort text alike. It compares checksums of ranges of key hashes, splits the ranges that differ until
// they are small, and then compares their rows one by one.
package rowdiff

import (
	"context"
	"math"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"
)

// Fingerprint holds the hashes of a row's key and of the whole row. A table may have one several times.
type Fingerprint struct{ Key, Row uint64 }

// Side calls visit for each row of one table. It may be called several times, and the table may change in between.
type Side func(ctx context.Context, visit func(Fingerprint)) error

// Limits trade memory for the number of times that the sides are read.
type Limits struct {
	// Ranges is the most checksums that one reading fills. It must be at least 2.
	Ranges int
	// Listed is about the most rows that are compared one by one at a time.
	Listed int
	// Remembered is the number of rows up to which a side is read only once.
	Remembered int
}

// Diff passes the key hashes under which the sides differ to found, some at a time, and
// returns the number of rows that a has. The two sides are read at the same time.
func Diff(ctx context.Context, a, b Side, limits Limits, found func(keys []uint64) error) (rows int64, err error) {
	d := differ{[2]Side{remember(a, limits.Remembered), remember(b, limits.Remembered)}, limits, found}
	return d.narrow(ctx, []keyRange{{0, math.MaxUint64}})
}

type differ struct {
	sides  [2]Side
	limits Limits
	found  func([]uint64) error
}

// keyRange includes both of its ends. Lists of ranges are in order, and do not overlap.
type keyRange struct{ first, last uint64 }

type checksum struct {
	rows int64
	sum  uint64
}

// fewestParts is the least that narrow splits a range into, if the limits allow.
const fewestParts = 16

// narrow reports the differences within some ranges, and returns the number of rows that the first side has in them.
func (d differ) narrow(ctx context.Context, ranges []keyRange) (rows int64, err error) {
	parts := split(ranges, d.limits.Ranges/len(ranges))
	sums := [2][]checksum{make([]checksum, len(parts)), make([]checksum, len(parts))}
	err = d.read(ctx, parts, func(side, part int, row Fingerprint) {
		sums[side][part].rows++
		sums[side][part].sum += row.Row
	})
	if err != nil {
		return 0, err
	}

	var (
		small, large []keyRange
		smallRows    int
	)
	for i, part := range parts {
		rows += sums[0][i].rows
		switch size := int(max(sums[0][i].rows, sums[1][i].rows)); {
		case sums[0][i] == sums[1][i]:
		case size > d.limits.Listed/64 && size > 1 && part.first != part.last:
			large = append(large, part)
		default:
			small, smallRows = append(small, part), smallRows+size
		}
		if len(small) > 0 && (smallRows >= d.limits.Listed || i == len(parts)-1) {
			if err := d.list(ctx, small); err != nil {
				return 0, err
			}
			small, smallRows = nil, 0
		}
	}
	for some := range slices.Chunk(large, max(d.limits.Ranges/fewestParts, 1)) {
		if _, err := d.narrow(ctx, some); err != nil {
			return 0, err
		}
	}
	return rows, nil
}

// list compares the rows within some ranges one by one.
func (d differ) list(ctx context.Context, ranges []keyRange) error {
	counts := [2]map[Fingerprint]int{{}, {}}
	if err := d.read(ctx, ranges, func(side, _ int, row Fingerprint) { counts[side][row]++ }); err != nil {
		return err
	}
	var keys []uint64
	for side, own := range counts {
		for row, count := range own {
			if count != counts[1-side][row] {
				keys = append(keys, row.Key)
			}
		}
	}
	if len(keys) == 0 { // the tables have changed since the checksums were taken
		return nil
	}
	slices.Sort(keys)
	return d.found(slices.Compact(keys))
}

// read visits the rows of both sides that are within some ranges, with the index of the range. Each side has its own goroutine.
func (d differ) read(ctx context.Context, ranges []keyRange, visit func(side, at int, row Fingerprint)) error {
	tasks, ctx := errgroup.WithContext(ctx)
	for side, read := range d.sides {
		tasks.Go(func() error {
			return read(ctx, func(row Fingerprint) {
				at := sort.Search(len(ranges), func(i int) bool { return ranges[i].last >= row.Key })
				if at < len(ranges) && ranges[at].first <= row.Key {
					visit(side, at, row)
				}
			})
		})
	}
	return tasks.Wait()
}

// split cuts each range into at most n parts of equal width.
func split(ranges []keyRange, n int) []keyRange {
	parts := make([]keyRange, 0, n*len(ranges))
	for _, r := range ranges {
		for width := (r.last-r.first)/uint64(n) + 1; r.last-r.first >= width; r.first += width {
			parts = append(parts, keyRange{r.first, r.first + width - 1})
		}
		parts = append(parts, r)
	}
	return parts
}

// remember returns a Side that repeats its first reading, unless that had more rows than limit.
func remember(side Side, limit int) Side {
	var (
		rows     []Fingerprint
		complete bool
	)
	return func(ctx context.Context, visit func(Fingerprint)) error {
		if complete {
			for _, row := range rows {
				visit(row)
			}
			return nil
		}
		err := side(ctx, func(row Fingerprint) {
			if len(rows) <= limit {
				rows = append(rows, row)
			}
			visit(row)
		})
		complete = len(rows) <= limit
		return err
	}
}
