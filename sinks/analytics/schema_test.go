package analytics_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func TestAChangeOfTypeNeverChangesAValue(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		from, before, to, after, want string
		// snapshot is set where only the snapshot that follows shows the change.
		snapshot bool
	}{
		{from: "date", before: `"2027-06-08"`, to: "timestamp without time zone", after: `"2027-06-08T22:15:00"`, want: "2027-06-08 22:15:00"},
		{from: "timestamp without time zone", before: `"2027-06-08T22:15:00"`, to: "text", after: `"2027-06-08T22:15:00+02"`, want: "2027-06-08T22:15:00+02"},
		{from: "time without time zone", before: `"22:15:00"`, to: "time with time zone", after: `"22:15:00+02"`, want: "22:15:00+02"},
		{from: "integer", before: `7`, to: "text", after: `"007"`, want: "007"},
		{from: "double precision", before: `1`, to: "bigint", after: `9007199254740993`, want: "9007199254740993"},
		{from: "boolean", before: `true`, to: "integer", after: `1`, want: "1"},
		{from: "interval", before: `"1 day"`, to: "text", after: `"24 hours"`, want: "24 hours"},
		{from: "date[]", before: `["2027-06-08"]`, to: "timestamp without time zone[]", after: `["2027-06-08T22:15:00"]`, want: `{"2027-06-08 22:15:00"}`},
		{from: "integer", before: `1`, to: "integer[]", after: `[1,2]`, want: "{1,2}"},
		{from: "bytea", before: `"/w=="`, to: "text", after: `"Nowa"`, want: "Nowa", snapshot: true},
		{from: "jsonb", before: `1`, to: "text", after: `"a"`, want: "a", snapshot: true},
	} {
		b := newBench(t, config.Postgres, "v", c.from)
		b.applyAll(sale(1, `,"v":`+c.before))
		if b.setColumns("v", c.to); c.snapshot {
			b.snapshots++
		}
		b.applyAll(sale(2, `,"v":`+c.after))
		require.Equal(t, c.want, b.db.String(`SELECT v::text FROM orders WHERE id = 2`), "%s to %s", c.from, c.to)
	}
}

func TestTheSourceIsAskedOnlyWhenItsColumnsMayHaveChanged(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "day", "date")
	b.applyAll(sale(1, `,"day":"2027-06-08"`))
	asked := b.asked
	b.applyAll(sale(2, `,"day":"0001-02-29 BC"`))
	require.Equal(t, asked, b.asked)

	t.Log("another copy has followed a change first")
	first := b.sink
	b.open(b.db.URL)
	b.setColumns("day", "timestamp without time zone")
	b.applyAll(sale(3, `,"day":"2027-06-08T22:15:00"`))
	b.sink = first
	b.applyAll(sale(4, `,"day":"2027-06-09"`))
	require.Equal(t, []string{"2027-06-08 00:00:00", "0001-02-29 00:00:00 BC", "2027-06-08 22:15:00", "2027-06-09 00:00:00"},
		b.db.Strings(`SELECT day::text FROM orders ORDER BY id`))

	t.Log("an analyst has narrowed the column")
	b.db.Exec(`ALTER TABLE orders ALTER day TYPE timestamp(0)`)
	b.applyAll(sale(4, `,"day":"2027-06-09T10:00:00.25"`))
	require.Equal(t, "2027-06-09 10:00:00.25", b.db.String(`SELECT day::text FROM orders WHERE id = 4`))
}

func TestTheKeyFollowsTheSource(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres)
	b.applyAll(sale(1, "", ""))
	b.shape.Key, b.shape.Orders = "number", []cdc.ColumnInfo{{Name: "number", Type: "text"}}
	changes := sale(1, "")
	changes.Orders[0].ID, changes.Orders[0].Row, changes.Withdrawn = "R/1", `{"number":"R/1"}`, []string{"1"}
	b.applyAll(changes)
	require.Equal(t, []string{"2", "R/1"}, b.db.Strings(`SELECT number FROM orders JOIN order_persons ON order_id = number ORDER BY 1`))
}

