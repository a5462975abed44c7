package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// soakPlan is what a run will do.
type soakPlan struct {
	seed uint64
	// rounds holds the faults. After each round all are healed, and tailrace must catch up and be right.
	rounds [][]*soakStrike
	faults int
	// oldBinary is the release to upgrade from. Only the short run can do without.
	oldBinary string
}

func readSoakPlan(t *testing.T) soakPlan {
	length, seed := os.Getenv("TAILRACE_SOAK"), "1"
	if length == "long" {
		length, seed = "5", fmt.Sprint(rand.Uint32())
	}
	plan := soakPlan{oldBinary: os.Getenv("TAILRACE_OLD_BIN")}
	var err error
	plan.seed, err = strconv.ParseUint(cmp.Or(os.Getenv("TAILRACE_SOAK_SEED"), seed), 10, 64)
	require.NoError(t, err, "TAILRACE_SOAK_SEED")
	dice := rand.New(rand.NewPCG(plan.seed, 0))

	if length == "" {
		plan.rounds = dealSoak(shortSoakDeck(), 1, dice)
	} else {
		decks, err := strconv.Atoi(length)
		require.NoError(t, err, "TAILRACE_SOAK must be long, or a number of decks")
		require.FileExists(t, plan.oldBinary, "TAILRACE_OLD_BIN must name the release to upgrade from; `make soak` builds it")
		for range decks {
			plan.rounds = append(plan.rounds, dealSoak(soakDeck, soakRoundsPerDeck, dice)...)
		}
	}
	for _, round := range plan.rounds {
		plan.faults += len(round)
	}
	return plan
}

// soak is one run: the servers, their load and the faults so far.
type soak struct {
	*soakSite
	soakPlan
	t *testing.T

	// struck counts faults, and written the ledgers' committed changes.
	struck, written atomic.Int64
	history         soakHistory
	// targets has a lock for each thing that faults strike. It suffers one at a time, which keeps the cluster's quorum.
	targets map[string]*sync.Mutex
	// writing has a lock for each source, whose writers share it. Whoever takes it alone pauses them.
	writing map[string]*sync.RWMutex
	markers []*soakMarker
	// crawlsPaused keeps the crawler idle for the rest of the round.
	crawlsPaused atomic.Bool
	// oldReleaseRuns has orders only added. The first release lost the id of a person who was moved, or sold again.
	oldReleaseRuns atomic.Bool
	people         soakPeople
	// together says, for each pair in soakPairs that has an answer in force, whether that answer joins it.
	together map[int]bool
	// upgraded is the second installation that was upgraded in this round, if there is one.
	upgraded *agency
}

func TestSoak(t *testing.T) {
	t.Parallel()
	s := &soak{soakPlan: readSoakPlan(t), t: t, targets: newSoakTargets(), writing: map[string]*sync.RWMutex{}, together: map[int]bool{}}
	s.people = soakPeople{truth: map[string]int64{}, reborn: map[string]bool{}}
	s.logf("TAILRACE_SOAK_SEED=%d: %d faults", s.seed, s.faults)
	t.Cleanup(s.report) // It runs last, so that it stands below the processes' logs.
	s.soakSite = newSoakSite(t)

	survivor, others := s.copies[0], s.copies[1:]
	stopWriting := s.start()
	before := s.usage()
	for _, other := range others {
		other.Start()
	}
	for _, round := range s.rounds {
		s.play(round)
	}
	stopWriting()
	for _, other := range others {
		other.Stop()
	}
	s.catchUpAndJudge()
	s.judgeTheRun()
	s.judgeGrowth(before)
	survivor.Stop()
}

// start runs the first copy alone until it has caught up with the traffic. It gets its sinks only while the sources are
// being written: with the upgrade from the old binary if there is one, or else by SIGHUP.
func (s *soak) start() (stopWriting func()) {
	first := s.copies[0]
	first.Program = s.oldBinary
	s.oldReleaseRuns.Store(s.oldBinary != "")
	first.Configure(s.firstConfig())
	first.Start().Wait()
	s.watchAnalytics(s.analytics)
	s.bookPairs()
	s.startWitnesses()
	stopWriting = s.startWriters()
	testkit.Eventually(s.t, "the writers are under way", func() bool { return s.written.Load() > 500 })
	first.Program = ""
	first.Configure(s.config(soakCopies[0]))
	if s.oldBinary == "" {
		s.hangUp(first)
	} else {
		first.Stop()
		s.oldReleaseRuns.Store(false)
		first.Start()
	}
	s.catchUpAndJudge()
	s.readCopies()
	return stopWriting
}

func (s *soak) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%s %s", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

// play lets a round's faults strike while an operator keeps calling `tailrace wait`, and then judges the result.
func (s *soak) play(round []*soakStrike) {
	s.history.beginRound()
	if first := round[0]; first.prepare != nil {
		first.soak = s
		first.prepare(first)
	}
	began := time.Now()
	ctx, dismiss := context.WithCancel(s.t.Context())
	var operator, faults sync.WaitGroup
	operator.Go(func() { s.keepWaiting(ctx) })
	for i, strike := range round {
		pause := strike.between(0, time.Second)
		if i < soakCalm {
			pause += 300 * time.Millisecond
		}
		time.Sleep(pause)
		strike.soak = s
		faults.Go(strike.run)
	}
	faults.Wait()
	dismiss()
	operator.Wait()
	require.False(s.t, s.t.Failed())

	healed := time.Now()
	s.catchUpAndJudge()
	s.crawlsPaused.Store(false)
	last := slices.MaxFunc(round, func(a, b *soakStrike) int { return a.ended.Compare(b.ended) })
	s.logf("right after %d faults and %d ledger changes. The round took %s, ending with %q, and catching up %s",
		s.struck.Load(), s.written.Load(), healed.Sub(began).Round(time.Second), last.kind, time.Since(healed).Round(time.Second))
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

// exec runs each query until it succeeds. One that failed may have been committed, so it must be safe to repeat.
func (s *soak) exec(db *testkit.DB, queries ...string) {
	for _, query := range queries {
		s.persist(fmt.Sprintf("run %.100q", query), func(ctx context.Context) error {
			_, err := db.SQL.ExecContext(ctx, query)
			return err
		})
	}
}

// command runs a command until it succeeds, as an operator would during an outage.
func (s *soak) command(app *testkit.App, args ...string) {
	s.persist(strings.Join(args, " "), func(ctx context.Context) error {
		_, err := tryCommand(ctx, app, args...)
		return err
	})
}

// tryCommand returns a command's standard output, or an error that holds all its output.
func tryCommand(ctx context.Context, app *testkit.App, args ...string) (string, error) {
	output, err := app.Command(ctx, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s%s", err, output, exit.Stderr)
	}
	return string(output), err
}
