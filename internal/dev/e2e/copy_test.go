package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// copying is a `run` with one source, and a sink named warehouse that copies its tables into the schema shop.
type copying struct {
	*testkit.App
	t                 *testing.T
	source, warehouse *testkit.DB
}

// startCopying waits until the copy is filled. Its arguments are those of config.
func startCopying(t *testing.T, source *testkit.DB, tables, more string) copying {
	c := copying{t: t, source: source, warehouse: testkit.Postgres(t)}
	c.App = testkit.NewApp(t, c.config(tables, more))
	c.Start().Wait()
	return c
}

// config has the source's tables, and ends with more. That may begin with further sinks, for which WAREHOUSE stands for the URL.
func (c copying) config(tables, more string) string {
	return fmt.Sprintf("sources: {db: {url: %q, tables: [%s]}}\nsinks:\n  warehouse: {postgres: %q, schema: shop}\n%s",
		c.source.URL, tables, c.warehouse.URL, strings.ReplaceAll(more, "WAREHOUSE", c.warehouse.URL))
}

// requireEqual compares a table with its copy, which has the extra columns too.
func (c copying) requireEqual(table string, extra ...string) {
	c.t.Helper()
	testkit.Copied{Source: c.source, Table: config.Table{Name: table}, Copy: c.warehouse, Schema: "shop", Extra: extra}.RequireEqual(c.t)
}

func TestCopyFollowsSchemaChangesAroundWhatUsersAdded(t *testing.T) {
	t.Parallel()
	c := startCopying(t, testkit.Postgres(t, `
		CREATE TABLE products (id int PRIMARY KEY, name text, price int, colour text, size text, stock int);
		INSERT INTO products SELECT n, 'p' || n, n, 'red', repeat('X', n), n FROM generate_series(1, 5) n;
		CREATE TABLE codes (code text PRIMARY KEY, label text);
		INSERT INTO codes VALUES ('a', 'one'), ('bb', 'two')`), "products, codes", "")
	analyst := "analyst_" + c.warehouse.Name
	c.warehouse.Exec(`
		ALTER TABLE shop.products ADD rating int DEFAULT 3; UPDATE shop.products SET rating = 5 WHERE id = 1;
		COMMENT ON TABLE shop.products IS 'What we sell';
		CREATE TRIGGER quiet BEFORE UPDATE ON shop.products FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
		CREATE INDEX by_size ON shop.products (size);
		CREATE VIEW offers AS SELECT name, price, colour FROM shop.products;
		CREATE ROLE ` + analyst + `; GRANT SELECT ON shop.products TO ` + analyst)

	c.source.Exec(`UPDATE products SET id = 10 WHERE id = 1`)
	c.Wait()
	c.source.Exec(`
		UPDATE products SET id = id;
		ALTER TABLE products RENAME name TO title;
		ALTER TABLE products ALTER price TYPE bigint, ALTER size TYPE int USING length(size), DROP colour, DROP stock, ADD weight real DEFAULT 0.1;
		UPDATE products SET price = 5000000000 WHERE id = 2;
		ALTER TABLE codes DROP CONSTRAINT codes_pkey, ADD id serial PRIMARY KEY`)
	c.Wait()
	c.requireEqual("products", "rating", "colour")
	c.requireEqual("codes")
	assert.Equal(t, [][]string{{"p2", "5000000000", "NULL"}}, c.warehouse.Rows(`SELECT * FROM offers WHERE price > 5`))
	assert.Equal(t, [][]string{{"5", "bigint", "shop.by_size", "true", "true"}}, c.warehouse.Rows(`
		SELECT rating, pg_typeof(size), to_regclass('shop.by_size'), has_table_privilege($1, 'shop.products', 'SELECT'),
		       obj_description('shop.products'::regclass) LIKE '%What we sell'
		FROM shop.products WHERE id = 10`, analyst))
	assert.Equal(t, "PRIMARY KEY (id)", c.warehouse.String(`SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'shop.codes'::regclass AND contype = 'p'`))

	// A long report delays the copy, and nobody else.
	report, err := c.warehouse.SQL.Begin()
	require.NoError(t, err)
	_, err = report.Exec(`SELECT FROM shop.codes`)
	require.NoError(t, err)
	c.source.Exec(`ALTER TABLE codes ADD note text; UPDATE codes SET note = 'n'`)
	c.AwaitLog("must be altered to follow its source, but is locked by session")
	c.warehouse.Exec(`BEGIN; SET LOCAL lock_timeout = '3s'; SELECT FROM shop.codes; COMMIT`)
	require.NoError(t, report.Rollback())

	// PostgreSQL does not retype a column under a view. The copy waits, and the advised repair loses nothing.
	c.source.Exec(`ALTER TABLE products ALTER price TYPE numeric; UPDATE products SET price = 1.5 WHERE id = 3`)
	const repair = `ALTER TABLE "shop"."products" ALTER "price" TYPE numeric USING "price"::text::numeric;`
	testkit.Eventually(t, "status advises the repair", func() bool { return strings.Contains(c.Try("status").Stdout, repair) })
	c.warehouse.Exec(`DROP VIEW offers;` + repair + `CREATE VIEW offers AS SELECT title, price FROM shop.products`)
	c.source.Exec(`DROP TABLE codes; CREATE TABLE codes (label int PRIMARY KEY, at date); INSERT INTO codes VALUES (7, '2024-02-29')`)
	c.Wait()
	require.Equal(t, "[]", strings.TrimSpace(c.Run("dead-letters", "list", "--json")))
	c.requireEqual("products", "rating")
	c.requireEqual("codes")
}

