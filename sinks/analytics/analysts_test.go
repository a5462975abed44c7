package analytics_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// apply writes changes, and requires that the transaction commits.
func (b *bench) apply(changes analytics.Changes) analytics.Result {
	b.Helper()
	changes.Issuer, changes.Snapshots = analytics.Issuer{LastID: 1 << 40}, b.snapshots
	result, err := b.sink.Write(b.Context(), func() (analytics.Changes, error) { return changes, nil })
	require.NoError(b, err)
	return result
}

// applyAll is apply, and requires that nothing is left out.
func (b *bench) applyAll(changes analytics.Changes) {
	b.Helper()
	result := b.apply(changes)
	require.Empty(b, result.Orders)
	require.Empty(b, result.Customers)
}

func customer(id int64, name string) string {
	return analytics.Customer{ID: id, FirstName: name, LastName: "Nowak", Gender: "F", BirthDate: "1991-07-12", Emails: []string{}, Phones: []string{}}.Encode()
}

// order has one person, with the order's id. members are further members of its row, each with a comma before it.
func order(id int, customer int64, members string) analytics.Order {
	key := strconv.Itoa(id)
	return analytics.Order{
		ID: key, Row: cdc.Row(`{"id":` + key + members + `}`), Customer: customer,
		Persons: []analytics.Person{{ID: key, Role: "orderer", Customer: customer}},
	}
}

// sale is orders of customer 1, whose ids count from first.
func sale(first int, members ...string) analytics.Changes {
	changes := analytics.Changes{Customers: []string{customer(1, "Anna")}}
	for i, m := range members {
		changes.Orders = append(changes.Orders, order(first+i, 1, m))
	}
	return changes
}

var allTables = []string{"orders", "order_persons", "customers", "customer_aliases"}

func TestAnalystsColumnsKeepTheirValues(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "status", "text")
	b.applyAll(analytics.Changes{
		Customers: []string{customer(1, "Anna"), customer(2, "Ania")}, Aliases: map[int64]int64{9: 1},
		Orders: []analytics.Order{order(1, 1, `,"status":"a"`), order(2, 2, `,"status":"a"`)},
	})
	for _, table := range allTables {
		b.db.Exec(strings.ReplaceAll(`
			ALTER TABLE @ ADD segment text, ADD vip boolean NOT NULL DEFAULT false, ADD notes json, ADD n bigint GENERATED ALWAYS AS IDENTITY,
				ADD loud text GENERATED ALWAYS AS (upper(segment)) STORED, ADD crm uuid UNIQUE;
			UPDATE @ SET segment = 'gold', vip = true, notes = '{"b": 1,  "a": 2}', crm = gen_random_uuid();
			CREATE VIEW @_view AS SELECT * FROM @; COMMENT ON COLUMN @.segment IS 'mine'`, "@", table))
	}
	b.db.Exec(`UPDATE customers SET segment = NULL, vip = false WHERE id = 1;
		ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers, ADD required int NOT NULL DEFAULT 1;
		ALTER TABLE orders ALTER required DROP DEFAULT;
		ALTER TABLE order_persons ADD FOREIGN KEY (order_id) REFERENCES orders, ADD FOREIGN KEY (customer_id) REFERENCES customers`)
	values := func() (all [][]string) {
		for _, table := range []string{"orders", "order_persons", "customer_aliases"} {
			all = append(all, b.db.Strings(`SELECT (n, segment, vip, notes, loud, crm)::text FROM `+table+`_view WHERE segment IS NOT NULL ORDER BY n`))
		}
		return all
	}
	before, crm := values(), b.db.String(`SELECT crm FROM customers WHERE id = 1`)

	b.open(b.db.URL)
	undecided := order(2, 0, `,"status":"b"`)
	b.applyAll(analytics.Changes{Customers: []string{customer(1, "Hanna")}, Orders: []analytics.Order{order(1, 1, `,"status":"b"`), undecided}})
	merged := analytics.Changes{
		Customers: []string{customer(3, "Hanna")}, Aliases: map[int64]int64{1: 3, 2: 3, 9: 3},
		Orders: []analytics.Order{order(2, 3, `,"status":"b"`)},
	}
	merged.Orders[0].Persons[0].Role = "payer"
	for range 2 {
		b.applyAll(merged)
		require.Equal(t, before, values())
		require.Equal(t, [][]string{{"3", "GOLD", "true", crm}}, b.db.Rows(`SELECT id, loud, vip, crm FROM customers`))
		require.Equal(t, []string{"b 3 3", "b 3 3"}, b.db.Strings(`SELECT concat_ws(' ', status, o.customer_id, p.customer_id) FROM orders o JOIN order_persons p USING (id)`))
	}

	b.applyAll(analytics.Changes{Customers: []string{customer(2, "Ania")}})
	require.Equal(t, []string{"1", "9"}, b.db.Strings(`SELECT retired_id FROM customer_aliases ORDER BY 1`), "an id that is in use again is no alias")
}

