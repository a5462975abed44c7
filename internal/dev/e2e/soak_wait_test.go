package e2e

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// soakMarker is a change that is made to a source again and again, with a rising number. When `wait` succeeds, the last
// one that was committed before the call must have arrived. That can be checked while the sources are being written.
type soakMarker struct {
	source string
	// write commits a marker, and returns its number.
	write func(context.Context) (int, error)
	// arrived has a test for each place that the marker must reach.
	arrived map[string]func(ctx context.Context, number int) (bool, error)
	last    atomic.Pointer[soakMarkerWrite]
	// awaited is the marker of the latest call of `wait`. It must stay in the source, or it would not have to arrive.
	awaited atomic.Int64
}

type soakMarkerWrite struct {
	number int
	began  time.Time
}

func (s *soak) newMarkers() []*soakMarker {
	const firstOrder, firstRecord = 100, 1_000_000 // clear of soakPairs and of the crawler's records
	order, record := firstOrder, firstRecord
	orders := &soakMarker{source: "rainbow", arrived: map[string]func(context.Context, int) (bool, error){
		"analytics": hasRow(s.analytics, "orders o JOIN customers c ON c.id = o.customer_id WHERE -o.id >= %d"),
	}}
	orders.write = func(ctx context.Context) (int, error) {
		order++
		dropOlder := fmt.Sprintf("; DELETE FROM orders WHERE id BETWEEN %d AND %d AND -id <> %d", 5-order, -firstOrder, orders.awaited.Load())
		_, err := s.rainbow.SQL.ExecContext(ctx, soldOrderSQL(-order, annaNowak).SQL+dropOlder)
		return order, err
	}
	return []*soakMarker{s.ledgerMarker(soakLedgers[0]), s.ledgerMarker(soakLedgers[1]), orders, {
		source: "console",
		write: func(ctx context.Context) (int, error) {
			record++
			keyword := fmt.Sprint("marker", record)
			_, err := s.console.SQL.ExecContext(ctx, queuedQuerySQL(record, keyword).SQL)
			if err == nil {
				_, err = s.analyzer.SQL.ExecContext(ctx, crawledQuerySQL(keyword).SQL)
			}
			return record, err
		},
		arrived: map[string]func(context.Context, int) (bool, error){
			"the console": hasRow(s.console, "summary_wishlist_search_queries WHERE crawl_status = 2 AND id = %d"),
		},
	}}
}

// hasRow returns a test of whether a query finds a row. from is what follows FROM, with a %d for the number.
func hasRow(db *testkit.DB, from string) func(context.Context, int) (bool, error) {
	return func(ctx context.Context, number int) (found bool, err error) {
		err = db.SQL.QueryRowContext(ctx, fmt.Sprintf("SELECT EXISTS (SELECT 1 FROM "+from+")", number)).Scan(&found)
		return found, err
	}
}

func (m *soakMarker) writeNext(ctx context.Context) time.Duration {
	began := time.Now()
	if number, err := m.write(ctx); err == nil {
		m.last.Store(&soakMarkerWrite{number, began})
	}
	return 500 * time.Millisecond
}

// keepWaiting is the operator during a round, who calls `wait` through the links of each copy in turn.
func (s *soak) keepWaiting(ctx context.Context) {
	for turn := 0; clock.Sleep(ctx, 500*time.Millisecond) == nil; turn++ {
		if s.wait(ctx, s.copies[turn%len(s.copies)], 10*time.Second) == nil {
			s.history.add("calls of wait that succeeded amid faults, and were checked", 1)
		}
	}
}

// catchUp requires that tailrace recovers, with no help but the repairs that it advises.
func (s *soak) catchUp() {
	for timeout := 8 * time.Second; ; timeout *= 2 {
		err := s.wait(s.t.Context(), s.copies[0], timeout)
		if err == nil {
			return
		}
		if timeout > testkit.Patience || s.t.Failed() {
			s.t.Fatalf("%v%s", err, s.copies[0].Try("status").Stdout)
		}
	}
}

// wait runs `tailrace wait`. If that succeeds it requires the markers, and if not it follows the advice.
func (s *soak) wait(ctx context.Context, app *testkit.App, timeout time.Duration) error {
	committed := map[*soakMarker]*soakMarkerWrite{}
	for _, marker := range s.markers {
		if last := marker.last.Load(); last != nil {
			committed[marker] = last
			marker.awaited.Store(int64(last.number))
		}
	}
	if _, err := tryCommand(ctx, app, "wait", "--timeout", timeout.String()); err != nil {
		s.followAdvice(ctx, app, err.Error())
		return err
	}
	for marker, write := range committed {
		s.requireArrived(marker, write)
	}
	return nil
}

func (s *soak) requireArrived(marker *soakMarker, write *soakMarkerWrite) {
	for place, test := range marker.arrived {
		var arrived bool
		s.persist("look for a marker in "+place, func(ctx context.Context) (err error) {
			arrived, err = test(ctx, write.number)
			return err
		})
		removed := s.history.struckThisRound(marker.source, func(strike *soakStrike) bool {
			return strike.removesRows && (strike.ended.IsZero() || strike.ended.After(write.began))
		})
		assert.True(s.t, arrived || removed, "%s: wait succeeded, but %s lacks marker %d of %s, written at %s",
			time.Now().Format(time.StampMilli), place, write.number, marker.source, write.began.Format(time.StampMilli))
	}
}

// advisedCommand finds the command in a message that ends "run: tailrace snapshot shop", and the source in that.
var advisedCommand = regexp.MustCompile(`run: tailrace (\w+ (\w+)(?: --[\w-]+)*)`)

// followAdvice runs each command that a message advises, word for word. A repair gives up changes, so
// it may be advised only for a source that was restored. If a command fails, the next `wait` advises it again.
func (s *soak) followAdvice(ctx context.Context, app *testkit.App, message string) {
	// A copy refuses a new config that it cannot check, as during an outage.
	if strings.Contains(message, "send each a SIGHUP") {
		s.history.add("times that wait advised a SIGHUP", 1)
		for i, name := range soakCopies {
			if s.targets[name].TryLock() {
				if s.copies[i].Process != nil && s.copies[i].Running() {
					s.hangUp(s.copies[i])
				}
				s.targets[name].Unlock()
			}
		}
	}
	for _, advice := range advisedCommand.FindAllStringSubmatch(message, -1) {
		command, source := advice[1], advice[2]
		restored := s.history.struckThisRound(source, func(strike *soakStrike) bool { return strike.restoreDisk != nil })
		if !assert.True(s.t, restored, "a repair is advised although %s has lost nothing: %s", source, message) {
			continue
		}
		if output, _ := tryCommand(ctx, app, strings.Fields(command)...); strings.Contains(output, "has a gap") {
			s.history.add("gaps repaired as advised: tailrace "+command, 1)
		}
	}
}
