package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// syncTypes gives orders a column for each case, named c0, c1 and so on. Order 1 reaches analytics from
// the snapshot and order 2 from the log, both with the cases' values. Order 3 has only NULLs.
func syncTypes(t *testing.T, source *testkit.DB, cases []typeCase) *agency {
	var columns, values []string
	for i, c := range cases {
		columns, values = append(columns, fmt.Sprintf("c%d %s NULL", i, c.sqlType)), append(values, c.value)
	}
	preamble := typePreambles[source.Server.Engine]
	insert := func(id int) string {
		return fmt.Sprintf("INSERT INTO orders VALUES (%d, 'Sprzedana', NULL, NULL, NULL, NULL, %s);", id, strings.Join(values, ", "))
	}
	source.Exec(preamble + `CREATE TABLE t (id int); CREATE TABLE orders (id int PRIMARY KEY, status text,
		first_name text, last_name text, gender text, birth_date date, ` + strings.Join(columns, ", ") + ");" + insert(1))
	a := newMappedAgency(t, source, "orders", "person_columns: [{role: orderer, first_name: first_name, last_name: last_name, gender: gender, birth_date: birth_date}]")
	a.Start().Wait()
	if source.Server.Engine == devdb.Postgres {
		preamble = "" // it creates types, where MySQL's sets up the session
	}
	source.Exec(preamble + insert(2) + "INSERT INTO orders (id, status) VALUES (3, 'Sprzedana')")
	a.Wait()
	verifyAs(t, a.App, 0, "analytics")
	return a
}

func TestAnalyticsHasEveryPostgresValue(t *testing.T) {
	t.Parallel()
	cases := slices.Concat(postgresTypes, []typeCase{
		{sqlType: "json", value: `'["\ud83d","\u0000",1e1000000,{"a":1,"a":2}]'`},
		{sqlType: "json[]", value: `ARRAY['"\ud83d"', '{"b":"\\","a":1}']::json[]`},
		{sqlType: "jsonb[]", value: `ARRAY['[1]', '[2]', NULL, '"x"']::jsonb[]`},
		{sqlType: "jsonb", value: `'null'`},
		{sqlType: "json", value: `'null'`},
		{sqlType: "date", value: `'0001-02-29 BC'`},
		{sqlType: "date", value: `'5874897-12-31'`},
		{sqlType: "date[]", value: `'{"0005-02-29 BC",-infinity}'`},
		{sqlType: "timestamptz", value: `'0001-02-29 23:59:59.5+00 BC'`},
		{sqlType: "timestamp", value: `'294276-12-31 23:59:59.999999'`},
		{sqlType: "interval", value: `'-1 year +2 days -100:00:00.5'`},
		{sqlType: "interval day to second(3)", value: `'3 days'`},
		{sqlType: "interval", value: `'0'`},
		{sqlType: "float8", value: `1e23`},
		{sqlType: "float8", value: `'-0'`},
		{sqlType: "float8", value: `5e-324`},
		{sqlType: "boolean[]", value: `'{{t},{NULL}}'`},
	})
	// Events leave out a json document's white space and an array's lower bound, and name a table with its schema.
	spelledByEvents := map[string]string{
		`E'{"b": 1.10,\n "a": [9007199254740993, "x y"]}'`: `{"b":1.10,"a":[9007199254740993,"x y"]}`,
		`'[0:1]={7,8}'`: "{7,8}",
		`'t'`:           "public.t",
	}
	a := syncTypes(t, testkit.NewDB(t, testkit.PrivateServer(t, devdb.Postgres, "--timezone=UTC")), cases)
	a.analytics.SQL.SetMaxOpenConns(1)
	a.analytics.Exec(`SET timezone = 'UTC'`)
	for i, c := range cases {
		query := fmt.Sprintf(`SELECT CASE WHEN c%d IS NOT NULL THEN format('%%s', c%[1]d) END FROM orders ORDER BY id`, i)
		want := a.rainbow.Strings(query)
		if spelled, ok := spelledByEvents[c.value]; ok {
			want[0], want[1] = spelled, spelled
		} else if c.sqlType == "box[]" { // its elements are separated by semicolons, unlike those of text[]
			query = fmt.Sprintf(`SELECT '{' || array_to_string(c%d, ';') || '}' FROM orders ORDER BY id`, i)
		}
		assert.Equal(t, want, a.analytics.Strings(query), "%s %s", c.sqlType, c.value)
	}
}

// The cases' JSON is what MySQL holds: the hazard tests see to that.
func TestAnalyticsHasEveryMySQLValue(t *testing.T) {
	t.Parallel()
	source := testkit.MySQL(t)
	traits := serverTraits(t, source.Server)
	cases := slices.DeleteFunc(slices.Concat(mysqlTypes, []typeCase{
		{sqlType: "json", value: `'null'`, json: "null"},
		{sqlType: "json", value: `'["\\u0000"]'`, json: `["\u0000"]`},
	}), func(c typeCase) bool { return !applies(c.only, traits) })
	a := syncTypes(t, source, cases)
	a.analytics.SQL.SetMaxOpenConns(1)
	a.analytics.Exec(`SET timezone = 'UTC'`)

	for i, c := range cases {
		want, got := gjson.Parse(c.json).String(), "c::text"
		switch kind := a.analytics.String(fmt.Sprintf(`SELECT pg_typeof(c%d)::text FROM orders LIMIT 1`, i)); {
		case kind == "json" || kind == "jsonb":
			want = a.analytics.String(`SELECT $1::text::`+kind+`::text`, c.json)
		case kind == "bytea":
			got = "encode(c, 'base64')"
		case kind == "double precision":
			want = a.analytics.String(`SELECT $1::text::float8::text`, c.json)
		case strings.Contains(want, "-00") || strings.HasPrefix(want, "2023-02-31"):
			if kind != "text" {
				want = "NULL" // no calendar has these dates
			}
		case strings.HasPrefix(kind, "timestamp"):
			got = "replace(to_json(c) #>> '{}', '+00:00', 'Z')"
		case kind == "text":
			want = strings.ReplaceAll(want, "\x00", "")
		}
		assert.Equal(t, []string{want, want, "NULL"},
			a.analytics.Strings(fmt.Sprintf(`SELECT %s FROM (SELECT id, c%d AS c FROM orders) o ORDER BY id`, got, i)), "%s %.80s", c.sqlType, c.value)
	}

	long := strings.Repeat("ż", 34)
	source.Exec("ALTER TABLE orders ADD `" + long + "` int; UPDATE orders SET `" + long + "` = 7 WHERE id = 3")
	a.Wait()
	assert.Equal(t, 7, a.analytics.Int(`SELECT "`+long+`" FROM orders WHERE id = 3`))
}