var cascadePlaceholder = regexp.MustCompile(`\b[BN]\b`)

func TestCopyRepeatsMySQLsCascades(t *testing.T) {
	t.Parallel()
	tables := []string{"brands", "ranges", "products", "notes", "staff"}
	c := startCopying(t, testkit.MySQL(t, `
		CREATE TABLE brands (code varchar(9) PRIMARY KEY, founded date);
		CREATE TABLE ranges (brand varchar(9), n int, PRIMARY KEY (brand, n),
			FOREIGN KEY (brand) REFERENCES brands (code) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE products (id int PRIMARY KEY, brand varchar(9), line int,
			FOREIGN KEY (brand, line) REFERENCES ranges (brand, n) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE notes (id int PRIMARY KEY, product int, FOREIGN KEY (product) REFERENCES products (id) ON DELETE SET NULL ON UPDATE SET NULL);
		CREATE TABLE staff (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES staff (id) ON DELETE CASCADE)`),
		strings.Join(tables, ", "), `  few: {postgres: "WAREHOUSE", schema: few, tables: [notes, ranges]}`)
	conn, err := c.source.SQL.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()

	// Many of these fail, as when a parent is missing. B stands for a brand in either case, and N for a number.
	statements := []string{
		"INSERT INTO brands (code) VALUES ('B')", "INSERT INTO ranges VALUES ('B', N % 3)", "INSERT INTO ranges VALUES ('B', N % 3)",
		"INSERT INTO products SELECT N, brand, n FROM ranges WHERE brand = 'B' LIMIT 1", "INSERT INTO products VALUES (N, 'B', N % 3)",
		"REPLACE INTO notes VALUES (N, N)", "REPLACE INTO notes VALUES (N, N)", "INSERT INTO staff VALUES (N, NULL)",
		"INSERT INTO staff SELECT N, max(id) FROM staff", "INSERT INTO staff SELECT N, max(id) FROM staff",
	}
	rare := []string{
		"DELETE FROM brands WHERE code = 'B'", "UPDATE brands SET code = 'B' WHERE code = 'B'", "UPDATE ranges SET n = N % 3 WHERE brand = 'B' LIMIT 1",
		"UPDATE products SET id = N WHERE id = N", "DELETE FROM staff WHERE id IN (N, N)", "REPLACE INTO brands (code) VALUES ('B')",
		"SET foreign_key_checks = 0; DELETE FROM products WHERE id = N; SET foreign_key_checks = 1",
	}
	random := rand.New(rand.NewPCG(1, 0))
	for round := range 3 {
		for range 300 {
			from := statements
			if random.IntN(4) == 0 {
				from = rare
			}
			_, _ = conn.ExecContext(t.Context(), cascadePlaceholder.ReplaceAllStringFunc(from[random.IntN(len(from))], func(placeholder string) string {
				if placeholder == "N" {
					return fmt.Sprint(random.IntN(20))
				}
				return string("abcdABCD"[random.IntN(8)])
			}))
		}
		switch round {
		case 0: // the next round comes as one batch, during a snapshot
			c.Run("snapshot", "db", "--no-wait")
			c.Kill()
			continue
		case 1:
			c.Start()
		}
		c.Wait()
		for _, table := range tables {
			c.requireEqual(table)
		}
		for _, table := range []string{"notes", "ranges"} {
			testkit.Copied{Source: c.source, Table: config.Table{Name: table}, Copy: c.warehouse, Schema: "few"}.RequireEqual(t)
		}
	}
	require.NotZero(t, c.source.Int("SELECT count(*) FROM products"))

	// While a parent is not captured, the copy does not pass for right. Afterwards it makes up for what it missed.
	reconfigure := func(tables []string) {
		c.Stop()
		c.Configure(c.config(strings.Join(tables, ", "), ""))
		c.Start()
	}
	reconfigure(tables[1:])
	const fix = ".brands to sources.db.tables"
	c.AwaitLog(fix)
	assert.Contains(t, c.Try("check").Stdout, fix)
	assert.NotZero(t, c.Try("wait", "--timeout", "1s").Code)
	c.source.Exec(`DELETE FROM brands`)
	reconfigure(tables)
	c.Wait()
	for _, table := range tables {
		c.requireEqual(table)
	}

	// A date keeps its type until one comes that no calendar has.
	const typeOfDate = `SELECT pg_typeof(founded) FROM shop.brands LIMIT 1`
	c.source.Exec(`SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO brands VALUES ('zero', '0000-00-00'), ('leap', '2024-02-29')`)
	c.Wait()
	require.Equal(t, "date", c.warehouse.String(typeOfDate))
	c.source.Exec(`SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO brands VALUES ('odd', '2023-02-31')`)
	c.Wait()
	require.Equal(t, []string{"0000-00-00", "2023-02-31", "2024-02-29"}, c.warehouse.Strings(`SELECT founded FROM shop.brands WHERE founded IS NOT NULL ORDER BY 1`))
}

