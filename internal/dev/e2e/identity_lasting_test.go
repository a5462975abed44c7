package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const personValues = "order_id, role, first_name, last_name, gender, birth_date, email, phone, street, postal_code, city, lde_id"

// saveGenerated fills the tables saved_orders and saved_persons, which are not captured. It works on both engines.
func saveGenerated(db *testkit.DB, count int) {
	db.Exec(saveRainbow)
	var orders, persons []string
	for order := range synth.Orders(synth.Options{Seed: 1, Persons: count}) {
		orders = append(orders, fmt.Sprintf("(%d, 'Sprzedana', '%s')", order.ID, time.Unix(1.6e9+600*order.ID, 0).UTC().Format(time.DateTime)))
		persons = append(persons, personRows(order)...)
	}
	for rows := range slices.Chunk(orders, 1000) {
		db.Exec(`INSERT INTO saved_orders (id, status, ordered_at) VALUES ` + strings.Join(rows, ","))
	}
	for rows := range slices.Chunk(persons, 1000) {
		db.Exec(`INSERT INTO saved_persons (id, ` + personValues + `) VALUES ` + strings.Join(rows, ","))
	}
}

// personRows gives an order's persons as SQL rows, each with its id and then personValues.
func personRows(order synth.Order) (rows []string) {
	for _, p := range order.Persons {
		row := fmt.Sprint("(", p.ID, ", ", order.ID)
		for _, text := range []string{p.Role, p.FirstName, p.LastName, p.Gender, p.BirthDate, p.Email, p.Phone, p.Street, p.PostalCode, p.City, p.LDE} {
			if text == "" {
				row += ", NULL"
			} else {
				row += ", '" + strings.ReplaceAll(text, "'", "''") + "'"
			}
		}
		rows = append(rows, row+")")
	}
	return rows
}

const (
	saveRainbow = `CREATE TABLE saved_orders AS SELECT * FROM orders; CREATE TABLE saved_persons AS SELECT * FROM order_persons`
	loadSaved   = `INSERT INTO orders SELECT * FROM saved_orders; INSERT INTO order_persons SELECT * FROM saved_persons;`
)

func TestIdentityKeepsIDsAndAnswersThroughReloadsMistakesAndKills(t *testing.T) {
	t.Parallel()
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		surviveReloads(t, testkit.Postgres(t, schemas.Rainbow), `TRUNCATE orders CASCADE;`)
	})
	t.Run("MySQL", func(t *testing.T) {
		t.Parallel()
		tables := strings.NewReplacer("timestamptz", "datetime(6)", "REFERENCES orders ON DELETE CASCADE", "", "INDEX ON", "INDEX by_order ON").Replace(schemas.Rainbow)
		// MySQL's TRUNCATE commits by itself. The persons go by a cascade, which it does not log.
		surviveReloads(t, testkit.MySQL(t, tables, `ALTER TABLE order_persons ADD FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE`), `DELETE FROM orders;`)
	})
}

