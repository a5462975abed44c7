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
	offsetState
	// likely lists offsets that a single commit proves, because the config names a zone that would explain them.
	likely []time.Duration

	// lastTx and lastCommit are those of the last event that was observed.
	lastTx     string
	lastCommit time.Time
	streak     streak
}

// offsetState is a table's proven offset, and the one that its latest commits suggest instead. It is stored in NATS.
type offsetState struct {
	offset
	Doubt doubt `json:"doubt,omitzero"`
}

// streak is the latest commits, as far back as they all suggest the same offset.
type streak struct {
	offset
	// loose is set if any of them did not fit tightly.
	loose bool
	// firstTime is the time that the first of them wrote.
	firstTime time.Time
}

// observeEvent observes the first event of each commit that writes a new time to the column, and reports whether the state has changed.
func (d *offsetDetector) observeEvent(event *cdc.Event, column *mysqldb.Column) bool {
	if event.Op != cdc.Create && event.Op != cdc.Update || event.Tx == d.lastTx && event.Committed.Equal(d.lastCommit) {
		return false
	}
	after, before := mysqldb.Image{Row: event.After}, mysqldb.Image{Row: event.Before}
	written := after.Instant(column)
	if written == mysqldb.NoTime || after.Err != nil || event.Op == cdc.Update && (written == before.Instant(column) || before.Err != nil) {
		return false
	}
	d.lastTx, d.lastCommit = event.Tx, event.Committed
	return d.observe(written.Time(), event.Committed)
}

// observe takes a time that a commit has written, and reports whether the state has changed.
func (d *offsetDetector) observe(written, committed time.Time) bool {
	before := d.offsetState
	d.extendStreak(written, committed)
	if d.streak.known() && d.streakIsProof(written) {
		d.offset = d.streak.offset
	}
	d.Doubt = d.Doubt.after(written, committed, d.Ahead)
	return d.offsetState != before
}

func (d *offsetDetector) extendStreak(written, committed time.Time) {
	ahead, misfit := nearestOffset(written.Sub(committed))
	backDated := ahead < 0 && misfit > looseFit
	switch {
	case backDated && ahead > d.Ahead:
		ahead = 0 // the time is too late for the offset that we believed in
	case backDated, ahead.Abs() >= maxOffset:
		d.streak = streak{}
		return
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
