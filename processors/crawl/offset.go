package crawl

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

const (
	// Time zones differ by multiples of zoneStep, and by less than maxOffset. A difference
	// under minOffset is put down to a slow pipeline or a badly set clock.
	zoneStep  = 15 * time.Minute
	minOffset = 30 * time.Minute
	maxOffset = 24 * time.Hour
	// A difference is close to an offset within looseFit, and fits it tightly within tightFit.
	looseFit = time.Minute
	tightFit = 5 * time.Second
	// enoughCommits is how many commits in a row prove an offset, unless the case is clearer or less clear than usual.
	enoughCommits = 3
)

// offset is what is known of how one table's times relate to the commits that write them. It is stored in NATS.
type offset struct {
	// Ahead is +9h if each new time is nine hours after its commit, and negative if it is before.
	Ahead time.Duration `json:"ahead"`
	// Exact is false if Ahead is only a lower bound.
	Exact bool `json:"exact"`
	// Commits is how many commits have shown Ahead, up to enoughCommits. It is zero while nothing is known.
	Commits int `json:"commits"`
}

func (o offset) known() bool { return o.Commits > 0 }

// offsetDetector notices that a table's times are in the wrong zone. An application writes the current time, so a new
// time should be close to its commit. If it is nine hours off in commit after commit, the column is being misread.
//
// Back-dated rows must not look like that. Their ages vary or grow, while an offset is the same multiple of zoneStep in every commit.
type offsetDetector struct {
	offset
	// likely lists offsets that a single commit proves, because the config names a zone that would explain them.
	likely []time.Duration

	// lastCommit is that of the last event that was observed, and observedAt when that was.
	lastCommit, observedAt time.Time
	streak                 streak
}

// streak is the latest commits, as far back as they all suggest the same offset.
type streak struct {
	offset
	// loose is set if any of them did not fit tightly.
	loose bool
	// firstTime is the time that the first of them wrote.
	firstTime time.Time
}

// observeEvent observes an event that writes a new time to the column, and reports whether the offset has changed.
// It looks at one event of each commit, and at no more than five a second while the table is on time.
func (d *offsetDetector) observeEvent(event *cdc.Event, column *mysqldb.Column) bool {
	onTime := d.streak.known() && d.streak.Ahead == 0 && d.Ahead == 0
	if since := event.Committed.Sub(d.lastCommit).Abs(); since == 0 || onTime && since < 200*time.Millisecond {
		return false
	}
	if event.Op != cdc.Create && event.Op != cdc.Update {
		return false
	}
	after, before := mysqldb.Image{Row: event.After}, mysqldb.Image{Row: event.Before}
	written := after.Instant(column)
	if written == mysqldb.NoTime || after.Err != nil || event.Op == cdc.Update && (written == before.Instant(column) || before.Err != nil) {
		return false
	}
	d.lastCommit, d.observedAt = event.Committed, time.Now()
	return d.observe(written.Time(), event.Committed)
}

// observe takes a time that a commit has written, and reports whether the offset has changed.
func (d *offsetDetector) observe(written, committed time.Time) bool {
	ahead, misfit := nearestOffset(written.Sub(committed))
	backDated := ahead < 0 && misfit > looseFit
	switch {
	case backDated && ahead > d.Ahead:
		ahead = 0 // the time is too late for the offset that we believed in
	case backDated, ahead.Abs() >= maxOffset:
		d.streak = streak{}
		return false
	}

	// No application writes future times on purpose, and a slow commit can shrink
	// the offset by any amount. So all positive offsets count as one streak.
	if !d.streak.known() || ahead != d.streak.Ahead && min(ahead, d.streak.Ahead) <= 0 {
		d.streak = streak{offset: offset{Ahead: ahead}, firstTime: written}
	}
	if ahead > d.streak.Ahead {
		d.streak.Ahead, d.streak.Exact = ahead, false
	}
	d.streak.Exact = d.streak.Exact || ahead == d.streak.Ahead && misfit <= looseFit
	d.streak.loose = d.streak.loose || misfit > tightFit
	d.streak.Commits = min(d.streak.Commits+1, enoughCommits)

	if d.streak.offset == d.offset || !d.streakIsProof(written) {
		return false
	}
	d.offset = d.streak.offset
	return true
}

// nearestOffset returns the zone offset that could explain a difference between a time and its commit, and how far off it is.
// It rounds up, since a time may be taken long before its commit but not after: +8h50m gives +9h.
func nearestOffset(difference time.Duration) (ahead, misfit time.Duration) {
	difference = min(max(difference, -2*maxOffset), 2*maxOffset)
	if ahead = difference.Truncate(zoneStep); ahead < difference-looseFit {
		ahead += zoneStep
	} else if ahead-zoneStep >= difference-looseFit {
		ahead -= zoneStep
	}
	if ahead.Abs() < minOffset {
		return 0, 0
	}
	return ahead, (ahead - difference).Abs()
}

// streakIsProof reports whether the streak, whose last commit wrote lastTime, outweighs what was known before.
func (d *offsetDetector) streakIsProof(lastTime time.Time) bool {
	s := d.streak
	switch {
	case s.Ahead == d.Ahead:
		return s.Commits >= d.Commits
	case s.Ahead == 0:
		return s.Commits >= d.Commits // as much evidence clears an offset as has shown it
	case s.Ahead > 0:
		// Nothing is crawled or queued hours from now, so one commit is enough where no other speaks against it.
		return s.Commits >= enoughCommits || !d.known() && s.Ahead > time.Hour
	case !d.known() && !s.loose && slices.Contains(d.likely, s.Ahead):
		return true
	case s.loose:
		// A backlog that shrinks or grows also passes a multiple of zoneStep, but does not stay there.
		return s.Commits >= enoughCommits && lastTime.Sub(s.firstTime) >= 10*time.Minute
	}
	// The times must move on with the clock, which those of an import with one fixed date do not.
	return s.Commits >= enoughCommits && lastTime.Sub(s.firstTime) >= 2*time.Second
}

// observeTable observes what a table shows without its events: the times of its newest rows, newest first,
// and when it was last written, or else the server's clock. That write may have been to another row, so the
// table proves little; but it does show times that are still in the future.
func (d *offsetDetector) observeTable(times []mysqldb.Instant, lastWrite time.Time) {
	times = slices.DeleteFunc(slices.Clone(times), func(at mysqldb.Instant) bool {
		return at == mysqldb.NoTime || at.Time().Sub(lastWrite) >= maxOffset
	})
	if len(times) == 0 {
		return
	}
	sample := times[0]
	future := slices.DeleteFunc(times, func(at mysqldb.Instant) bool { return at.Time().Sub(lastWrite) < minOffset })
	if sample.Time().Sub(lastWrite) < -minOffset && len(future) >= enoughCommits { // old rows are being updated
		sample = slices.Max(future)
	}
	d.observe(sample.Time(), lastWrite)
	d.streak = streak{}
}