func surviveReloads(t *testing.T, rainbow *testkit.DB, empty string) {
	a := &agency{t: t, rainbow: rainbow, store: testkit.Postgres(t), analytics: testkit.Postgres(t)}
	a.App = testkit.NewApp(t, a.config("orders, order_persons", "thresholds: {merge: 14}")+fmt.Sprintf("nats: {url: %q}\n", testkit.StartNATS(t).URL))
	const stages = "stage1,stage2,analytics"
	other := a.Copy().Start("--only", stages)
	saveGenerated(rainbow, 1500)
	a.Start().Wait()
	for _, half := range []string{"<= 300", "> 300"} { // the second half retires some ids of the first
		rainbow.Exec(`INSERT INTO orders SELECT * FROM saved_orders WHERE id ` + half + `; INSERT INTO order_persons SELECT * FROM saved_persons WHERE order_id ` + half)
		a.Wait()
	}
	reviews := gjson.Get(a.Run("review", "list", "--limit", "3", "--json"), "#.id").Array()
	require.Len(t, reviews, 3)
	a.Run("review", "reject", reviews[0].Raw)
	a.Run("review", "confirm", reviews[1].Raw)
	a.Wait()

	// Persons are saved anew with a million added to their ids.
	lasting := func() [][]string {
		return [][]string{
			a.analytics.Strings(`SELECT id % 1000000 || ' ' || customer_id FROM order_persons ORDER BY 1`),
			a.analytics.Strings(`SELECT t::text FROM customers t ORDER BY 1`),
			a.analytics.Strings(`SELECT t::text FROM customer_aliases t ORDER BY 1`),
			{gjson.Get(a.Run("review", "list", "--limit", "1000", "--json"), "#.[id,customer_id]").Raw},
			a.store.Strings(`SELECT id FROM identity_reviews r WHERE confirmed AND to_jsonb(r)->>'suspended' IS DISTINCT FROM 'true'`),
			a.store.Strings(`SELECT DISTINCT side_a || ' ' || customer FROM identity_rejections JOIN identity_members USING (person_id) JOIN identity_profiles USING (profile) ORDER BY 1`),
		}
	}
	before := lasting()
	require.NotEmpty(t, before[2], "no id was retired")
	// killDuring kills a copy once the Scanner has stored some of a change, and starts it again.
	killDuring := func(change string, victim *testkit.App, args ...string) {
		const progress = `SELECT cursor->>'position' FROM identity_scanner`
		at := a.store.String(progress)
		rainbow.Exec(change)
		testkit.Eventually(t, "the Scanner meets the change", func() bool { return a.store.String(progress) != at })
		victim.Kill()
		victim.Start(args...)
		a.Wait()
	}

	rowVersions := func() (versions []string) {
		for _, table := range []string{"orders", "order_persons", "customers", "customer_aliases"} {
			versions = append(versions, a.analytics.String(`SELECT sum(xmin::text::bigint + xmax::text::bigint) FROM `+table))
		}
		return versions
	}
	written := rowVersions()
	killDuring(`BEGIN;`+empty+loadSaved+`COMMIT`, a.App)
	require.Equal(t, before, lasting(), "a reload in one transaction")
	require.Equal(t, written, rowVersions(), "it wrote to analytics")

	killDuring(`UPDATE orders SET status = 'Anulowane'`, other, "--only", stages)
	require.Empty(t, everything(a.analytics))
	const warning = "restoring the rows restores the ids"
	testkit.Eventually(t, "status warns", func() bool { return strings.Contains(a.Try("status").Stdout, warning) })
	a.AwaitLog(warning)
	killDuring(`UPDATE orders SET status = 'Sprzedana'`, other, "--only", stages)
	require.Equal(t, before, lasting(), "a wrong status that was set back")
	testkit.Eventually(t, "the warning ends", func() bool { return !strings.Contains(a.Try("status").Stdout, warning) })

	killDuring(empty, other, "--only", stages)
	require.NotContains(t, everything(a.store), ".example")
	killDuring(loadSaved, a.App)
	require.Equal(t, before, lasting(), "a reload in two transactions")

	var saves strings.Builder
	for _, id := range rainbow.Strings(`SELECT id FROM orders`) {
		fmt.Fprintf(&saves, `BEGIN; DELETE FROM order_persons WHERE order_id = %s;
			INSERT INTO order_persons (id, %s) SELECT id + 1000000, %[2]s FROM saved_persons WHERE order_id = %[1]s; COMMIT;`, id, personValues)
	}
	killDuring(saves.String(), other, "--only", stages)
	require.Equal(t, before, lasting(), "persons saved anew")
}

func TestIdentityForgetsDeletedPersonsByItself(t *testing.T) {
	t.Parallel()
	a := newMappedAgency(t, testkit.Postgres(t, schemas.Rainbow), "orders, order_persons", "remember: 1s")
	a.Start().Wait()
	a.book(1, "Sprzedana", janKowalski)
	a.expectTravellers("Jan Kowalski 1")
	id := a.analytics.Int(`SELECT id FROM customers`)
	a.rainbow.Exec(`DELETE FROM orders`)
	testkit.EventuallyEqual(t, 0, func() int {
		return a.store.Int(`SELECT (SELECT count(*) FROM identity_profiles) + (SELECT count(*) FROM identity_absent)`)
	})

	// The store refuses the last event of this transaction. The others must not wait for it.
	a.store.Exec(`ALTER TABLE identity_persons ADD CONSTRAINT unlucky CHECK (id <> '12')`)
	a.book(1, "Sprzedana", janKowalski, annaNowak)
	testkit.EventuallyEqual(t, 1, func() int { return a.analytics.Int(`SELECT count(*) FROM customers WHERE id > $1`, id) })
}
