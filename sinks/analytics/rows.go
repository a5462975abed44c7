package analytics

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
)

var customerColumns = []string{"first_name", "last_name", "gender", "birth_date", "emails", "phones", "street", "postal_code", "city", "lde_id"}

// upsert takes rows as a JSON array, and leaves alone those that would not change.
func upsert(table, key string, columns []string) string {
	prefixed := func(prefix string) string { return prefix + strings.Join(columns, ", "+prefix) }
	return fmt.Sprintf(`
		INSERT INTO %[1]s AS t (%[2]s, %[3]s) SELECT %[2]s, %[3]s FROM json_populate_recordset(NULL::%[1]s, $1::text::json)
		ON CONFLICT (%[2]s) DO UPDATE SET (%[3]s) = ROW(%[4]s) WHERE ROW(%[5]s) IS DISTINCT FROM ROW(%[4]s)`,
		table, key, prefixed(""), prefixed("excluded."), prefixed("t."))
}

// queueCustomers writes customers, and moves or removes every reference to one that is no more.
func queueCustomers(batch *pgx.Batch, changes Changes) {
	if len(changes.Customers) > 0 {
		batch.Queue(upsert("customers", "id", customerColumns), "["+strings.Join(changes.Customers, ",")+"]")
	}
	if len(changes.Aliases) > 0 {
		var retired, current []int64
		for from, to := range changes.Aliases {
			retired, current = append(retired, from), append(current, to)
		}
		for _, table := range []string{"orders", "order_persons", "customer_aliases"} {
			batch.Queue(`
				UPDATE `+table+` t SET customer_id = a.current FROM unnest($1::bigint[], $2::bigint[]) a (retired, current)
				WHERE t.customer_id = ANY($1) AND t.customer_id = a.retired`, retired, current)
		}
		batch.Queue(`
			INSERT INTO customer_aliases AS t (retired_id, customer_id) SELECT * FROM unnest($1::bigint[], $2::bigint[])
			ON CONFLICT (retired_id) DO UPDATE SET customer_id = excluded.customer_id WHERE t.customer_id <> excluded.customer_id`, retired, current)
		batch.Queue(`DELETE FROM customers WHERE id = ANY($1)`, retired)
	}
	if len(changes.Erased) > 0 {
		batch.Queue(`UPDATE orders SET customer_id = NULL WHERE customer_id = ANY($1)`, changes.Erased)
		batch.Queue(`DELETE FROM order_persons WHERE customer_id = ANY($1)`, changes.Erased)
		batch.Queue(`DELETE FROM customer_aliases WHERE customer_id = ANY($1)`, changes.Erased)
		batch.Queue(`DELETE FROM customer_aliases WHERE retired_id = ANY($1)`, changes.Erased) // it may have left its customer in a split
		batch.Queue(`DELETE FROM customers WHERE id = ANY($1)`, changes.Erased)
	}
}

func (l *layout) queueOrders(batch *pgx.Batch, changes Changes) {
	orderIDs := fmt.Sprintf("$1::text[]::%s[]", l.orderIDType)
	if len(changes.Withdrawn) > 0 {
		batch.Queue(`DELETE FROM orders WHERE `+l.key+` = ANY(`+orderIDs+`)`, changes.Withdrawn)
		batch.Queue(`DELETE FROM order_persons WHERE order_id = ANY(`+orderIDs+`)`, changes.Withdrawn)
	}
	if len(changes.Orders) == 0 {
		return
	}

	var (
		ids, persons, orders, roles []string
		customers                   []int64
	)
	rows := []byte{'['}
	for _, order := range changes.Orders {
		ids = append(ids, order.ID)
		rows = append(l.appendOrder(rows, order), ',')
		for _, p := range order.Persons {
			if p.Customer == 0 {
				continue
			}
			persons, orders, roles, customers = append(persons, p.ID), append(orders, order.ID), append(roles, p.Role), append(customers, p.Customer)
		}
	}
	rows[len(rows)-1] = ']'
	batch.Queue(upsert("orders", l.key, l.others), string(rows))

	// NOT IN is hashed. As a join, it would tempt the planner to walk the whole index of one of these columns.
	const columns = `id, order_id, role, customer_id`
	wanted := fmt.Sprintf(`SELECT * FROM unnest($2::text[]::%s[], $3::text[]::%s[], $4::text[], $5::bigint[]) w (`+columns+`)`, l.personIDType, l.orderIDType)
	present := `FROM order_persons WHERE order_id = ANY(` + orderIDs + `)`
	for _, statement := range []string{
		`DELETE ` + present + ` AND (` + columns + `) NOT IN (` + wanted + `)`,
		`INSERT INTO order_persons (` + columns + `) ` + wanted + ` WHERE (` + columns + `) NOT IN (SELECT ` + columns + ` ` + present + `)`,
	} {
		batch.Queue(statement, ids, persons, orders, roles, customers)
	}
}

// appendOrder writes an order as the JSON object from which PostgreSQL fills its row.
func (l *layout) appendOrder(dst []byte, order Order) []byte {
	dst = append(dst, `{"customer_id":`...)
	if order.Customer == 0 {
		dst = append(dst, "null"...)
	} else {
		dst = strconv.AppendInt(dst, order.Customer, 10)
	}
	for name, value := range order.Row.All() {
		name = columnName(name)
		if kind := l.types[name]; kind != "" {
			dst = append(cdc.AppendString(append(dst, ','), name), ':')
			dst = appendValue(dst, kind, value)
		}
	}
	return append(dst, '}')
}

// withoutNUL drops the one character that PostgreSQL's text cannot hold. The first pair keeps
// an escaped backslash from being read as the start of an escape.
var withoutNUL = strings.NewReplacer(`\\`, `\\`, `\u0000`, "")

func appendValue(dst []byte, kind string, value gjson.Result) []byte {
	switch {
	case kind == "bytea" && value.Type == gjson.String:
		binary, err := base64.StdEncoding.DecodeString(value.Str)
		if err != nil {
			binary = []byte(value.Str) // captured while the column was still text
		}
		return append(hex.AppendEncode(append(dst, `"\\x`...), binary), '"')
	case (kind == "date" || kind == timestamp || kind == timestampTZ) && impossibleDate(value.Str):
		return append(dst, "null"...)
	case strings.Contains(value.Raw, `\u0000`):
		return append(dst, withoutNUL.Replace(value.Raw)...)
	}
	return append(dst, value.Raw...)
}

// impossibleDate finds what MySQL stores and no calendar has, such as 0000-00-00 and 2024-02-31.
func impossibleDate(text string) bool {
	if len(text) < len(time.DateOnly) || text[4] != '-' {
		return false
	}
	day, err := time.Parse(time.DateOnly, text[:len(time.DateOnly)])
	return err != nil || day.Year() == 0
}
