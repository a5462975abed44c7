package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// soakFault is a kind of fault.
type soakFault struct {
	kind  string
	count int // in one deck
	// The fault has to itself one target from oneOf, and all in allOf. Faults with no target in common overlap.
	oneOf, allOf []string
	// strike does the harm, and returns once it has undone it.
	strike func(*soakStrike)
	// prepare runs before the round, while all is well. Such a fault is slow: it opens its round.
	prepare func(*soakStrike)
	// removesRows says that rows which the sources among its targets had may be missing for a while, or for good.
	removesRows bool
	// costly has the short run leave the fault out, as it does the slow ones. Other tests try each of them alone.
	costly bool
}

const (
	// soakRoundsPerDeck gives rounds of 66 or 67 faults.
	soakRoundsPerDeck = 3
	// soakCalm is how many faults open a round without stopping a machine. Later some machine is nearly
	// always out, so this is when `wait` could succeed while one part is behind.
	soakCalm = 8
)

func (f soakFault) stopsAMachine() bool {
	return slices.Contains(f.allOf, soakCluster[0]) || slices.Equal(f.oneOf, soakServers) || len(f.oneOf) > 0 && slices.Contains(soakCopies, f.oneOf[0])
}

var (
	soakRainbow = []string{"rainbow"}
	soakSources = slices.Concat(soakLedgers, soakRainbow, []string{"console"})
	soakCluster = []string{"nats"}
)

// soakDeck holds 200 faults.
var soakDeck = []soakFault{
	{kind: "kill a copy", count: 20, oneOf: soakCopies[1:], strike: (*soakStrike).kill},
	{kind: "freeze a copy", count: 13, oneOf: soakCopies, strike: (*soakStrike).freeze},
	{kind: "disconnect a copy", count: 13, oneOf: soakCopies, strike: (*soakStrike).disconnect},
	{kind: "kill a NATS node", count: 7, oneOf: soakNodes, allOf: soakCluster, strike: (*soakStrike).kill},
	{kind: "freeze a NATS node", count: 6, oneOf: soakNodes, allOf: soakCluster, strike: (*soakStrike).freeze},
	{kind: "disconnect a NATS node", count: 6, oneOf: soakNodes, allOf: soakCluster, strike: (*soakStrike).disconnect},
	{kind: "kill a database", count: 14, oneOf: soakServers, strike: (*soakStrike).kill},
	{kind: "freeze a database", count: 13, oneOf: soakServers, strike: (*soakStrike).freeze},
	{kind: "disconnect a database", count: 13, oneOf: soakServers, strike: (*soakStrike).disconnect},

	{kind: "fill a stream", count: 4, oneOf: soakLedgers, strike: (*soakStrike).fillStream},
	{kind: "fill a NATS node's disk", count: 2, oneOf: soakNodes, allOf: soakCluster, strike: (*soakStrike).fillDisk, costly: true},
	{kind: "fill the NATS account", count: 2, allOf: soakCluster, strike: (*soakStrike).fillAccount, costly: true},
	{kind: "start a second installation", count: 3, allOf: []string{"staging"}, strike: (*soakStrike).startStaging, costly: true},

	{kind: "replay a consumer", count: 8, strike: (*soakStrike).replay},
	{kind: "replay a sink", count: 3, oneOf: soakLedgers, strike: (*soakStrike).replaySink},
	{kind: "take a snapshot", count: 10, strike: (*soakStrike).snapshot},
	{kind: "alter a table", count: 9, oneOf: soakSources, strike: (*soakStrike).alter},
	{kind: "swap a table", count: 4, oneOf: soakSources[:3], strike: (*soakStrike).swapTable, removesRows: true},
	{kind: "restore PostgreSQL", count: 1, oneOf: []string{"postgres"}, allOf: []string{soakLedgers[0], "rainbow", "staging"},
		prepare: (*soakStrike).backUp, strike: (*soakStrike).restore, removesRows: true},
	{kind: "restore MySQL", count: 1, oneOf: []string{"mysql"}, allOf: []string{soakLedgers[1], "console", "analyzer"},
		prepare: (*soakStrike).backUp, strike: (*soakStrike).restore, removesRows: true},
	{kind: "upgrade an installation", count: 1, allOf: soakRainbow, prepare: (*soakStrike).installOldRelease, strike: (*soakStrike).upgrade},
	{kind: "create a table under a pattern", count: 5, oneOf: soakLedgers, strike: (*soakStrike).createTable},
	{kind: "reload the config", count: 4, allOf: []string{"config"}, strike: (*soakStrike).reloadConfig},
	{kind: "reload a config with a mistake", count: 3, oneOf: soakCopies, allOf: []string{"config"}, strike: (*soakStrike).reloadMistake},

	{kind: "fail the webhook", count: 4, allOf: []string{"receiver"}, strike: (*soakStrike).failWebhook},
	{kind: "hang the webhook", count: 4, allOf: []string{"receiver"}, strike: (*soakStrike).hangWebhook},
	{kind: "rate-limit the webhook", count: 4, allOf: []string{"receiver"}, strike: (*soakStrike).limitWebhook},

	{kind: "reload Rainbow", count: 4, allOf: soakRainbow, strike: (*soakStrike).reloadRainbow, removesRows: true},
	{kind: "undo a mass update", count: 4, allOf: soakRainbow, strike: (*soakStrike).undoMassUpdate, removesRows: true},
	{kind: "fill an analyst's column", count: 3, allOf: []string{"analyst"}, strike: (*soakStrike).fillAnalystsColumn},
	{kind: "run a long report", count: 4, allOf: []string{"analyst", "rainbow"}, strike: (*soakStrike).runLongReport},
	{kind: "correct customers by hand", count: 8, allOf: []string{"reviewer"}, strike: (*soakStrike).correct},
}

