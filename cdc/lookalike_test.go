package cdc_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

func TestWhichTablesLookLikeCopies(t *testing.T) {
	source := &config.Source{URL: "postgres://", Tables: []config.Table{
		{Schema: "*", Name: "*"},
		{Name: "cards", Exclude: []string{"number"}},
		{Name: "people", Include: []string{"id", "city"}},
		{Name: "gone", Exclude: []string{"pin"}},
		{Name: "cards_public"},
		{Name: "customer", Include: []string{"id", "email"}},
		{Name: "team", Include: []string{"id", "created_at"}},
	}}
	cases := []struct{ table, columns, hidden string }{
		{"public.cards", "id holder expiry number", ""},
		{"public.people", "id city name phone", ""},
		{"public.cards_backup", "id holder expiry number", "number"},
		{"public.OldCards", "ID NUMBER", "NUMBER"},
		{"public.cards_history", "id holder expiry number changed_at changed_by op", "number"},
		{"archive.cards", "id holder valid_to number", "number"},
		{"public.bak_0102", "id number expiry holder", "number"},
		{"public.people2", "id city name phone", "name phone"},
		{"public.people_log", "entry id city name phone", "name phone"},
		{"public.cards_by_number", "number holder", "the whole table"},
		{"public.gone_old", "id pin", "pin"},
		{"public.cards_public", "id holder expiry number", ""},
		{"public.cards_orders", "id card_id number total", ""},
		{"public.invoices", "id holder expiry number total", ""},
		{"public.cards_without", "id holder expiry", ""},
		{"public.customer", "id name email phone created_at", ""},
		{"public.customer_bak", "id name", "name"},
		{"public.customer_20270101", "id name email phone", "name phone"},
		{"public.customer_old_v2", "id name email fax", "name fax"},
		{"public._customer_new", "id name email phone created_at vip", "name phone created_at vip"},
		{"public.customer_before_import", "id name phone", "name phone"},
		{"public.customer_type", "id name", ""},
		{"public.customer_type_old", "id name created_at", ""},
		{"public.customer_group", "id name created_at discount", ""},
		{"public.customer_contact", "id customer_id name email phone", ""},
		{"public.team", "id name created_at", ""},
		{"public.colour", "id name created_at", ""},
	}
	var (
		tables []cdc.TableInfo
		names  []cdc.TableName
	)
	for _, c := range cases {
		schema, name, _ := strings.Cut(c.table, ".")
		table := cdc.TableInfo{Name: cdc.TableName{Schema: schema, Name: name}, Key: strings.Fields(c.columns)[:1]}
		for column := range strings.FieldsSeq(c.columns) {
			table.Columns = append(table.Columns, cdc.ColumnInfo{Name: column})
		}
		tables, names = append(tables, table), append(names, table.Name)
	}
	hidden, matching := map[string]string{}, cdc.Matching(source, names)
	found := cdc.Examine(source, matching, tables, nil)
	for _, name := range matching {
		if !slices.Contains(found.Matched, name) {
			hidden[name.String()] = "the whole table"
		}
	}
	for _, l := range found.Lookalikes {
		hidden[l.Table.String()] += strings.Join(l.Hidden, " ")
	}
	for _, c := range cases {
		assert.Equal(t, c.hidden, hidden[c.table], c.table)
	}
}
