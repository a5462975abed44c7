package crawl

import (
	"math"
	"time"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// It takes a few commits to prove a time offset, they may be hours apart, and a Success cannot be taken back. So from the
// first commit that suggests an offset, a crawl does not count if that offset would make it stale. Only a later commit
// ends the doubt, by proving the offset or by speaking against it. The passing of time shows nothing.

// doubt is an offset that commits suggest but have not proven. The zero value is no doubt. It is stored in NATS.
type doubt struct {
	offset
	// From and To enclose the times that may have the offset. Those of a table's other rows are
	// taken as they are, so that one back-dated record does not hold up the records that are on time.
	From mysqldb.Instant `json:"from"`
	To   mysqldb.Instant `json:"to"`
}

func (d doubt) covers(at mysqldb.Instant) bool { return d.known() && d.From <= at && at <= d.To }

// includes reports whether d covers every time that other does.
func (d doubt) includes(other doubt) bool {
	return !other.known() || d.covers(other.From) && d.covers(other.To)
}

// sinceEver extends the doubt to all earlier times, for a table that has never been seen with another offset.
func (d doubt) sinceEver() doubt {
	d.From = math.MinInt64
	return d
}

// after returns the doubt once a commit has written a time to a table whose proven offset is given.
func (d doubt) after(written, committed time.Time, proven time.Duration) doubt {
	ahead, misfit := nearestOffset(written.Sub(committed))
	if ahead.Abs() >= maxOffset {
		return d
	}
	if d.Ahead < 0 && ahead > d.Ahead {
		d = doubt{} // under that offset, no commit could have written so late a time
	}
	switch backDated := ahead < 0 && misfit > looseFit; {
	case backDated && d.Ahead >= 0:
		return d
	case backDated: // or a slow commit with the suspected offset
	case ahead == proven, 0 < ahead && ahead < proven:
		return doubt{}
	default:
		suggested, from := offset{Ahead: ahead, Exact: misfit <= looseFit, Commits: 1}, mysqldb.InstantOf(written.Add(-looseFit))
		if !d.known() || (ahead > 0) != (d.Ahead > 0) {
			d = doubt{suggested, from, from}
		} else if ahead.Abs() > d.Ahead.Abs() || ahead == d.Ahead && suggested.Exact {
			d.offset = suggested
		}
		d.From = min(d.From, from)
	}
	d.To = max(d.To, mysqldb.InstantOf(committed.Add(d.Ahead+looseFit)))
	return d
}

// doubts is what the unproven offsets mean for one data type. The zero value holds nothing back.
type doubts struct {
	records, rows doubt
	// margin is what the data type's margin would be if they were proven.
	margin time.Duration
}

// weighDoubts returns the doubts that would raise a data type's margin. One that would lower it must be proven first.
func weighDoubts(records, rows tableOffset) (d doubts) {
	proven, _ := weighOffsets(records, rows)
	if records.doubt.known() && records.doubt.Ahead < records.Ahead {
		d.records, records.offset = records.doubt, records.doubt.offset
	}
	if rows.doubt.known() && rows.doubt.Ahead > rows.Ahead {
		d.rows, rows.offset = rows.doubt, rows.doubt.offset
	}
	if d.margin, _ = weighOffsets(records, rows); d.margin <= proven {
		return doubts{}
	}
	return d
}

// holdBack reports whether a crawl would be stale for a record if the offsets were proven.
func (d doubts) holdBack(queued, crawled mysqldb.Instant) bool {
	return (d.records.covers(queued) || d.rows.covers(crawled)) && !crawled.Add(-d.margin).After(queued)
}

// includes reports whether d holds back every crawl that other does.
func (d doubts) includes(other doubts) bool {
	return d.margin >= other.margin && d.records.includes(other.records) && d.rows.includes(other.rows)
}

// accepts reports whether a crawl verifies a record with its key, and notes if only a doubt
// keeps it from doing so. The caller must hold the matcher's mutex.
func (t *dataType) accepts(queued, crawled mysqldb.Instant) bool {
	if !crawled.Add(-t.margin).After(queued) {
		return false
	}
	held := t.doubts.holdBack(queued, crawled)
	t.heldBack = t.heldBack || held
	return !held
}
