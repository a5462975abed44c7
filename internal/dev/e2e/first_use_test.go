package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestVerifyDoesNotPassACopyThatLacksAMatchingTable(t *testing.T) {
	t.Parallel()
	c := startCopying(t, testkit.Postgres(t, `
		CREATE TABLE products (id int PRIMARY KEY);
		CREATE TABLE visits (page text); INSERT INTO visits VALUES ('/');
		CREATE TABLE scratch (n int)`),
		`"*"], except: [scratch`, "  catalogue: {postgres: WAREHOUSE, schema: catalogue, tables: [products]}")

	result := c.Try("verify", "warehouse")
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stdout, "shop.visits: not compared: it is not captured")
	assert.NotContains(t, result.Stdout, "scratch")
	c.Run("verify", "catalogue")

	c.source.Exec(`ALTER TABLE visits REPLICA IDENTITY FULL`)
	c.Wait()
	assert.Contains(t, c.Run("verify", "warehouse"), "1 row in 2 tables")
}

func TestDryRunOfAnImportNamesThePrivilegeThatItNeeds(t *testing.T) {
	t.Parallel()
	a := newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "")
	a.book(1, "Sprzedana", janKowalski)
	user := "importer_" + a.store.Name
	a.store.Exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'secret'; GRANT USAGE, CREATE ON SCHEMA public TO %[1]s`, user))
	limited, err := url.Parse(a.store.URL)
	require.NoError(t, err)
	limited.User = url.UserPassword(user, "secret")
	a.App = testkit.NewApp(t, strings.Replace(a.config("orders, order_persons", ""), a.store.URL, limited.String(), 1))
	dryRun := []string{"customer", "import", a.file("ids.csv", "person_id,customer_id\n11,500\n"), "--dry-run"}

	_, fix, found := strings.Cut(a.Try(dryRun...).Stderr, "Fix: ")
	require.True(t, found)
	a.store.Exec(fix)
	assert.Contains(t, a.Run(dryRun...), "100.00%")
}