// shortSoakDeck has one fault of each kind that is neither slow nor costly.
func shortSoakDeck() (deck []soakFault) {
	for _, fault := range soakDeck {
		if fault.count = 1; fault.prepare == nil && !fault.costly {
			deck = append(deck, fault)
		}
	}
	return deck
}

func newSoakTargets() map[string]*sync.Mutex {
	targets := map[string]*sync.Mutex{}
	for _, fault := range soakDeck {
		for _, name := range slices.Concat(fault.oneOf, fault.allOf) {
			targets[name] = &sync.Mutex{}
		}
	}
	return targets
}

// dealSoak deals the faults of one kind after the other to the rounds in turn, so that the rounds take about as long
// and no two slow faults meet.
func dealSoak(deck []soakFault, count int, dice *rand.Rand) [][]*soakStrike {
	deck = slices.Clone(deck)
	dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	deck = moveToFront(deck, len(deck), func(f soakFault) bool { return f.prepare != nil })

	rounds, dealt := make([][]*soakStrike, count), 0
	for _, fault := range deck {
		firstTarget := dice.IntN(len(fault.oneOf) + 1)
		for i := range fault.count {
			strike := &soakStrike{soakFault: fault, dice: rand.New(rand.NewPCG(dice.Uint64(), 0))}
			if len(fault.oneOf) > 0 {
				strike.target = fault.oneOf[(firstTarget+i)%len(fault.oneOf)]
			}
			rounds[dealt%count] = append(rounds[dealt%count], strike)
			dealt++
		}
	}
	for i, round := range rounds {
		dice.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		round = moveToFront(round, soakCalm, func(s *soakStrike) bool { return !s.stopsAMachine() })
		rounds[i] = moveToFront(round, 1, func(s *soakStrike) bool { return s.prepare != nil })
	}
	return rounds
}

// moveToFront returns the items with the first few that fit before all others.
func moveToFront[T any](items []T, few int, fits func(T) bool) []T {
	var front, rest []T
	for _, item := range items {
		if len(front) < few && fits(item) {
			front = append(front, item)
		} else {
			rest = append(rest, item)
		}
	}
	return append(front, rest...)
}

// soakStrike is one fault of a run. It has dice of its own, so the seed decides its choices whenever it comes to run.
type soakStrike struct {
	*soak
	soakFault
	dice   *rand.Rand
	target string // from oneOf
	// restoreDisk puts back the backup that prepare has taken.
	restoreDisk func(signalFiles ...string)

	// These are guarded by the history's lock.
	began, ended time.Time
	details      []string
}

func (s *soakStrike) allTargets() []string {
	if s.target == "" {
		return s.allOf
	}
	return append([]string{s.target}, s.allOf...)
}

