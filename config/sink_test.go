package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSinkTables(t *testing.T) {
	c, err := parse([]byte(`
sources: {db: {url: 'postgres://h/d', tables: [orders, order_lines, sales.cards]}}
sinks:
  all: {postgres: 'postgres://h/w'}
  some: {postgres: 'postgres://h/w', tables: [cards, 'order_*']}`))
	require.NoError(t, err)
	all, some := c.Sinks["all"], c.Sinks["some"]
	require.Equal(t, "db", all.Source)
	require.True(t, all.Wants("public", "orders"))
	require.False(t, some.Wants("public", "orders"))
	require.True(t, some.Wants("public", "order_lines"))
	require.True(t, some.Wants("sales", "cards"))
}

func TestSinkMistakesAreNamed(t *testing.T) {
	const hook = "webhook: 'https://h/sesame', secret: whsec_c2VzYW1l"
	for text, want := range map[string]string{
		"":                                            "no destination",
		hook + ", source: shop":                       `no source "shop"`,
		hook + ", postgres: 'postgres://h/w'":         "two sinks",
		hook + ", tables: []":                         "tables is empty",
		hook + ", tables: [orders]":                   "table orders is not captured",
		hook + ", schema: shop":                       "schema applies to postgres",
		hook + ", headers: {Webhook-ID: sesame}":      "set by tailrace",
		hook + ", headers: {'X: sesame': a}":          "Name: value",
		hook + ", tables: [{name: t, exclude: [a]}]":  "sources.db.tables",
		"webhook: 'h/sesame', secret: whsec_c2VzYW1l": "must be a URL",
		"webhook: 'https://h/sesame'":                 "secret is not set",
		"webhook: 'https://h', secret: sesame":        "whsec_ followed by",
		"postgres: 'mysql://u:sesame@h/w'":            "postgres must look like",
		"postgres: 'postgres://h/w', secret: sesame":  "apply to a webhook",
	} {
		_, err := parse([]byte(oneSource + "sinks: {crm: {" + text + "}}"))
		require.ErrorContains(t, err, "sinks.crm: ", text)
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "sesame")
	}
}
