package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// columnsOf returns a table's columns from `tailrace schema`, each as "name type", and their IDs by name.
func columnsOf(app *testkit.App, table string, flags ...string) (columns string, ids map[string]int64) {
	var listed []string
	ids = map[string]int64{}
	for _, column := range gjson.Get(app.Run(append([]string{"schema", "db", table, "--json"}, flags...)...), "0.columns").Array() {
		listed = append(listed, column.Get("name").Str+" "+column.Get("type").Str)
		ids[column.Get("name").Str] = column.Get("id").Int()
	}
	// These spellings differ between the servers.
	return strings.NewReplacer("integer", "int", "int(11)", "int", "numeric", "decimal", "character varying", "varchar").Replace(strings.Join(listed, ", ")), ids
}

func TestEachEventOfABacklogHasItsOwnColumnTypes(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		db := newLedger(t, engine)
		db.Exec(`CREATE TABLE t (id int PRIMARY KEY, a decimal(5,2), pin int); CREATE TABLE doomed (id int PRIMARY KEY, a int); CREATE TABLE idle (id int PRIMARY KEY, a int)`)
		app := testkit.NewApp(t, fmt.Sprintf("sources: {db: {url: %q, tables: [{name: t, exclude: [pin]}, doomed, idle]}}", db.URL)).Start()
		app.Wait()
		require.Regexp(t, `\.t, primary key \(id\)\n  id  int.*\n  a   \w+\(5,2\)\n$`, app.Run("schema", "db"))
		_, first := columnsOf(app, "t")
		app.Kill()

		retype := map[devdb.Engine]string{devdb.Postgres: "ALTER a TYPE", devdb.MySQL: "MODIFY a"}[engine]
		steps := []struct{ table, alter, columns string }{
			{"t", "ADD note varchar(7)", "id int, a decimal(5,2), note varchar(7)"},
			{"doomed", retype + " varchar(3)", "id int, a varchar(3)"},
			{"t", retype + " decimal(9,3)", "id int, a decimal(9,3), note varchar(7)"},
			{"doomed", "DROP a, ADD b date", "id int, b date"},
			{"t", "RENAME COLUMN a TO b", "id int, b decimal(9,3), note varchar(7)"},
			{"t", "RENAME COLUMN b TO c", "id int, c decimal(9,3), note varchar(7)"},
		}
		for i, step := range steps {
			db.Exec(fmt.Sprintf("ALTER TABLE %s %s; INSERT INTO %[1]s (id) VALUES (%[3]d)", step.table, step.alter, i))
		}
		db.Exec("DROP TABLE doomed; ALTER TABLE idle DROP a; ALTER TABLE idle ADD a date")
		app.Start()
		testkit.Eventually(t, "capture has caught up, but for the dropped table", func() bool {
			return strings.Contains(app.Try("wait", "--timeout", "2s").Stderr, "doomed does not exist") && len(app.Tail("db")) >= len(steps)
		})

		for i, event := range app.Tail("db", "--seq")[:len(steps)] {
			columns, ids := columnsOf(app, steps[i].table, "--at-seq", event.Get("seq").Raw)
			require.Equal(t, steps[i].columns, columns)
			if steps[i].table == "t" {
				require.Equal(t, first["a"], ids["a"]+ids["b"]+ids["c"], "a renamed column keeps its ID")
			}
		}
		columns, ids := columnsOf(app, "idle")
		require.Equal(t, "id int, a date", columns)
		require.Greater(t, ids["a"], int64(2), "a column that was dropped and added again has a new ID")
		require.Contains(t, app.Try("schema", "db", "tt").Stderr, `describes no table "tt"`)
	})
}

func TestDescriptionsOutliveDiscardedHistory(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, `CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price AS numeric(9,2);
		CREATE TABLE t (id int PRIMARY KEY, moods mood[], price price); INSERT INTO t VALUES (1)`)
	app := testkit.NewApp(t, fmt.Sprintf("{nats: {history: 1s, sync_interval: 100ms}, sources: {db: {url: %q, tables: [t]}}}", db.URL)).Start()
	app.Wait()
	app.Kill()
	app.Start()
	testkit.Eventually(t, "the row is discarded", func() bool {
		result := app.Try("tail", "db", "--no-follow")
		return result.Code == 0 && result.Stdout == ""
	})
	require.JSONEq(t, `[{"schema":"public","name":"t","engine":"postgres","key":["id"],"key_kind":"primary","columns":[{"name":"id","type":"integer","id":1},
		{"name":"moods","type":"public.mood[]","value_type":"text[]","id":2},{"name":"price","type":"public.price","value_type":"numeric","id":3}]}]`,
		app.Run("schema", "db", "--json"))
}
