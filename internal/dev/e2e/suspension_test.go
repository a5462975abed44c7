package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// outboxSite captures a ledger, which a test breaks, and an outbox, whose rows live for a moment and so must never be missed.
type outboxSite struct {
	*ledger
	app  *testkit.App
	nats string
	sent int
}

func newOutboxSite(t *testing.T, engine devdb.Engine, nats string) *outboxSite {
	s := &outboxSite{ledger: newLedger(t, engine), nats: nats}
	s.Exec("CREATE TABLE outbox (id int PRIMARY KEY)")
	s.insert(3, 1)
	s.app = testkit.NewApp(t, s.configWith("ledger, outbox")).Start()
	s.app.Wait()
	return s
}

func (s *outboxSite) configWith(tables string) string {
	return strings.Replace(s.config(s.nats), "[ledger]", "["+tables+"]", 1)
}

// send passes a row through the outbox, and requires that all such rows have arrived, once each.
func (s *outboxSite) send() {
	s.t.Helper()
	s.sent++
	s.Exec(fmt.Sprintf("INSERT INTO outbox VALUES (%d)", s.sent))
	s.Exec("DELETE FROM outbox")
	testkit.EventuallyEqual(s.t, strings.Repeat("cd", s.sent), func() (ops string) {
		for _, event := range s.app.Tail("db", "--table", "outbox") {
			ops += event.Get("op").Str
		}
		return ops
	})
}

// requireProblem requires that neither wait nor status passes, and that both name the cause.
func (s *outboxSite) requireProblem(cause string) {
	s.t.Helper()
	for _, command := range [][]string{{"wait", "--timeout", "10s"}, {"status"}} {
		testkit.Eventually(s.t, command[0]+" names the problem", func() bool {
			result := s.app.Try(command...)
			require.True(s.t, result.Code != 0 || command[0] == "status", "wait passed")
			return result.Code != 0 && strings.Contains(result.Stdout+result.Stderr, cause)
		})
	}
	testkit.Eventually(s.t, "the probe and the metrics show the problem", func() bool {
		health, _ := s.app.Get("/healthz")
		_, metrics := s.app.Get("/metrics")
		return health == http.StatusServiceUnavailable && strings.Contains(metrics, `tailrace_part_problem{part="capture.db"} 1`)
	})
}

func (s *outboxSite) requireLedger() {
	s.t.Helper()
	s.app.Wait()
	s.requireTable(applyLedger(s.t, s.app.Tail("db", "--table", "ledger"), false))
}

func TestSuspendedTableLeavesTheOthersAlone(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		s := newOutboxSite(t, engine, "")
		s.Exec("DROP TABLE ledger")
		s.send()
		s.requireProblem("does not exist")
		require.NotZero(t, s.app.Try("snapshot", "db").Code)
		s.app.Kill()
		s.app.Start()
		s.send()

		s.Exec(ledgerTable)
		s.insert(2, 1)
		s.requireLedger()

		s.Exec(strings.Replace(ledgerTable, "ledger", "next", 1))
		s.Exec("INSERT INTO next VALUES (-1, 7, '')")
		s.Exec("ALTER TABLE ledger RENAME TO previous")
		s.Exec("ALTER TABLE next RENAME TO ledger")
		s.insert(1, 1)
		s.send()
		s.requireLedger()

		s.app.Stop()
		s.Exec("DROP TABLE ledger")
		s.app.Configure(s.configWith("outbox"))
		s.app.Start()
		s.send()
		s.app.Wait()
	})
}

func TestSuspendedByALargeRowUntilItShrinks(t *testing.T) {
	t.Parallel()
	s := newOutboxSite(t, devdb.Postgres, "max_bytes: 4MiB")
	s.insert(1, 3_000_000)
	s.insert(2, 1)
	s.send()
	s.requireProblem("exclude the large column")
	s.send()
	s.Exec("UPDATE ledger SET note = '', version = 1")
	s.requireLedger()
	s.send()
}
