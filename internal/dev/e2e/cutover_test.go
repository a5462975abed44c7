package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func (a *agency) file(name, content string) string {
	path := filepath.Join(a.Dir, name)
	require.NoError(a.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (a *agency) expectRefusal(message string, args ...string) {
	a.t.Helper()
	before := everything(a.analytics)
	result := a.Try(args...)
	require.Equal(a.t, 1, result.Code)
	require.Contains(a.t, result.Stderr, message)
	require.Equal(a.t, before, everything(a.analytics))
}

func TestCuttingOver(t *testing.T) {
	t.Parallel()
	inMySQL := strings.NewReplacer("timestamptz", "datetime(6)", "REFERENCES orders ON DELETE CASCADE", "", "INDEX ON", "INDEX by_order ON")
	for engine, open := range map[string]func(*testing.T) *testkit.DB{
		"PostgreSQL": func(t *testing.T) *testkit.DB { return testkit.Postgres(t, schemas.Rainbow) },
		"MySQL":      func(t *testing.T) *testkit.DB { return testkit.MySQL(t, inMySQL.Replace(schemas.Rainbow)) },
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			a := newMappedAgency(t, open(t), "orders, order_persons", "sold_status: [Sprzedana, Zakończona]")
			a.book(1, "Sprzedana", janKowalski, annaNowak)
			a.book(2, "Zakończona", janekKowalski, mariaZielinska)
			a.book(3, "Sprzedana", annaNowak)
			a.book(4, "W trakcie", piotrWisniewski)
			ids := a.file("ids.csv", "Klienci;\r\nID osoby;ID klienta\r\n11;500\r\n21;600\r\n12;700\r\n22;700\r\n31;700\r\n41;800\r\n999;900\r\n")
			const summary = `[persons,not_in_source,comparison.compared,comparison.reached,comparison.joins,comparison.splits,live]`

			require.Equal(t, "[7,1,5,4,1,1]", gjson.Get(a.Run("customer", "import", ids, "--dry-run", "--json"), summary).Raw)
			a.expectRefusal("none of the file's persons", "customer", "import", a.file("swapped.csv", "person_id,customer_id\n500,11\n"))
			require.Empty(t, everything(a.store))
			require.Zero(t, a.store.Int(`SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'tailrace%'`))

			a.Run("review", "import", a.file("before.csv", "person_a,person_b,verdict\n11,21,same\n"))
			require.Contains(t, a.Run("customer", "import", ids, "--dry-run"), "Maria Zielińska, 1975-11-30  persons 22 (they lose this id)")
			a.Run("customer", "import", ids)
			a.Start().Wait()
			a.rainbow.Exec(`UPDATE orders SET status = 'Sprzedana' WHERE id = 4`)
			expectIDs := func(want ...string) {
				a.Wait()
				require.Equal(t, want, a.analytics.Strings(`SELECT least(customer_id, 901) FROM order_persons ORDER BY id`))
			}
			expectIDs("500", "700", "500", "901", "700", "800")
			require.Equal(t, [][]string{{"600", "500"}}, a.analytics.Rows(`SELECT retired_id, customer_id FROM customer_aliases WHERE retired_id <= 900`))
			require.Equal(t, "[7,1,6,5,1,1,true]", gjson.Get(a.Run("customer", "import", ids, "--dry-run", "--json"), summary).Raw)

			require.Contains(t, a.Run("customer", "import", ids), "imported before")
			a.expectRefusal("already given out customer ids", "customer", "import", a.file("late.csv", "person_id,customer_id\n11,5\n"))
			a.expectRefusal("line 2 says", "review", "import", a.file("wrong.csv", "person_a,person_b,verdict\n11,21,different\n"))
			a.Run("review", "import", a.file("after.csv", "person_a,person_b,verdict\n12,22,same\n"))
			expectIDs("500", "700", "500", "700", "700", "800")
			require.Contains(t, a.Run("audit"), "customer import")
		})
	}
}

// This follows "Importing too late" in docs/cutover.md.
func TestStartingAgainToImportOldIDs(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	ids := a.file("ids.csv", "person_id,customer_id\n11,500\n")
	a.expectRefusal("Importing too late", "customer", "import", ids)

	a.Stop()
	a.Run("teardown", "rainbow", "--yes")
	a.store, a.analytics = testkit.Postgres(t), testkit.Postgres(t)
	a.Configure(a.config("orders, order_persons", ""))
	a.Run("customer", "import", ids)
	a.Start().Wait()
	require.Equal(t, []string{"500"}, a.analytics.Strings(`SELECT customer_id FROM orders`))
}

func TestImportsWithPersonsAsColumns(t *testing.T) {
	t.Parallel()
	rainbow := testkit.Postgres(t, `
		CREATE TABLE orders (id text PRIMARY KEY, status text, "Imię" text, "Nazwisko" text, "Płeć" text, "Data urodzenia" date, "E-mail" text, "Tel." text);
		INSERT INTO orders VALUES ('R/1', 'Sprzedana', `+annaNowak+`)`)
	a := newMappedAgency(t, rainbow, "orders", `person_columns: [{role: orderer, `+polishNames+`}]`)
	ids := a.file("ids.csv", "person_id,customer_id\nR/1:orderer,40\nR/2:orderer,30\n")
	require.Equal(t, int64(1), gjson.Get(a.Run("customer", "import", ids, "--dry-run", "--json"), "comparison.reached").Int())
	a.Run("customer", "import", ids)
	a.Run("review", "import", a.file("verdicts.csv", "person_a,person_b,verdict\nR/1:orderer,R/2:orderer,same\n"))
	a.Start().Wait()
	rainbow.Exec(`INSERT INTO orders VALUES ('R/2', 'Sprzedana', ` + mariaZielinska + `)`)
	a.Wait()
	require.Equal(t, []string{"30", "30"}, a.analytics.Strings(`SELECT customer_id FROM orders`))
	require.Equal(t, [][]string{{"40", "30"}}, a.analytics.Rows(`SELECT retired_id, customer_id FROM customer_aliases`))
}
