package config

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWildcardMatchAgreesWithARegularExpression(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(letters string) string {
		chosen := make([]byte, random.IntN(7))
		for i := range chosen {
			chosen[i] = letters[random.IntN(len(letters))]
		}
		return string(chosen)
	}
	for range 5000 {
		pattern, name := text("ab?**"), text("aab?*")
		expression := "^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$"
		require.Equal(t, regexp.MustCompile(expression).MatchString(name), WildcardMatch(pattern, name), "%q against %q", name, pattern)
	}
}

func TestWhichEntryATableGets(t *testing.T) {
	c, err := parse([]byte(`
sources:
  shop:
    url: postgres://localhost/shop
    tables:
      - "*"
      - {name: cards, exclude: [number]}
      - tmp_kept
      - {name: "tenant_*.users", exclude: [password]}
      - {name: "tenant_1.*", include: [id, name, password]}
      - {name: "odd.a*b", literal: true}
      - "mirror*.*"
    except: ["public.tmp_*", audit]
sinks:
  near: {postgres: "postgres://other@127.0.0.1:5432/shop", schema: mirror}
  far: {postgres: "postgres://localhost/warehouse", schema: mirror2, tables: [orders]}
`))
	require.NoError(t, err)
	for table, want := range map[string]string{
		"public.orders": "id name number password", "public.cards": "id name password", "public.tmp_kept": "id name number password",
		"public.tmp_1": "", "public.audit": "", "sales.orders": "",
		"tenant_2.users": "id name number", "tenant_1.users": "id name", "tenant_2.orders": "",
		"odd.a*b": "id name number password", "odd.axb": "",
		"mirror.orders": "", "mirror2.orders": "id name number password",
	} {
		schema, name, _ := strings.Cut(table, ".")
		entry, captured := c.Sources["shop"].Table(schema, name)
		var columns []string
		for _, column := range []string{"id", "name", "number", "password"} {
			if captured && entry.Wants(column) {
				columns = append(columns, column)
			}
		}
		assert.Equal(t, want, strings.Join(columns, " "), table)
	}
}

func TestMappingsFindTheirTablesThroughPatterns(t *testing.T) {
	c, err := parse([]byte(`
sources:
  shop: {url: "postgres://localhost/shop", tables: ["sales.*"]}
  console: {url: "mysql://localhost/console", tables: ["*"]}
  analyzer: {url: "mysql://localhost/analyzer", tables: ["*"], except: ["t_sq_*"]}
identity: {source: shop, store: "postgres://localhost/store", analytics: "postgres://localhost/analytics"}
crawl: {console: console, analyzer: analyzer}
`))
	require.NoError(t, err)
	assert.Equal(t, "sales.orders", c.Identity.Orders.Table.String())
	orders, _ := c.Sources["shop"].Table("sales", "orders")
	assert.False(t, orders.Matched, "a processor's table is not quietly left out")
	assert.Len(t, c.Crawl.Types(), 3)
}

func TestMistakesInExcept(t *testing.T) {
	for settings, want := range map[string]string{
		`tables: [t], except: [u]`:                         "except applies to patterns",
		`tables: ["*"], except: ["public."]`:               "has no name",
		`tables: ["*"], except: [{name: t, exclude: [c]}]`: "move that entry to tables",
		`tables: [*]`: `in quotes`,
	} {
		_, err := parse([]byte("sources:\n  db: {url: 'postgres://localhost/db', " + settings + "}"))
		assert.ErrorContains(t, err, want, settings)
	}
}
