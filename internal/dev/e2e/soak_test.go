package e2e

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// soakPlan bounds a run. A deck holds every kind of fault once.
type soakPlan struct {
	seed    uint64
	decks   int
	changes int64 // of the two ledgers together
	limit   time.Duration
}

// soakRound is how many faults strike, overlapping, before all are healed and tailrace must catch up.
const soakRound = 8

func readSoakPlan(t *testing.T) soakPlan {
	plan, seed := soakPlan{decks: 1, changes: 20_000, limit: 8 * time.Minute}, "1"
	switch length := os.Getenv("TAILRACE_SOAK"); length {
	case "":
	case "long":
		plan, seed = soakPlan{decks: 13, changes: 1_000_000, limit: 45 * time.Minute}, fmt.Sprint(rand.Uint32())
	default:
		decks, err := strconv.Atoi(length)
		require.NoError(t, err, "TAILRACE_SOAK must be long, or a number of decks")
		plan = soakPlan{decks: decks, changes: int64(decks) * 75_000, limit: time.Duration(decks+1) * 4 * time.Minute}
	}
	var err error
	plan.seed, err = strconv.ParseUint(cmp.Or(os.Getenv("TAILRACE_SOAK_SEED"), seed), 10, 64)
	require.NoError(t, err, "TAILRACE_SOAK_SEED")
	return plan
}

// soak is one run: the servers, their load and the faults so far.
type soak struct {
	*soakSite
	soakPlan
	t       *testing.T
	dice    *rand.Rand
	started time.Time

	// struck counts faults, and written the ledgers' committed changes.
	struck, written atomic.Int64
	// open holds the faults that are yet to be healed.
	open []soakOutage
	// chores are the faults that run in the background until they have succeeded.
	chores sync.WaitGroup
}

func TestSoak(t *testing.T) {
	t.Parallel()
	s := &soak{soakPlan: readSoakPlan(t), t: t, started: time.Now()}
	s.dice = rand.New(rand.NewPCG(s.seed, 0))
	s.logf("TAILRACE_SOAK_SEED=%d: %d faults over at least %d changes", s.seed, s.faults(), s.changes)
	s.soakSite = newSoakSite(t)
	t.Cleanup(s.chores.Wait)

	survivor, others := s.copies[0], s.copies[1:]
	survivor.Start().Wait()
	s.startWitnesses()
	stopWriting := s.startWriters()
	testkit.Eventually(t, "the writers are under way", func() bool { return s.written.Load() > 2000 })
	survivor.Wait()
	before := s.usage()

	for _, other := range others {
		other.Start()
	}
	s.strikeAll()
	testkit.Eventually(t, "enough has been written", func() bool { return s.written.Load() >= s.changes })
	stopWriting()
	for _, other := range others {
		other.Stop()
	}
	s.catchUp()

	s.judge()
	s.judgeGrowth(before)
	survivor.Stop()
}

func (s *soak) faults() int64 { return int64(s.decks * len(soakFaults)) }

func (s *soak) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%s %s", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

func (s *soak) strikeAll() {
	for range s.decks {
		for _, i := range s.dice.Perm(len(soakFaults)) {
			s.strike(soakFaults[i])
			if s.struck.Add(1)%soakRound == 0 {
				s.healWhile(func(soakOutage) bool { return true })
				s.chores.Wait()
				s.catchUp()
			}
		}
	}
}

// catchUp requires that tailrace recovers by itself, and ends the run at the first thing wrong.
func (s *soak) catchUp() {
	healed := time.Now()
	if result := s.copies[0].Try("wait", "--timeout", testkit.Patience.String()); result.Code != 0 {
		s.t.Fatalf("%s%s", result.Stderr, s.copies[0].Try("status").Stdout)
	}
	s.logf("caught up in %s, after %d faults and %d changes", time.Since(healed).Round(time.Millisecond), s.struck.Load(), s.written.Load())
	for _, w := range s.witnesses {
		require.Empty(s.t, w.problems(), w.stream)
	}
	require.False(s.t, s.t.Failed())
	require.Less(s.t, time.Since(s.started), s.limit, "the run is out of time")
}

// judge compares the results with the sources, once nothing is being written.
func (s *soak) judge() {
	var changes int64
	for i, w := range s.witnesses {
		audit := w.finish(s.t)
		assert.Empty(s.t, audit.compare(s.ledgers[i].Rows("SELECT id, version FROM ledger")), w.stream)
		changes += audit.changes
	}
	assert.GreaterOrEqual(s.t, changes, s.changes)

	sales, crawls := s.readSales(), s.readCrawls()
	assert.Empty(s.t, sales.problems(), "analytics")
	assert.Positive(s.t, s.analytics.Int("SELECT count(*) FROM customer_aliases"), "customers must have been merged")
	assert.Zero(s.t, s.store.Int("SELECT count(*) FROM identity_owed"), "work still pending")
	records := 0
	for i, kind := range crawls {
		assert.Empty(s.t, kind.problems(), crawlKinds[i].records)
		assert.NotEmpty(s.t, kind.success, "some of %s must have been verified", crawlKinds[i].records)
		records += len(kind.success) + len(kind.crawling)
	}

	var logs strings.Builder
	for _, app := range s.copies {
		logs.WriteString(app.Log())
	}
	assert.True(s.t, strings.Contains(logs.String(), "the stream is full"), "a full stream must be reported")
	for _, text := range []string{"panic", soakEditedMail, s.postgres.Password, s.mysql.Password} {
		assert.False(s.t, strings.Contains(logs.String(), text), "the logs hold %q", text)
	}
	s.logf("checked %d ledger changes, %d sold orders of %d customers and %d crawl records, after %d faults",
		changes, len(sales.sold), len(sales.customers), records, s.struck.Load())
}

// judgeGrowth gives the survivor time to collect its garbage, and the servers to notice who has gone.
func (s *soak) judgeGrowth(before soakUsage) {
	after := s.usage()
	for deadline := time.Now().Add(testkit.Patience + 10*time.Second); len(before.growth(after)) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Second)
		after = s.usage()
	}
	s.logf("usage before: %v", before)
	s.logf("usage after:  %v", after)
	assert.Empty(s.t, before.growth(after))
}

// persist tries again through any outage, until try succeeds. It may be called from any goroutine.
func (s *soak) persist(what string, try func(context.Context) error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*testkit.Patience)
	defer cancel()
	var err error
	for ctx.Err() == nil {
		if err = try(ctx); err == nil {
			return
		}
		time.Sleep(300 * time.Millisecond)
	}
	if s.t.Context().Err() == nil {
		s.t.Errorf("could not %s: %v", what, err)
	}
}
