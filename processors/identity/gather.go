package identity

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// A backlog holds several orders of most customers. Taken as they come, each would have Stage2 merge the customer
// again, and analytics rewrite all their earlier rows. So a stage that is in a backlog gathers the next stage's keys
// in memory, and announces them when it has caught up. Stage1 sorts them so that likely duplicates get into one round.
// Stage2 then decides most customers once, and analytics writes most rows once.
//
// Only the announcements wait. The work itself is pending in the store as always, so a crash loses none of it.

const (
	// fewestGathered is the smallest batch whose work is gathered.
	fewestGathered = 200
	// A backlog that outlasts either of these limits is passed on in several portions.
	mostGathered    = 500_000
	longestGathered = 2 * time.Minute
	// expectFor is how long a row of identity_expected still counts after the copy that wrote it has died.
	expectFor = 10 * time.Second
)

// groupOf is equal for equal birth dates, and close if they differ in the year or have day and month swapped.
// Birthdays are shuffled, or else a customer's id would give theirs away.
func groupOf(birth person.Date) uint32 {
	birthday := min(birth.Month(), birth.Day())*100 + max(birth.Month(), birth.Day())
	const shuffle = 40503                              // odd, so that different birthdays stay different
	return uint32(birthday*shuffle<<16 + birth.Year()) //nolint:gosec // the overflow does the shuffling
}

// gatherer holds the keys that one copy of Stage1 or Stage2 has yet to announce to the next stage.
type gatherer struct {
	expectation
	queue *consume.Queue
	// mu is for keep, which batches call side by side. between is called only after they have ended.
	mu sync.Mutex
	// groups maps each key to its workItem.group. since is when the first one was added.
	groups map[string]uint32
	since  time.Time
}

func (s *database) newGatherer(bus *stream.Bus, from Stage) *gatherer {
	to := from + 1
	return &gatherer{expectation: expectation{database: s, stage: to}, queue: consume.QueueOf(bus, to.String())}
}

// keep takes the next stage's keys out of the work of a large batch, and returns the work to announce at once.
func (g *gatherer) keep(work workList, batchSize int) workList {
	if batchSize < fewestGathered {
		return work
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(work, func(item workItem) bool {
		if item.stage != g.stage {
			return false
		}
		if g.groups == nil {
			g.groups, g.since = map[string]uint32{}, time.Now()
		}
		g.groups[item.key] = max(g.groups[item.key], item.group)
		return true
	})
}

// between announces the gathered keys, unless more are about to follow.
func (g *gatherer) between(ctx context.Context, behind bool) {
	if g.groups == nil {
		return
	}
	if !behind && g.stage == Stage2 { // Stage1 may merely be keeping up with a Scanner that is behind
		behind, _ = PendingWork{g.database}.expectsMore(ctx, Stage1) // if in doubt, announce
	}
	goesOn := behind && len(g.groups) < mostGathered && time.Since(g.since) < longestGathered
	if !goesOn {
		logUnannounced(ctx, g.queue.Send(ctx, g.take()))
	}
	g.set(ctx, goesOn)
}

// take empties the gatherer, and returns its keys by group, and within one in the order in which they are stored.
func (g *gatherer) take() []string {
	type entry struct {
		key   string
		group uint32
	}
	entries := make([]entry, 0, len(g.groups))
	for key, group := range g.groups {
		entries = append(entries, entry{key, group})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if a.group != b.group {
			return cmp.Compare(a.group, b.group)
		}
		return match.CompareIDs(a.key, b.key)
	})
	keys := make([]string, len(entries))
	for i := range entries {
		keys[i] = entries[i].key
	}
	g.groups = nil
	return keys
}

// expectation tells all copies, through the table identity_expected, that more work for a
// stage is on its way. Meanwhile that stage does not look for pending work that nobody has announced.
type expectation struct {
	*database
	stage Stage
	// renewed is zero unless this copy has set the row.
	renewed time.Time
}

// set adds, renews or deletes the row. A failure costs only speed.
func (e *expectation) set(ctx context.Context, expected bool) {
	if expected && time.Since(e.renewed) < expectFor/10 || !expected && e.renewed.IsZero() {
		return
	}
	if e.renewed = (time.Time{}); expected {
		e.renewed = time.Now()
	}
	err := e.write(ctx, func(tx *storeTx) error {
		tx.Queue(`SET LOCAL synchronous_commit = off`)
		if expected {
			tx.Queue(`INSERT INTO identity_expected VALUES ($1, now() + $2) ON CONFLICT (stage) DO UPDATE SET until = excluded.until`, int16(e.stage), expectFor)
		} else {
			tx.Queue(`DELETE FROM identity_expected WHERE stage = $1`, int16(e.stage))
		}
		return nil
	})
	if err != nil {
		zerolog.Ctx(ctx).Debug().Err(err).Msg("could not tell the next stage about the backlog")
	}
}

// toResend is unannounced, unless an earlier stage may still be gathering those keys.
func (s PendingWork) toResend(ctx context.Context, bus *stream.Bus, stage Stage) ([]string, error) {
	expected, err := s.expectsMore(ctx, stage)
	if err != nil {
		return nil, err
	}
	if expected {
		bus.Parts.Part(stage.String()).ShowProgress()
		return nil, nil
	}
	return s.unannounced(ctx, stage)
}

func (s PendingWork) expectsMore(ctx context.Context, stage Stage) (expected bool, err error) {
	err = s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT EXISTS (SELECT FROM identity_expected WHERE stage = $1 AND until > now())`, int16(stage)), &expected)
		return nil
	})
	return expected, err
}
