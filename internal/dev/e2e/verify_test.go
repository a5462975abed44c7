package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// verifyAs runs `verify`, requires an exit code, and returns a line for each difference, such as
// `shop.t different {"id":"7"} ["price"]`.
func verifyAs(t *testing.T, app *testkit.App, code int, args ...string) (lines []string) {
	t.Helper()
	result := app.Try(append([]string{"verify", "--json"}, args...)...)
	require.Equal(t, code, result.Code, "%s%s", result.Stdout, result.Stderr)
	for _, table := range gjson.Get(result.Stdout, "tables|@ugly").Array() {
		if problem := table.Get("problem"); problem.Exists() {
			lines = append(lines, table.Get("table").Str+" "+problem.Str)
		}
		for _, d := range table.Get("keys").Array() {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(table.Get("table").Str, " ", d.Get("kind").Str, " ", d.Get("key").Raw, " ", d.Get("columns").Raw)))
		}
	}
	return lines
}

// keepWriting runs the statements in random order until the test ends or stop is called. $N stands for a number below 4, and $R for a large one.
func keepWriting(t *testing.T, db *testkit.DB, statements ...string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for random := rand.New(rand.NewPCG(1, 2)); ctx.Err() == nil; time.Sleep(time.Millisecond) {
			numbers := strings.NewReplacer("$N", fmt.Sprint(random.IntN(4)), "$R", fmt.Sprint(1000+random.IntN(1000)))
			_, _ = db.SQL.Exec(numbers.Replace(statements[random.IntN(len(statements))])) // a duplicate key changes nothing
		}
	})
	stop = func() { cancel(); writer.Wait() }
	t.Cleanup(stop)
	return stop
}

func snapshotRows(app *testkit.App, table string) int {
	return len(slices.DeleteFunc(app.Tail("db", "--table", table), func(e gjson.Result) bool { return e.Get("op").Str != "r" }))
}

func TestVerifyFindsAndMendsDamageUnderWrites(t *testing.T) {
	t.Parallel()
	const numbers = `WITH RECURSIVE digits (d) AS (SELECT 0 UNION ALL SELECT d + 1 FROM digits WHERE d < 49)
		SELECT n, concat('p', n), n, 'x' FROM (SELECT 50 * a.d + b.d AS n FROM digits a, digits b) numbers;`
	const common = `
		CREATE TABLE products (id int PRIMARY KEY, name text, price int, secret text);
		INSERT INTO products ` + numbers + `
		CREATE TABLE parts (product int, n int, PRIMARY KEY (n, product), FOREIGN KEY (product) REFERENCES products (id) ON DELETE CASCADE ON UPDATE CASCADE);
		INSERT INTO parts VALUES (1, 1), (2, 1), (100, 1), (100, 2);
		INSERT INTO words VALUES ('a', 1), ('B', 2), ('ż', 3), ('_', 4), ('hot', 0);
		INSERT INTO bag VALUES (1, 1, 0), (50, NULL, 0), (50, NULL, 0), (50, NULL, 0), (60, 1, 0);`
	for name, open := range map[string]func(*testing.T) *testkit.DB{
		"postgres": func(t *testing.T) *testkit.DB {
			return testkit.Postgres(t, `CREATE TABLE words (word text COLLATE "und-x-icu" PRIMARY KEY, n int);
				CREATE TABLE bag (a int, b int, secret int); ALTER TABLE bag REPLICA IDENTITY FULL;
				CREATE TABLE tokens (id uuid, part bytea, PRIMARY KEY (id, part));
				INSERT INTO tokens VALUES ('00000000-0000-0000-0000-000000000001', '\x00ff'), ('ffffffff-0000-0000-0000-000000000001', '\x61');`+common)
		},
		"mysql": func(t *testing.T) *testkit.DB {
			return testkit.MySQL(t, `CREATE TABLE words (word varchar(9) PRIMARY KEY, n int); CREATE TABLE bag (a int, b int, secret int);
				CREATE TABLE tokens (id char(36), part varbinary(9), PRIMARY KEY (id, part));
				INSERT INTO tokens VALUES ('00000000-0000-0000-0000-000000000001', x'00ff'), ('ffffffff-0000-0000-0000-000000000001', x'61');`+common)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCopying(t, open(t), `"*", {name: products, exclude: [secret]}`, "")
			c.warehouse.Exec(`ALTER TABLE shop.products ADD rating int DEFAULT 3; UPDATE shop.products SET rating = 5 WHERE id = 101`)
			stopBag := churnBag(t, c.source, 1)
			stop := keepWriting(t, c.source,
				`UPDATE products SET price = 1 - price WHERE id = 0`, `UPDATE words SET n = 1 - n WHERE word = 'hot'`,
				`UPDATE products SET name = 'n$N' WHERE id = $R`, `DELETE FROM products WHERE id = $R`,
				`INSERT INTO words VALUES ('w$N', 0)`, `DELETE FROM words WHERE word = 'w$N'`,
				`UPDATE products SET id = -id WHERE id IN (1, -1)`,
				`DELETE FROM products WHERE id = 2`, `INSERT INTO products (id) VALUES (2)`, `INSERT INTO parts VALUES (2, $N)`)
			for range 3 {
				require.Empty(t, verifyAs(t, c.App, 0, "warehouse"))
			}

			c.warehouse.Exec(`
				DELETE FROM shop.products WHERE id = 102; UPDATE shop.products SET name = 'P101' WHERE id = 101;
				INSERT INTO shop.products (id) VALUES (9000000000);
				UPDATE shop.words SET word = 'b' WHERE word = 'B'; UPDATE shop.words SET n = NULL WHERE word = 'ż';
				DELETE FROM shop.parts WHERE (product, n) = (100, 2); DELETE FROM shop.tokens WHERE part = '\x00ff';
				DELETE FROM shop.bag WHERE ctid = (SELECT ctid FROM shop.bag WHERE a = 50 LIMIT 1); INSERT INTO shop.bag VALUES (60, 1, 0)`)
			want := []string{
				`shop.products missing {"id":"102"}`, `shop.products different {"id":"101"} ["name"]`, `shop.products stray {"id":"9000000000"}`,
				`shop.words missing {"word":"B"}`, `shop.words stray {"word":"b"}`, `shop.words different {"word":"ż"} ["n"]`,
				`shop.parts missing {"n":"2","product":"100"}`, `shop.tokens missing {"id":"00000000-0000-0000-0000-000000000001","part":"\\x00ff"}`,
				`shop.bag missing {"a":"50","secret":"0"}`, `shop.bag stray {"a":"60","b":"1","secret":"0"}`,
			}
			require.ElementsMatch(t, want, verifyAs(t, c.App, 2, "warehouse"))
			assert.NotContains(t, c.Run("audit"), "verify")
			stopBag() // MySQL's snapshot of a table without a key needs a pause
			require.ElementsMatch(t, want, verifyAs(t, c.App, 0, "warehouse", "--repair"))
			require.Empty(t, verifyAs(t, c.App, 0, "warehouse"))

			stop()
			c.Wait()
			for _, table := range []string{"words", "parts", "tokens", "bag"} {
				c.requireEqual(table)
			}
			const products = `SELECT id, name, price FROM %sproducts ORDER BY id`
			assert.Equal(t, c.source.Rows(fmt.Sprintf(products, "")), c.warehouse.Rows(fmt.Sprintf(products, "shop.")))
			assert.Equal(t, 5, c.warehouse.Int(`SELECT rating FROM shop.products WHERE id = 101`))
			assert.Equal(t, 5, snapshotRows(c.App, "words"), "a few rows are mended without a snapshot")
			assert.Contains(t, c.Run("audit"), "verify warehouse --repair")
		})
	}
}

