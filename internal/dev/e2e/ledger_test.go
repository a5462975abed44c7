package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// ledger is a table made for proving exactness. A row's version counts its updates, so a change that
// is missing, doubled or out of order shows in the stream, and not only in the state that it ends in.
type ledger struct {
	*testkit.DB
	t       *testing.T
	nextID  atomic.Int64
	commits atomic.Int64
}

const ledgerTable = "CREATE TABLE ledger (id bigint PRIMARY KEY, version int NOT NULL, note text)"

// onBothEngines runs a test on PostgreSQL and on MySQL.
func onBothEngines(t *testing.T, test func(*testing.T, devdb.Engine)) {
	t.Parallel()
	for _, engine := range []devdb.Engine{devdb.Postgres, devdb.MySQL} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			test(t, engine)
		})
	}
}

// newLedger makes a ledger on the engine's shared server.
func newLedger(t *testing.T, engine devdb.Engine) *ledger {
	if engine == devdb.Postgres {
		return &ledger{DB: testkit.Postgres(t, ledgerTable), t: t}
	}
	return &ledger{DB: testkit.MySQL(t, ledgerTable), t: t}
}

func privateLedger(t *testing.T, engine devdb.Engine, flags ...string) *ledger {
	return &ledger{DB: testkit.NewDB(t, testkit.PrivateServer(t, engine, flags...), ledgerTable), t: t}
}

// config captures the ledger as source "db". nats is the inside of the nats section.
func (l *ledger) config(nats string) string { return ledgerConfig(l.URL, nats) }

func ledgerConfig(url, nats string) string {
	return fmt.Sprintf("nats: {%s}\nsources: {db: {url: %q, tables: [ledger]}}", nats, url)
}

// start runs tailrace on the ledger and waits for its first snapshot.
func (l *ledger) start(nats string) *testkit.App {
	app := testkit.NewApp(l.t, l.config(nats)).Start()
	app.Wait()
	return app
}

func (l *ledger) insertStatement(rows, noteBytes int) string {
	values := make([]string, rows)
	for i := range values {
		values[i] = fmt.Sprintf("(%d, 0, repeat('x', %d))", l.nextID.Add(1), noteBytes)
	}
	return "INSERT INTO ledger (id, version, note) VALUES " + strings.Join(values, ",")
}

// insert adds rows in one transaction.
func (l *ledger) insert(rows, noteBytes int) { l.Exec(l.insertStatement(rows, noteBytes)) }

// churn keeps changing the table, through any outage, until the returned function is called.
func (l *ledger) churn(seed uint64) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	random := rand.New(rand.NewPCG(seed, 0))
	var writer sync.WaitGroup
	writer.Go(func() {
		for ctx.Err() == nil {
			if _, err := l.SQL.Exec(l.randomStatement(random)); err == nil {
				l.commits.Add(1)
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	stop = func() { cancel(); writer.Wait() }
	l.t.Cleanup(stop)
	return stop
}

func (l *ledger) randomStatement(random *rand.Rand) string {
	id := random.Int64N(l.nextID.Load()+1) + 1
	switch random.IntN(10) {
	case 0, 1, 2:
		return l.insertStatement(1+random.IntN(40), 20)
	case 3:
		return fmt.Sprintf("DELETE FROM ledger WHERE id BETWEEN %d AND %d", id, id+5)
	case 4:
		return fmt.Sprintf("UPDATE ledger SET id = %d, version = 0 WHERE id = %d", l.nextID.Add(1), id)
	}
	return fmt.Sprintf("UPDATE ledger SET version = version + 1 WHERE id BETWEEN %d AND %d", id, id+random.Int64N(60))
}

// awaitCommits returns once churn has committed so many more transactions.
func (l *ledger) awaitCommits(n int64) {
	target := l.commits.Load() + n
	testkit.Eventually(l.t, "the table is being written", func() bool { return l.commits.Load() >= target })
}

// requireExact requires that the stream holds each change once and in order, and ends in the table.
func (l *ledger) requireExact(app *testkit.App) {
	l.t.Helper()
	app.Wait()
	l.requireTable(applyLedger(l.t, app.Tail("db"), true))
}

// requireConverged requires only that the stream ends in the table, as when a snapshot overlaps the changes.
func (l *ledger) requireConverged(app *testkit.App) {
	l.t.Helper()
	app.Wait()
	l.requireTable(applyLedger(l.t, app.Tail("db"), false))
}

func (l *ledger) requireTable(applied map[int64]int64) {
	l.t.Helper()
	rows := l.Rows("SELECT id, version FROM ledger")
	for _, row := range rows {
		id, _ := strconv.ParseInt(row[0], 10, 64)
		version, ok := applied[id]
		require.True(l.t, ok, "row %d is missing from the stream", id)
		require.Equal(l.t, row[1], strconv.FormatInt(version, 10), "version of row %d", id)
	}
	require.Equal(l.t, len(rows), len(applied), "the stream has rows that the table has not")
}

// applyLedger returns each row's version after the events.
func applyLedger(t *testing.T, events []gjson.Result, exact bool) map[int64]int64 {
	t.Helper()
	rows, positions := map[int64]int64{}, map[string]bool{}
	for _, event := range events {
		position := event.Get("source.position").Str
		if positions[position] {
			require.Fail(t, "a position stands twice", event.Raw)
		}
		positions[position] = true

		op, id, version := event.Get("op").Str, event.Get("key.id").Int(), event.Get("after.version").Int()
		earlier, exists := rows[id]
		if exact && (op == "c" && exists || op == "d" && !exists || op == "u" && (!exists || version != earlier+1)) {
			require.Fail(t, "a change does not follow from the ones before it", "exists %t, version %d: %s", exists, earlier, event.Raw)
		}
		switch op {
		case "t":
			clear(rows)
		case "d":
			delete(rows, id)
		default:
			rows[id] = version
		}
	}
	return rows
}

func countOps(events []gjson.Result, op string) (n int) {
	for _, event := range events {
		if event.Get("op").Str == op {
			n++
		}
	}
	return n
}

// streamLength returns the last sequence of source db's stream.
func streamLength(t *testing.T, natsURL string) func() uint64 {
	js := testkit.JetStream(t, natsURL)
	return func() uint64 {
		stream, err := js.Stream(t.Context(), "CDC_db")
		if err != nil {
			return 0
		}
		return stream.CachedInfo().State.LastSeq
	}
}