func TestADependentPostponesOnlyTheRowsThatNeedTheNewType(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, create, drop string }{
		{"view report", `CREATE VIEW report AS SELECT seats FROM orders`, `DROP VIEW report`},
		{"materialized view report", `CREATE MATERIALIZED VIEW report AS SELECT seats FROM orders`, `DROP MATERIALIZED VIEW report`},
		{"column twice of table orders", `ALTER TABLE orders ADD twice numeric GENERATED ALWAYS AS (2 * seats) STORED`, `ALTER TABLE orders DROP twice`},
		{"index bits", `CREATE INDEX bits ON orders ((seats & 1))`, ""},
	} {
		b := newBench(t, config.Postgres, "seats", "integer")
		b.applyAll(sale(1, `,"seats":1`))
		b.db.Exec(c.create)
		b.setColumns("seats", "numeric", "note", "text")
		changes := sale(2, `,"seats":"2","note":"a"`, `,"seats":"2.5"`)
		var result analytics.Result
		for range 2 {
			result = b.apply(changes)
			require.Equal(t, map[string]error{"3": analytics.ErrPostponed}, result.Orders)
			require.ErrorContains(t, cdc.Refusal(result.Findings), "used by "+c.name+";")
		}
		require.Equal(t, []string{"1", "2a"}, b.db.Strings(`SELECT concat(seats, note) FROM orders ORDER BY id`))

		if c.drop == "" {
			b.db.Exec(`DROP INDEX bits`)
		} else {
			b.db.Exec(c.drop + ";" + regexp.MustCompile(`ALTER TABLE .*;`).FindString(result.Findings[0].Fix) + c.create)
		}
		require.Equal(t, analytics.Result{Orders: map[string]error{}, Customers: map[int64]error{}}, b.apply(changes))
		require.Equal(t, []string{"1", "2a", "2.5"}, b.db.Strings(`SELECT concat(seats, note) FROM orders ORDER BY id`))
	}
}

func TestALongReportPostponesOnlyTheRowsThatNeedTheNewColumn(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres)
	b.applyAll(sale(1, ""))
	report, err := b.db.SQL.Begin()
	require.NoError(t, err)
	defer report.Rollback()
	var pid string
	require.NoError(t, report.QueryRow(`SELECT pg_backend_pid() FROM orders`).Scan(&pid))

	b.setColumns("note", "text")
	changes := sale(2, `,"note":null`, `,"note":"a"`)
	result := b.apply(changes)
	require.Equal(t, map[string]error{"3": analytics.ErrPostponed}, result.Orders)
	require.Len(t, result.Findings, 1)
	require.Contains(t, result.Findings[0].Problem, "session "+pid)

	// While the same report runs, the writer never again queues for the lock, which is what would delay other readers.
	stop, queued := make(chan struct{}), make(chan int)
	go func() {
		for total := 0; ; {
			var waiting int
			_ = b.db.SQL.QueryRow(`SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database()`).Scan(&waiting)
			total += waiting
			select {
			case <-stop:
				queued <- total
				return
			default:
			}
		}
	}()
	for range 3 {
		require.Equal(t, result, b.apply(changes))
	}
	close(stop)
	require.Zero(t, <-queued)

	b.db.Exec(regexp.MustCompile(`SELECT .*`).FindString(result.Findings[0].Fix))
	b.db.Exec(`BEGIN; LOCK orders; COMMIT`) // waits until the session has gone
	b.applyAll(changes)
	require.Equal(t, []string{"NULL", "NULL", "a"}, b.db.Strings(`SELECT note FROM orders ORDER BY id`))
}

func TestPagesCommitTogetherThoughALaterOneAltersATable(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres)
	b.applyAll(sale(1, ""))
	b.setColumns("note", "text")
	b.applyAll(analytics.Changes{Withdrawn: []string{"1"}, Next: func() (analytics.Changes, error) {
		require.Equal(t, []string{"1"}, b.db.Strings(`SELECT id FROM orders`))
		return sale(2, `,"note":"a"`), nil
	}})
	require.Equal(t, [][]string{{"2", "a"}}, b.db.Rows(`SELECT id, note FROM orders`))
}