func TestVerifyTellsEveryTypeApart(t *testing.T) {
	t.Parallel()
	nearMisses := [][2]string{
		{"txt", `'Ab  '`}, {"txt", `'ab '`}, {"empty_text", "NULL"}, {"absent", `''`}, {"doc", "NULL"}, {"amount", "1.5"}, {"ratio", "0.10000000000000002"},
		{"at", `at + interval '1 microsecond'`},
	}
	for engine, types := range map[devdb.Engine][]typeCase{devdb.Postgres: postgresTypes, devdb.MySQL: mysqlTypes} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			source, document, instant := testkit.MySQL, "json", "datetime(6)"
			if engine == devdb.Postgres {
				source, document, instant = testkit.Postgres, "jsonb", "timestamptz"
			}
			db := source(t, fmt.Sprintf(`CREATE TABLE near (id int PRIMARY KEY, txt text, empty_text text, absent text, doc %s, amount decimal(9,2), ratio double precision, at %s)`, document, instant))
			h := typesHazard(serverTraits(t, db.Server), types, typePreambles[engine])
			h.db = db
			h.play(t, "")
			if engine == devdb.Postgres {
				db.Exec(`ALTER DATABASE ` + db.Name + ` SET timezone = 'Asia/Kolkata'; ALTER DATABASE ` + db.Name + ` SET extra_float_digits = -3`)
			}
			for id := range nearMisses {
				db.Exec(fmt.Sprintf(`INSERT INTO near VALUES (%d, 'Ab ', '', NULL, 'null', 1.50, 0.1, '2027-01-02 03:04:05')`, id))
			}
			c := startCopying(t, db, "t, near", "")
			h.play(t, "running")
			h.play(t, "stopped")
			c.warehouse.Exec(`ALTER DATABASE ` + c.warehouse.Name + ` SET timezone = 'America/St_Johns'; ALTER DATABASE ` + c.warehouse.Name + ` SET datestyle = 'SQL, DMY'`)
			require.Empty(t, verifyAs(t, c.App, 0, "warehouse"))

			var want, filled []string
			for id, miss := range nearMisses {
				column := miss[0]
				c.warehouse.Exec(fmt.Sprintf(`UPDATE shop.near SET %s = %s WHERE id = %d`, column, miss[1], id))
				want = append(want, fmt.Sprintf(`shop.near different {"id":"%d"} [%q]`, id, column))
			}
			for _, column := range c.warehouse.Strings(`SELECT attname FROM pg_attribute WHERE attrelid = 'shop.t'::regclass AND attnum > 0 AND attname ~ '^c\d' ORDER BY attnum`) {
				if c.warehouse.Int(`SELECT count(`+column+`) FROM shop.t WHERE id = 1`) > 0 {
					filled = append(filled, column)
				}
			}
			c.warehouse.Exec(`UPDATE shop.t SET id = -1 WHERE id = 1; UPDATE shop.t SET id = 1 WHERE id = 5; UPDATE shop.t SET id = 5 WHERE id = -1`)
			for _, id := range []int{1, 5} {
				want = append(want, fmt.Sprintf(`shop.t different {"id":"%d"} ["%s"]`, id, strings.Join(filled, `","`)))
			}
			require.Equal(t, want, verifyAs(t, c.App, 0, "warehouse", "--repair"))
			c.requireEqual("t")
			c.requireEqual("near")
		})
	}
}

