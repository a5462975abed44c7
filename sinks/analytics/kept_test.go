package analytics_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func TestAnalystsValuesComeBackWithTheirRows(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "changed", "text")
	sold := func(changed, name string) analytics.Changes {
		return analytics.Changes{
			Customers: []string{customer(1, name)}, Aliases: map[int64]int64{9: 1}, Orders: []analytics.Order{order(1, 1, `,"changed":"`+changed+`"`)},
		}
	}
	gone := analytics.Changes{Withdrawn: []string{"1"}, Erased: []int64{1, 9}}
	values := func() (all []string) {
		for _, table := range allTables {
			all = append(all, b.db.Strings(`SELECT ("it's \", vip, notes, crm)::text FROM `+table)...)
		}
		return all
	}
	b.applyAll(sold("monday", "Anna"))
	b.applyAll(gone)
	b.applyAll(sold("monday", "Anna"))
	require.Zero(t, b.db.Int(`SELECT count(*) FROM pg_class WHERE relname = 'tailrace_kept_values'`), "nobody has added a column")

	for _, table := range allTables {
		b.db.Exec(strings.ReplaceAll(`
			ALTER TABLE @ ADD "it's \" text, ADD vip boolean DEFAULT false, ADD notes json[], ADD crm uuid UNIQUE DEFAULT gen_random_uuid(), ADD n serial;
			UPDATE @ SET "it's \" = 'asthma', vip = NULL, notes = ARRAY['{"b": 1,  "a": 2}'::json]`, "@", table))
	}
	before := values()
	b.applyAll(gone)
	require.Empty(t, values())
	require.Zero(t, b.db.Int(`SELECT count(*) FROM tailrace_kept_values k WHERE concat(k, encode(sealed, 'escape')) ~ 'asthma|Anna|Nowak'`))
	b.open(b.db.URL)
	b.applyAll(sold("tuesday", "Ania"))
	require.Equal(t, before, values(), "though the order and the name differ a little")
	require.Zero(t, b.db.Int(`SELECT count(*) FROM tailrace_kept_values`))

	b.applyAll(analytics.Changes{Erased: gone.Erased})
	b.applyAll(analytics.Changes{Withdrawn: gone.Withdrawn})
	b.applyAll(sold("friday", "Anna"))
	require.Equal(t, before, values(), "the customer left before the order")

	alone := sold("friday", "Anna")
	alone.Orders[0].Persons = nil
	b.applyAll(alone)
	b.db.Exec(`UPDATE orders SET vip = true`)
	b.applyAll(sold("friday", "Anna"))
	require.Equal(t, []string{"true asthma"}, b.db.Strings(`SELECT o.vip || ' ' || p."it's \" FROM orders o, order_persons p`), "only the persons were reloaded")

	b.applyAll(gone)
	stranger := analytics.Customer{ID: 2, FirstName: "Jan", LastName: "Nowak", Gender: "M", BirthDate: "1960-01-01", Emails: []string{}, Phones: []string{}}
	b.applyAll(analytics.Changes{Customers: []string{stranger.Encode()}, Orders: []analytics.Order{order(1, 2, `,"changed":"sunday"`)}})
	require.NotContains(t, strings.Join(values(), " "), "asthma", "a stranger has the order's id")
	b.db.Exec(`ALTER TABLE customer_aliases ADD CHECK ("it's \" <> 'asthma')`)
	b.applyAll(analytics.Changes{Customers: []string{customer(3, "Anna")}, Aliases: map[int64]int64{1: 3, 9: 3}})
	require.Equal(t, []string{"3"}, b.db.Strings(`SELECT id FROM customers WHERE "it's \" = 'asthma'`), "she was merged as she came back")
	require.Equal(t, 2, b.db.Int(`SELECT count(*) FROM customer_aliases`), "a value that is refused holds up no row")

	b.remember = 300 * time.Millisecond
	b.open(b.db.URL)
	b.applyAll(analytics.Changes{Erased: []int64{3}})
	testkit.Eventually(t, "the values expire", func() bool {
		if b.sink.NeedsWrite() {
			b.applyAll(analytics.Changes{})
		}
		return b.db.Int(`SELECT count(*) FROM tailrace_kept_values`) == 0
	})
}
