package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const polishNames = `first_name: Imię, last_name: Nazwisko, gender: Płeć, birth_date: "Data urodzenia", email: E-mail, phone: Tel.`

func TestIdentityWithPolishNamesAndTextKeys(t *testing.T) {
	t.Parallel()
	rainbow := testkit.Postgres(t, `
		CREATE SCHEMA "Sprzedaż";
		CREATE TABLE "Sprzedaż"."Zamówienia" ("ZamówienieId" text PRIMARY KEY, "Stan" text, "Uwagi" text, "PESEL" text);
		ALTER TABLE "Sprzedaż"."Zamówienia" ALTER "Uwagi" SET STORAGE EXTERNAL;
		CREATE TABLE "Osoby" ("ZamówienieId" text, "Lp" int, "Rola" text, "Imię" text, "Nazwisko" text, "Płeć" text,
			"Data urodzenia" text, "E-mail" text, "Tel." text, PRIMARY KEY ("ZamówienieId", "Lp"))`)
	const tables = `{schema: Sprzedaż, name: Zamówienia, exclude: [PESEL]}, Osoby`
	const settings = `sold_status: Opłacona, roles: {orderer: [Zamawiający]},
  orders: {table: Sprzedaż.Zamówienia, id: ZamówienieId, status: Stan},
  persons: {table: Osoby, id: Lp, order_id: ZamówienieId, role: Rola, ` + polishNames + `}`

	a := newMappedAgency(t, rainbow, tables, strings.Replace(settings, "Imię", "imie", 1))
	for _, command := range []string{"check", "run"} {
		refused := a.Try(command)
		require.NotZero(t, refused.Code)
		require.Contains(t, refused.Stdout+refused.Stderr, "identity.persons.first_name")
	}
	require.Empty(t, everything(a.store)+everything(a.analytics))

	a.Configure(a.config(tables, settings))
	a.Start().Wait()
	rainbow.Exec(`INSERT INTO "Osoby" VALUES ('R/1', 1, 'ZAMAWIAJĄCY', ` + janKowalski + `), ('R''2', 1, 'Uczestnik', ` + janekKowalski + `)`)
	a.expectTravellers()
	rainbow.Exec(`INSERT INTO "Sprzedaż"."Zamówienia" VALUES ('R/1', 'opłacona', NULL, '1'), ('R''2', 'Nowa', repeat('x', 10000), '2')`)
	a.expectTravellers("Jan Kowalski R/1")
	rainbow.Exec(`UPDATE "Sprzedaż"."Zamówienia" SET "Stan" = 'Opłacona'`)
	a.expectTravellers("Jan Kowalski R'2,R/1")
	require.Equal(t, [][]string{{"R'2", "10000", "false"}, {"R/1", "NULL", "true"}},
		a.analytics.Rows(`SELECT "ZamówienieId", length("Uwagi"), customer_id IS NOT NULL FROM orders ORDER BY 1`))
	require.Zero(t, a.analytics.Int(`SELECT count(*) FROM information_schema.columns WHERE column_name = 'PESEL'`))
}

func TestIdentityWithPersonsAsColumns(t *testing.T) {
	t.Parallel()
	rainbow := testkit.Postgres(t, `
		CREATE TABLE orders (id int PRIMARY KEY, status text,
			"Imię" text, "Nazwisko" text, "Płeć" text, "Data urodzenia" date, "E-mail" text, "Tel." text,
			first2 text, last2 text, gender2 text, born2 date, email2 text, phone2 text)`)
	a := newMappedAgency(t, rainbow, "orders", `person_columns: [
  {role: orderer, `+polishNames+`},
  {role: payer, first_name: first2, last_name: last2, gender: gender2, birth_date: born2, email: email2}]`)
	rainbow.Exec(`INSERT INTO orders VALUES (1, 'Sprzedana', ` + janKowalski + `, ` + annaNowak + `), (2, 'Sprzedana', ` + mariaZielinska + `, ` + janekKowalski + `)`)
	a.Start()
	a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 1", "Maria Zielińska 2")

	rainbow.Exec(`UPDATE orders SET last2 = NULL WHERE id = 1`)
	a.expectTravellers("Jan Kowalski 1,2", "Maria Zielińska 2")
	require.Equal(t, []string{"1:orderer", "2:orderer", "2:payer"}, a.analytics.Strings(`SELECT id FROM order_persons ORDER BY id`))
}

func TestIdentityWithRainbowInMySQL(t *testing.T) {
	t.Parallel()
	tables := strings.NewReplacer("timestamptz", "datetime(6)", "REFERENCES orders ON DELETE CASCADE", "", "INDEX ON", "INDEX by_order ON").Replace(schemas.Rainbow)

	t.Run("cascades are not logged", func(t *testing.T) {
		rainbow := testkit.MySQL(t, tables, `ALTER TABLE order_persons ADD FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE`)
		a := newMappedAgency(t, rainbow, "orders, order_persons", "")
		a.book(1, "Sprzedana", janKowalski, annaNowak)
		a.Start().Wait()
		a.book(2, "Sprzedana", janekKowalski, mariaZielinska)
		a.expectTravellers("Jan Kowalski 1,2", "Anna Nowak 1", "Maria Zielińska 2")

		rainbow.Exec(`DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 3 WHERE id = 2`)
		a.book(1, "Sprzedana", piotrWisniewski)
		a.expectTravellers("Piotr Wiśniewski 1", "Jan Kowalski 3", "Maria Zielińska 3")
		require.NotContains(t, everything(a.store), "nowak")
		require.Equal(t, []string{"4999.00"}, a.analytics.Strings(`SELECT amount FROM orders WHERE id = 3 AND ordered_at > '2020-01-01'`))

		rainbow.Exec(`SET foreign_key_checks = 0; DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 4 WHERE id = 3;
			SET foreign_key_checks = 1; DELETE FROM orders WHERE id = 4`)
		a.expectTravellers()
		a.book(1, "Sprzedana")
		a.book(3, "Sprzedana")
		a.expectTravellers("Piotr Wiśniewski 1", "Jan Kowalski 3", "Maria Zielińska 3")
	})

	t.Run("without a foreign key persons outlive their order", func(t *testing.T) {
		a := newMappedAgency(t, testkit.MySQL(t, tables), "orders, order_persons", "")
		a.Start().Wait()
		a.book(1, "Sprzedana", janKowalski)
		a.rainbow.Exec(`DELETE FROM orders`)
		a.expectTravellers()
		a.book(1, "Sprzedana")
		a.expectTravellers("Jan Kowalski 1")
	})
}