func TestASourceColumnDoesNotTakeAnAnalystsName(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres)
	b.applyAll(sale(1, ""))
	b.db.Exec(`ALTER TABLE orders ADD segment text; UPDATE orders SET segment = 'mine'`)

	b.setColumns("segment", "text")
	findings := b.apply(sale(1, `,"segment":"theirs"`)).Findings
	require.Len(t, findings, 1)
	require.Equal(t, [][]string{{"mine", "theirs"}}, b.db.Rows(`SELECT segment, source_segment FROM orders`))
	require.True(t, b.sink.NeedsWrite())

	_, rename, _ := strings.Cut(findings[0].Fix, ": ")
	b.db.Exec(rename)
	require.Empty(t, b.apply(analytics.Changes{}).Findings)
	require.Equal(t, [][]string{{"mine", "theirs"}}, b.db.Rows(`SELECT own_segment, segment FROM orders`))
	require.False(t, b.sink.NeedsWrite())
}

func TestTablesWithoutARecordOfTheirColumnsAreTakenOver(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "status", "text", "doc", "json", "customer_id", "integer", "vip", "boolean", "seats", "integer")
	b.db.Exec(`
		CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, status text, doc jsonb, source_customer_id bigint, seats text,
			segment text, vip boolean NOT NULL DEFAULT true);
		CREATE TABLE order_persons (id bigint, order_id bigint, role text NOT NULL, customer_id bigint NOT NULL, PRIMARY KEY (order_id, id));
		CREATE VIEW report AS SELECT * FROM orders;
		COMMENT ON TABLE orders IS E'Written by tailrace. Keep this comment.\nAsk the data team.';
		COMMENT ON TABLE order_persons IS 'Written by tailrace. Keep this comment.';
		INSERT INTO orders VALUES (1, NULL, 'a', '{}', 7, 'two', 'gold')`)

	result := b.apply(sale(1, `,"status":"b","doc":{"a":1},"customer_id":8,"vip":false,"seats":3`))
	require.Empty(t, result.Orders)
	require.NoError(t, cdc.Refusal(result.Findings))
	require.Equal(t, `(1,1,b,"{""a"": 1}",8,3,gold,t,f)`, b.db.String(`SELECT o::text FROM orders o`))
	require.Contains(t, b.db.String(`SELECT obj_description('orders'::regclass)`), "Ask the data team.")

	b.db.Exec(`DROP VIEW report`)
	b.applyAll(sale(1, `,"doc":["\ud83d"]`))
	require.Equal(t, `["\ud83d"]`, b.db.String(`SELECT doc::text FROM orders`))
}

func TestAwkwardColumnNames(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("ż", 32)
	names := []string{long + "a", long + "b", long + "c", "xmin", "customer_id", "source_customer_id", "missing", `it's \ 100%`}
	var columns []string
	members := ""
	for i, name := range names {
		columns, members = append(columns, name, "int"), members+fmt.Sprintf(",%s:%d", cdc.AppendString(nil, name), i)
	}
	b := newBench(t, config.MySQL)
	b.applyAll(sale(1, ""))
	b.setColumns(columns...)
	for range 2 {
		require.Empty(t, b.apply(sale(1, members)).Findings)
		require.Equal(t, "(1,1,0,1,2,3,4,5,6,7)", b.db.String(`SELECT o::text FROM orders o`))
		b.open(b.db.URL)
	}
}