func TestCopyShowsOnlyWholeTransactions(t *testing.T) {
	t.Parallel()
	const accounts = 12000
	c := startCopying(t, testkit.Postgres(t, fmt.Sprintf(`
		CREATE TABLE accounts (id int PRIMARY KEY, balance int, filler text);
		INSERT INTO accounts SELECT n, 0, repeat('x', 200) FROM generate_series(1, %d) n`, accounts)), "accounts",
		fmt.Sprintf("nats: {url: %q, max_bytes: 4MiB, sync_interval: 10ms}", testkit.InProcessNATS(t)))
	ctx, stop := context.WithCancel(t.Context())
	var others sync.WaitGroup
	defer others.Wait()
	defer stop()
	repeat := func(do func()) {
		others.Go(func() {
			_ = clock.Every(ctx, 20*time.Millisecond, func() error { do(); return nil })
		})
	}
	repeat(func() {
		var count, sum int
		assert.NoError(t, c.warehouse.SQL.QueryRow(`SELECT count(*), sum(balance) FROM shop.accounts`).Scan(&count, &sum))
		if !assert.Equal(t, [2]int{accounts, 0}, [2]int{count, sum}) {
			stop()
		}
	})
	repeat(func() {
		_, err := c.source.SQL.Exec(`UPDATE accounts SET balance = balance + CASE id WHEN $1 THEN 1 ELSE -1 END WHERE id IN ($1, $2)`,
			1+rand.IntN(3), accounts-rand.IntN(3))
		assert.NoError(t, err)
	})

	// This transaction is larger than the stream, and the process freezes halfway through it. It wakes after a second one has taken over.
	c.source.Exec(fmt.Sprintf(`BEGIN; LOCK accounts; UPDATE accounts SET balance = balance + CASE WHEN id <= %d THEN 1 ELSE -1 END; COMMIT`, accounts/2))
	testkit.Eventually(t, "the transaction is held or done", func() bool {
		return c.warehouse.Int(`SELECT count(*) FROM shop.accounts WHERE id = 100 AND (balance = 1 OR to_regclass('shop.tailrace_warehouse_held') IS NOT NULL)`) == 1
	})
	c.Freeze()
	c.Copy().Start().Wait()
	c.Thaw()
	c.Run("snapshot", "db", "--resync")
	c.Wait()
	stop()
	others.Wait()
	c.Wait()
	c.requireEqual("accounts")
	require.Equal(t, []string{"accounts", "tailrace_owner", "tailrace_warehouse_state"}, c.warehouse.Strings(`SELECT tablename FROM pg_tables WHERE schemaname = 'shop' ORDER BY 1`))
}

func TestCopyNeverShowsATransactionThatAGapCutShort(t *testing.T) {
	t.Parallel()
	url := testkit.InProcessNATS(t)
	c := startCopying(t, testkit.Postgres(t, `CREATE TABLE accounts (id int PRIMARY KEY, filler text)`), "accounts",
		fmt.Sprintf("nats: {url: %q, max_bytes: 2MiB, sync_interval: 10ms}", url))
	c.warehouse.Exec(`CREATE TABLE shown (id int);
		CREATE FUNCTION show() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.shown VALUES (NEW.id); RETURN NULL; END $$;
		CREATE TRIGGER show AFTER INSERT ON shop.accounts FOR EACH ROW EXECUTE FUNCTION show()`)
	js := testkit.JetStream(t, url)
	_, err := js.CreateConsumer(t.Context(), "CDC_db", jetstream.ConsumerConfig{Durable: "idle"})
	require.NoError(t, err)

	c.source.Exec(`INSERT INTO accounts SELECT n, repeat('x', 1000) FROM generate_series(1, 3000) n`)
	c.AwaitLog("the stream is full")
	c.Stop()
	c.source.Exec(`DELETE FROM accounts; INSERT INTO accounts VALUES (0, '')`)
	dropSlots(t, c.source)
	require.NoError(t, js.DeleteConsumer(t.Context(), "CDC_db", "idle"))
	c.Start().AwaitLog("tailrace snapshot db")
	c.Run("snapshot", "db")
	c.Wait()
	c.requireEqual("accounts")
	require.Equal(t, []string{"0"}, c.warehouse.Strings(`SELECT DISTINCT id FROM shown ORDER BY 1 LIMIT 3`))
}
