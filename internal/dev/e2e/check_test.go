package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestCheckWarnsOfAStatusOrRoleThatNoRowHas(t *testing.T) {
	t.Parallel()
	const tables = `
		CREATE TABLE orders (id int PRIMARY KEY, status text);
		CREATE TABLE order_persons (id int PRIMARY KEY, order_id int, role int, first_name text, last_name text, gender text, birth_date date)`
	for _, rainbow := range []*testkit.DB{testkit.Postgres(t, tables), testkit.MySQL(t, tables)} {
		a := newMappedAgency(t, rainbow, "orders, order_persons", "")
		require.NotContains(t, a.Run("check"), "no sampled row", "empty tables say nothing")

		rainbow.Exec(`INSERT INTO orders VALUES (1, 'new'), (2, 'SOLD'), (3, 'SOLD'), (4, NULL); INSERT INTO order_persons (id, role) VALUES (1, 7)`)
		report := a.Run("check")
		require.Contains(t, report, `set identity.sold_status to the source's word for it; the commonest are ["SOLD" "new"]`)
		require.Contains(t, report, `set identity.roles.orderer to the source's word for it; the commonest are ["7"]`)

		a.Configure(a.config("orders, order_persons", "sold_status: sold, roles: {orderer: [7]}"))
		require.NotContains(t, a.Run("check"), "no sampled row")
	}
}

func TestCheckGivesAFindingOnceForAllItsTables(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, `CREATE SCHEMA sales; CREATE TABLE sales.a (id int PRIMARY KEY); CREATE TABLE sales.b (id int PRIMARY KEY);
		CREATE ROLE check_newcomer LOGIN PASSWORD 'newcomer'`)
	_, address, _ := strings.Cut(db.URL, "@")
	app := testkit.NewApp(t, "sources: {db: {url: 'postgres://check_newcomer:newcomer@"+address+"', tables: [sales.a, {name: sales.b}]}}")
	report := app.Try("check").Stdout
	require.Equal(t, 2, strings.Count(report, "GRANT SELECT"), report)
	require.Equal(t, 1, strings.Count(report, "GRANT USAGE"), report)
}
