package e2e

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// bag follows table "bag" of source "db" by the rule that docs/events.md gives for a table without a key.
type bag struct {
	t    *testing.T
	app  *testkit.App
	next int64
	// rows counts the equal rows. unmatched counts the events since the last truncate that had a key, or found no row to remove.
	rows      map[string]int
	unmatched int
}

func newBag(t *testing.T, app *testkit.App) *bag {
	return &bag{t: t, app: app, next: 1, rows: map[string]int{}}
}

// requireEqual waits, applies the new events, and compares the result with some columns of the table.
func (b *bag) requireEqual(db *testkit.DB, columns ...string) {
	b.t.Helper()
	b.app.Wait()
	text := func(row gjson.Result) string {
		var values []string
		for _, column := range columns {
			values = append(values, strings.ToUpper(strings.Trim(row.Get(column).Raw, `"`)))
		}
		return strings.Join(values, "|")
	}
	for _, event := range b.app.Tail("db", "--seq", "--table", "bag", "--from-seq", fmt.Sprint(b.next)) {
		if b.next = event.Get("seq").Int() + 1; event.Get("op").Str == "t" {
			b.rows, b.unmatched = map[string]int{}, 0
		}
		if event.Get("key").Raw != "null" {
			b.unmatched++
		}
		if before := event.Get("before"); before.IsObject() {
			if b.rows[text(before)]--; b.rows[text(before)] < 0 {
				b.unmatched++
			}
			if b.rows[text(before)] <= 0 {
				delete(b.rows, text(before))
			}
		}
		if after := event.Get("after"); after.IsObject() {
			b.rows[text(after)]++
		}
	}
	want := map[string]int{}
	for _, row := range db.Rows("SELECT " + strings.Join(columns, ", ") + " FROM bag") {
		want[strings.Join(row, "|")]++
	}
	require.Equal(b.t, want, b.rows)
	require.Zero(b.t, b.unmatched)
}

// churnBag has three sessions add, change and remove equal rows, until the returned function is called.
func churnBag(t *testing.T, db *testkit.DB, seed uint64) (stop func()) {
	one := "WHERE a = N LIMIT 1"
	if db.Server.Engine == devdb.Postgres {
		one = "WHERE ctid = (SELECT ctid FROM bag WHERE a = N LIMIT 1 FOR UPDATE SKIP LOCKED)"
	}
	statements := []string{
		"INSERT INTO bag (a, b) VALUES (N, NULL), (N, NULL)", "INSERT INTO bag (a, b) VALUES (N, M)",
		"UPDATE bag SET b = M " + one, "UPDATE bag SET secret = M " + one, "DELETE FROM bag " + one,
	}
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for writer := range uint64(3) {
		writers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, writer)); ctx.Err() == nil; time.Sleep(time.Duration(random.IntN(8)) * time.Millisecond) {
				numbers := strings.NewReplacer("= N", fmt.Sprint("= ", random.IntN(4)), "(N", fmt.Sprint("(", random.IntN(4)), " M", fmt.Sprint(" ", random.IntN(3)))
				_, _ = db.SQL.Exec(numbers.Replace(statements[random.IntN(len(statements))])) // a deadlock changes nothing
			}
		})
	}
	return func() { cancel(); writers.Wait() }
}

// killDuringSnapshot asks for a snapshot, and kills tailrace at its first row.
func killDuringSnapshot(t *testing.T, app *testkit.App, fromSeq int64) {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	tail, request := app.Command(ctx, "tail", "db", "--from-seq", fmt.Sprint(fromSeq)), app.Command(ctx, "snapshot", "db")
	out, err := tail.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, tail.Start())
	require.NoError(t, request.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if gjson.Get(lines.Text(), "op").Str == "r" {
			break
		}
	}
	app.Kill()
	require.NoError(t, ctx.Err())
	cancel()
	_, _ = tail.Wait(), request.Wait()
}

func TestATableWithoutAKeyIsExactUnderWrites(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		db := newLedger(t, engine).DB
		db.Exec("CREATE TABLE bag (a int, b int, secret int); CREATE INDEX by_a ON bag (a); INSERT INTO bag VALUES (0, 0, 0), (1, NULL, 1), (2, 2, 2), (3, 0, 3)")
		db.Exec(strings.Repeat("INSERT INTO bag SELECT * FROM bag;", 10))
		if engine == devdb.Postgres {
			db.Exec("ALTER TABLE bag REPLICA IDENTITY FULL")
		}
		warehouse := testkit.Postgres(t)
		app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [{name: bag, exclude: [secret]}]}}\nsinks: {warehouse: {postgres: %q, schema: db}}",
			db.URL, warehouse.URL))
		copied, columns := newBag(t, app), []string{"a", "b"}
		snapshot := func() { app.Run("snapshot", "db") }
		for seed, disturb := range []func(){
			func() { app.Start() },
			snapshot, snapshot, snapshot,
			func() { killDuringSnapshot(t, app, copied.next); app.Start() },
			func() { db.Exec("ALTER TABLE bag ADD c int DEFAULT 7"); columns = append(columns, "c") },
		} {
			stop := churnBag(t, db, uint64(seed))
			disturb()
			app.Wait()
			stop()
			copied.requireEqual(db, columns...)
			testkit.Copied{Source: db, Table: config.Table{Name: "bag", Exclude: []string{"secret"}}, Copy: warehouse, Schema: "db"}.RequireEqual(t)
		}
		require.Contains(t, app.Run("schema", "db"), "no key")
		require.NotContains(t, app.Run("tail", "db", "--no-follow", "--from-seq", fmt.Sprint(copied.next-50)), "secret")
	})
}

func TestATableGetsAndLosesItsKey(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		db := newLedger(t, engine).DB
		db.Exec("CREATE TABLE bag (a int NOT NULL, b int); INSERT INTO bag VALUES (1, 1), (2, 1)")
		dropKey := "ALTER TABLE bag DROP PRIMARY KEY;"
		if engine == devdb.Postgres {
			db.Exec("ALTER TABLE bag REPLICA IDENTITY FULL")
			dropKey = "ALTER TABLE bag DROP CONSTRAINT bag_pkey;"
		}
		app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [bag]}}", db.URL)).Start()
		copied := newBag(t, app)
		copied.requireEqual(db, "a", "b")

		db.Exec("ALTER TABLE bag ADD PRIMARY KEY (a); UPDATE bag SET b = 2")
		app.Wait()
		events := app.Tail("db", "--seq")
		require.Len(t, applyStream(t, events), 2)
		require.Contains(t, app.Run("schema", "db"), "primary key (a)")
		copied.next = events[len(events)-1].Get("seq").Int() + 1

		db.Exec(dropKey + "UPDATE bag SET a = 5")
		copied.requireEqual(db, "a", "b")
	})
}