// run waits until the fault's targets are free, and strikes. They then get a moment of rest.
func (s *soakStrike) run() {
	for _, name := range slices.Sorted(slices.Values(s.allTargets())) {
		s.targets[name].Lock()
		defer s.targets[name].Unlock()
	}
	s.history.with(func(h *soakHistory) { s.began, h.strikes = time.Now(), append(h.strikes, s) })
	s.struck.Add(1)
	s.strike(s)
	s.history.with(func(*soakHistory) { s.ended = time.Now() })
	time.Sleep(s.between(0, time.Second))
}

func (s *soakStrike) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.dice.Int64N(int64(most-least)))
}

// last lets the harm last, for anything from well below a lease's life to well above it.
func (s *soakStrike) last() {
	length := s.between(100*time.Millisecond, 2100*time.Millisecond)
	if s.dice.IntN(3) == 0 {
		length += 6 * time.Second
	}
	time.Sleep(length)
}

// note adds to what the report of a failure says about this fault.
func (s *soakStrike) note(detail ...string) {
	s.history.with(func(*soakHistory) { s.details = append(s.details, detail...) })
}

// soakHistory is what has happened in a run.
type soakHistory struct {
	mu sync.Mutex
	// strikes are in the order in which they began. Those of the present round start at roundStart.
	strikes    []*soakStrike
	roundStart int
	// tally counts what else is worth reporting, such as the calls of `wait` that were checked.
	tally map[string]int
}

func (h *soakHistory) with(do func(*soakHistory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do(h)
}

func (h *soakHistory) beginRound() { h.with(func(h *soakHistory) { h.roundStart = len(h.strikes) }) }

// add returns the new total.
func (h *soakHistory) add(what string, n int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tally == nil {
		h.tally = map[string]int{}
	}
	h.tally[what] += n
	return h.tally[what]
}

// struckThisRound reports whether a fault of this round that has begun had the target, and fits.
func (h *soakHistory) struckThisRound(target string, fits func(*soakStrike) bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.strikes[h.roundStart:], func(s *soakStrike) bool { return slices.Contains(s.allTargets(), target) && fits(s) })
}

// report counts the faults by kind. After a failure it also lists the last ones, with times that match the logs'.
func (s *soak) report() {
	const shown = 90
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	var text strings.Builder
	strikes, counts := s.history.strikes, map[string]int{}
	for _, strike := range strikes {
		counts[strike.kind]++
	}
	fmt.Fprintf(&text, "TAILRACE_SOAK_SEED=%d: %d of %d faults struck\n", s.seed, len(strikes), s.faults)
	for _, fault := range soakDeck {
		fmt.Fprintf(&text, "%8d  %s\n", counts[fault.kind], fault.kind)
	}
	text.WriteString("and there were\n")
	for _, what := range slices.Sorted(maps.Keys(s.history.tally)) {
		fmt.Fprintf(&text, "%8d  %s\n", s.history.tally[what], what)
	}
	for i := max(len(strikes)-shown, 0); s.t.Failed() && i < len(strikes); i++ {
		if i == s.history.roundStart {
			text.WriteString("the round that failed:\n")
		}
		strike := strikes[i]
		fmt.Fprintf(&text, "  %s for %4.1fs  %s: %s %s\n", strike.began.Format("15:04:05.0"), cmp.Or(strike.ended, time.Now()).Sub(strike.began).Seconds(),
			strike.kind, strike.target, strings.Join(strike.details, " "))
	}
	s.t.Log(text.String())
}

func TestSoakDealsEveryFaultAndEachSlowOneFirstInItsRound(t *testing.T) {
	for seed := range uint64(20) {
		counts := map[string]int{}
		for _, round := range dealSoak(soakDeck, soakRoundsPerDeck, rand.New(rand.NewPCG(seed, 0))) {
			require.InDelta(t, 200.0/soakRoundsPerDeck, len(round), 0.9)
			for i, strike := range round {
				counts[strike.kind]++
				assert.True(t, strike.prepare == nil || i == 0, strike.kind)
			}
		}
		for _, fault := range soakDeck {
			assert.Equal(t, fault.count, counts[fault.kind], fault.kind)
		}
	}
}