func TestVerifySaysWhatItCannotTell(t *testing.T) {
	t.Parallel()
	c := startCopying(t, testkit.Postgres(t, `
		CREATE TABLE products (id int PRIMARY KEY, price int, manual text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF products FOR VALUES FROM (MINVALUE) TO (1000); CREATE TABLE high PARTITION OF products DEFAULT;
		ALTER TABLE products ALTER manual SET STORAGE EXTERNAL;
		INSERT INTO products SELECT n, n, CASE n WHEN 1 THEN repeat('long', 5000) END FROM generate_series(1, 50100) n;
		CREATE TABLE notes (id int PRIMARY KEY)`),
		"products, notes", fmt.Sprintf("  crm: {webhook: %q, secret: whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0, tables: [notes]}", testkit.NewReceiver(t).URL))
	assert.Contains(t, c.Run("verify", "warehouse"), "warehouse agrees with its source: 50,100 rows in 2 tables.")
	for name, message := range map[string]string{"crm": "nothing to compare", "wharehouse": "the config has warehouse", "analytics": "there is no"} {
		result := c.Try("verify", name)
		assert.Equal(t, 1, result.Code)
		assert.Contains(t, result.Stderr, message)
	}

	// Row 1 is always being written, but its events leave out the damaged column.
	stop := keepWriting(t, c.source, `UPDATE products SET price = price + 1 WHERE id = 1`)
	c.warehouse.Exec(`UPDATE shop.products SET manual = 'short' WHERE id = 1; DELETE FROM shop.products WHERE id BETWEEN 49900 AND 50050`)
	result := c.Try("verify", "warehouse")
	assert.Equal(t, 2, result.Code)
	assert.Regexp(t, `(?s)50,100 rows, 151 missing, 0 stray, 1 different\n +different +id=1 +in manual\n +missing +id=49900\n.*and 51 more`, result.Stdout)
	verifyAs(t, c.App, 0, "warehouse", "--repair")
	stop()

	c.Wait()
	c.Stop()
	assert.Contains(t, c.Run("verify", "warehouse"), "is not running")
	c.source.Exec(`UPDATE products SET price = 0 WHERE id = 7`)
	result = c.Try("verify", "warehouse", "--repair")
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "cannot tell whether warehouse is damaged or only behind")
	assert.Equal(t, 7, c.warehouse.Int(`SELECT price FROM shop.products WHERE id = 7`))
	c.warehouse.Exec(`ALTER TABLE shop.products DROP price`)
	assert.Equal(t, []string{`shop.products column "price" is missing`}, verifyAs(t, c.App, 1, "warehouse", "--timeout", "100ms"))

	c.warehouse.Exec(`DROP TABLE shop.products; CREATE TABLE shop.products (id int)`)
	c.Start()
	assert.Contains(t, strings.Join(verifyAs(t, c.App, 2, "warehouse", "--repair"), ""), "tailrace did not create it")
	assert.Zero(t, c.warehouse.Int(`SELECT count(*) FROM shop.products`))
}

func TestVerifyWaitsForACommitThatTheSourceDoesNotShowYet(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres, "--synchronous_standby_names=absent", "--synchronous_commit=local")
	c := startCopying(t, testkit.NewDB(t, server, `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'old')`), "t", "")
	var committing sync.WaitGroup
	committing.Go(func() { c.source.Exec(`SET LOCAL synchronous_commit = on; UPDATE t SET v = 'new'`) })
	testkit.EventuallyEqual(t, "new", func() string { return c.warehouse.String(`SELECT v FROM shop.t`) })

	result := c.Try("verify", "warehouse", "--repair")
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stdout, "synchronous standby")
	c.source.Exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	committing.Wait()
	require.Empty(t, verifyAs(t, c.App, 0, "warehouse"))
}
