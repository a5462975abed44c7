package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestCopyMakesDeadLettersOfRefusedRows(t *testing.T) {
	t.Parallel()
	c := startCopying(t, testkit.Postgres(t, `CREATE TABLE people (id int PRIMARY KEY, name text); INSERT INTO people VALUES (1, 'Ala')`), "people", "")
	c.warehouse.Exec(`ALTER TABLE shop.people ADD CONSTRAINT short CHECK (length(name) < 9); INSERT INTO shop.people VALUES (7, 'stray'), (999, 'stray')`)
	c.source.Exec(`
		INSERT INTO people SELECT n, CASE WHEN n IN (50, 60) THEN 'Brzęczyszczykiewicz' ELSE 'Ola' END FROM generate_series(2, 300) n;
		UPDATE people SET name = 'Ewa' WHERE id = 50`)
	c.Try("wait")
	require.Equal(t, [][]string{{"300", "Ewa", "0"}}, c.warehouse.Rows(`
		SELECT count(*), max(name) FILTER (WHERE id = 50), count(*) FILTER (WHERE id = 60) FROM shop.people`))
	require.Contains(t, c.Run("dead-letters", "list"), "people, short")

	// A snapshot's row is refused too, and the others are still written.
	c.Run("replay", "warehouse", "--from-seq", "1")
	c.Try("wait")
	require.Equal(t, 299, c.warehouse.Int(`SELECT count(*) FROM shop.people`))

	c.warehouse.Exec(`ALTER TABLE shop.people DROP CONSTRAINT short`)
	c.Run("dead-letters", "retry", "--all")
	c.Wait()
	c.requireEqual("people")
	require.NotContains(t, c.Log(), "Brzęczyszczykiewicz")

	c.warehouse.Exec(`UPDATE shop.people SET name = 'wrong' WHERE id = 1`)
	c.Run("replay", "warehouse", "--all")
	c.Wait()
	c.requireEqual("people")
}

func TestCopyIsRefilledAfterMistakesAndRestores(t *testing.T) {
	t.Parallel()
	tables := []string{"dropped", "truncated", "emptied", "narrowed", "replaced"}
	source := testkit.Postgres(t)
	for _, table := range tables {
		source.Exec(fmt.Sprintf(`CREATE TABLE %s (id int PRIMARY KEY, v int); INSERT INTO %[1]s VALUES (1, 1), (2, 2)`, table))
	}
	c := startCopying(t, source, strings.Join(tables, ", "), "")
	requireAllEqual := func() {
		t.Helper()
		c.Wait()
		for _, table := range tables {
			c.requireEqual(table)
		}
	}

	c.warehouse.Exec(`DROP TABLE shop.dropped; TRUNCATE shop.truncated; DELETE FROM shop.emptied; ALTER TABLE shop.narrowed DROP v;
		DROP TABLE shop.replaced; CREATE TABLE shop.replaced (id bigint PRIMARY KEY, v bigint)`)
	source.Exec(`INSERT INTO replaced VALUES (3, 3); INSERT INTO truncated VALUES (3, 3)`)
	c.AwaitLog("shop.replaced exists in sinks.warehouse.postgres, and tailrace did not create it")
	assert.NotZero(t, c.Try("wait", "--timeout", "1s").Code)
	assert.Contains(t, c.Try("check").Stdout, "rename or drop that table")
	require.Zero(t, c.warehouse.Int(`SELECT count(*) FROM shop.replaced`))
	c.warehouse.Exec(`ALTER TABLE shop.replaced RENAME TO mine`)
	requireAllEqual()

	// A restore takes the cursor back together with the rows.
	c.warehouse.Exec(`CREATE TABLE old_state AS TABLE shop.tailrace_warehouse_state`)
	source.Exec(`UPDATE dropped SET v = v + 10`)
	c.Wait()
	c.warehouse.Exec(`UPDATE shop.dropped SET v = v - 10;
		UPDATE shop.tailrace_warehouse_state s SET value = o.value FROM old_state o WHERE o.entry = s.entry`)
	requireAllEqual()

	// The stream does not have what follows this cursor.
	c.warehouse.Exec(`UPDATE shop.dropped SET v = 0; INSERT INTO shop.dropped VALUES (9, 9);
		UPDATE shop.tailrace_warehouse_state SET value = '{"seq":1000000,"stored":9000000000000000000}' WHERE entry = 'cursor'`)
	requireAllEqual()

	// A table that comes back into the sink's list has missed changes.
	whole := c.config(strings.Join(tables, ", "), "")
	for _, config := range []string{strings.Replace(whole, "schema: shop", "schema: shop, tables: [dropped]", 1), whole} {
		source.Exec(`UPDATE emptied SET v = v + 1`)
		c.Wait()
		c.Stop()
		c.Configure(config)
		c.Start()
	}
	requireAllEqual()

	c.warehouse.Exec(`DROP SCHEMA shop CASCADE`)
	requireAllEqual()
}

func TestCopyRefusesWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	source := testkit.Postgres(t, `CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1);
		CREATE SCHEMA old; CREATE TABLE old.items (id int PRIMARY KEY)`)
	warehouse := testkit.Postgres(t, `CREATE TABLE items (mine text)`)
	user := "copier_" + warehouse.Name
	warehouse.Exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'secret'`, user))
	limited, err := url.Parse(warehouse.URL)
	require.NoError(t, err)
	limited.User = url.UserPassword(user, "secret")
	sources := fmt.Sprintf("sources: {db: {url: %q, tables: [items, old.items]}}\n", source.URL)

	app := testkit.NewApp(t, sources+fmt.Sprintf(`sinks:
  taken: {postgres: %q}
  merged: {postgres: %[1]q, schema: merged}
  itself: {postgres: %q}
  limited: {postgres: %q, schema: shop, tables: [public.items]}`, warehouse.URL, source.URL, limited))
	grant := fmt.Sprintf(`CREATE SCHEMA "shop" AUTHORIZATION "%s";`, user)
	report := app.Try("check")
	require.NotZero(t, report.Code)
	for _, want := range []string{
		"public.items exists in sinks.taken.postgres, and tailrace did not create it",
		"would both be copied to merged.items", "sinks.itself.postgres is the source's own database", grant,
	} {
		assert.Contains(t, report.Stdout, want)
	}
	require.NotZero(t, app.Start().ExitCode())

	// The advised statement is all that a role needs. A second sink, added later, starts with all the rows, but not in the first one's table.
	warehouse.Exec(grant)
	sinks := fmt.Sprintf("sinks:\n  limited: {postgres: %q, schema: shop, tables: [public.items]}\n", limited)
	app.Configure(sources + sinks)
	app.Start().Wait()
	require.Equal(t, 1, warehouse.Int(`SELECT count(*) FROM shop.items`))
	app.Configure(sources + sinks + fmt.Sprintf("  second: {postgres: %q, schema: shop, tables: [public.items]}", warehouse.URL))
	assert.Contains(t, app.Try("check").Stdout, "tailrace writes other rows to shop.items")
	app.Configure(sources + sinks + fmt.Sprintf("  second: {postgres: %q, schema: second, tables: [public.items]}", warehouse.URL))
	app.Stop()
	app.Start().Wait()
	require.Equal(t, 1, warehouse.Int(`SELECT count(*) FROM second.items`))

	otherSource := testkit.Postgres(t, `CREATE TABLE items (id int PRIMARY KEY)`)
	other := testkit.NewApp(t, fmt.Sprintf("sources: {other: {url: %q, tables: [items]}}\n", otherSource.URL)+sinks)
	require.NotZero(t, other.Start().ExitCode())
	require.Contains(t, other.Log(), "sinks.limited.postgres belongs to another installation")
}
