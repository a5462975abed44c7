package analytics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Shape is what the tables take from the source.
type Shape struct {
	Engine config.Engine
	// Orders lists the captured columns of the source's orders. Key names one of them.
	Orders []cdc.ColumnInfo
	Key    string
	// PersonID is the source's type of a person's id.
	PersonID string
}

const (
	setting = "identity.analytics"
	// ownMark is the comment by which tailrace knows its tables from others of the same name.
	// On customers, the store's id follows it.
	ownMark = "Written by tailrace. Keep this comment."
	// layoutLife bounds how long a change of type in the source can go unnoticed.
	layoutLife = time.Minute
	// describeTimeout keeps an unreachable source from holding up other writers.
	describeTimeout = 5 * time.Second
)

// definitions take the key column of orders, its type, and the type of a person's id.
// A person's key includes the order, so that one who moves can be written in either sequence.
var definitions = map[string]string{
	"orders": `
		CREATE TABLE orders (%[1]s %[2]s PRIMARY KEY, customer_id bigint);
		CREATE INDEX ON orders (customer_id)`,
	"order_persons": `
		CREATE TABLE order_persons (id %[3]s, order_id %[2]s, role text NOT NULL, customer_id bigint NOT NULL, PRIMARY KEY (order_id, id));
		CREATE INDEX ON order_persons (id);
		CREATE INDEX ON order_persons (customer_id)`,
	"customers": `
		CREATE TABLE customers (
			id bigint PRIMARY KEY, first_name text NOT NULL, last_name text NOT NULL, gender text NOT NULL, birth_date date NOT NULL,
			emails text[] NOT NULL, phones text[] NOT NULL, street text, postal_code text, city text, lde_id text)`,
	"customer_aliases": `
		CREATE TABLE customer_aliases (retired_id bigint PRIMARY KEY, customer_id bigint NOT NULL);
		CREATE INDEX ON customer_aliases (customer_id)`,
}

// table is one of the four names as the catalog has it.
type table struct {
	Name    string
	Comment string
	// Types maps columns to their types. Key is the first column of the primary key.
	Types map[string]string
	Key   string
}

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func readTables(ctx context.Context, db querier) (map[string]table, error) {
	rows, _ := db.Query(ctx, `
		SELECT relname, coalesce(obj_description(c.oid, 'pg_class'), ''),
		       (SELECT json_object_agg(attname, format_type(atttypid, NULL)) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
		       coalesce((SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid
		                 AND attnum = (SELECT indkey[0] FROM pg_index WHERE indrelid = c.oid AND indisprimary)), '')
		FROM pg_class c WHERE relname = ANY($1::name[]) AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())`,
		slices.Collect(maps.Keys(definitions)))
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
	tables := map[string]table{}
	for _, t := range found {
		tables[t.Name] = t
	}
	return tables, err
}

func clashes(tables map[string]table) []cdc.Finding {
	var findings []cdc.Finding
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		if !strings.HasPrefix(tables[name].Comment, ownMark) {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("the current schema of %s already has a table %s, which tailrace did not create and will not touch", setting, name),
				Fix:     pgdb.OtherSchema(setting),
			})
		}
	}
	return findings
}

// Check tests the connection, the privileges, the tables' names, and that their customers are
// those of the store that issuer reads. It changes nothing.
func (s *Sink) Check(ctx context.Context, issuer func() (Issuer, error)) ([]cdc.Finding, error) {
	findings, err := s.db.CheckSchema(ctx, setting)
	if err != nil {
		return nil, err
	}
	tables, err := readTables(ctx, s.db)
	findings = append(findings, clashes(tables)...)
	customers, exists := tables["customers"]
	if len(findings) > 0 || !exists {
		return findings, err
	}
	return checkIssuer(ctx, s.db, customers, issuer)
}

// layout is what statements need to know of the tables.
type layout struct {
	// types maps the columns of orders to their types, and to "" those that the source no longer has.
	types map[string]string
	// key and others are the quoted columns of orders.
	key                       string
	others                    []string
	orderIDType, personIDType string
	read                      time.Time
}

// columnName moves a source's own customer_id out of the way of ours.
func columnName(source string) string {
	if source == "customer_id" {
		return "source_customer_id"
	}
	return source
}

// fits reports whether the layout is fresh and knows every column of the orders.
func (l *layout) fits(orders []Order) bool {
	return l != nil && time.Since(l.read) < layoutLife && len(l.unknown(orders)) == 0
}

func (l *layout) unknown(orders []Order) map[string]string {
	names := map[string]string{}
	for _, order := range orders {
		for name := range order.Row.All() {
			if _, known := l.types[columnName(name)]; !known {
				names[columnName(name)] = ""
			}
		}
	}
	return names
}

// prepare brings the tables in line with the source. While the source is down, tables that
// can hold the orders are used as they are.
func (s *Sink) prepare(ctx context.Context, tx pgx.Tx, changes Changes) (*layout, error) {
	tables, err := readTables(ctx, tx)
	if err = errors.Join(err, cdc.Refusal(clashes(tables))); err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	if shape, err := s.describe(limited); err == nil {
		if tables, err = reshape(ctx, tx, tables, shape); err != nil {
			return nil, err
		}
	} else if len(tables) < len(definitions) || len(newLayout(tables).unknown(changes.Orders)) > 0 {
		return nil, fmt.Errorf("read the source's columns: %w", err)
	}
	l := newLayout(tables)
	maps.Copy(l.types, l.unknown(changes.Orders))
	return l, claim(ctx, tx, tables["customers"], changes.Issuer)
}

func newLayout(tables map[string]table) *layout {
	orders := tables["orders"]
	l := &layout{
		types: orders.Types, key: pgdb.Quote(orders.Key), read: time.Now(),
		orderIDType: orders.Types[orders.Key], personIDType: tables["order_persons"].Types["id"],
	}
	for _, name := range slices.Sorted(maps.Keys(orders.Types)) {
		if name != orders.Key {
			l.others = append(l.others, pgdb.Quote(name))
		}
	}
	return l
}

// reshape creates missing tables and columns, and follows changes of type. It drops nothing.
func reshape(ctx context.Context, tx pgx.Tx, tables map[string]table, shape Shape) (map[string]table, error) {
	at := slices.IndexFunc(shape.Orders, func(c cdc.ColumnInfo) bool { return c.Name == shape.Key })
	orderID, personID := keyType(shape.Engine, shape.Orders[at].Type), keyType(shape.Engine, shape.PersonID)
	for name, definition := range definitions {
		if _, exists := tables[name]; exists {
			continue
		}
		create := fmt.Sprintf(definition+"; COMMENT ON TABLE %[4]s IS '%[5]s'", pgdb.Quote(columnName(shape.Key)), orderID, personID, name, ownMark)
		if _, err := tx.Exec(ctx, create); err != nil {
			return nil, err
		}
	}

	tables, err := readTables(ctx, tx)
	if err != nil {
		return nil, err
	}
	orders, persons := tables["orders"], tables["order_persons"]
	for _, column := range shape.Orders {
		kind := columnType(shape.Engine, column.Type)
		if column.Name == shape.Key {
			kind = orderID
		}
		if err := orders.ensure(ctx, tx, columnName(column.Name), kind); err != nil {
			return nil, err
		}
	}
	if err := persons.ensure(ctx, tx, "order_id", orderID); err != nil {
		return nil, err
	}
	if err := persons.ensure(ctx, tx, "id", personID); err != nil {
		return nil, err
	}
	return readTables(ctx, tx)
}

// ensure adds a column or converts it. One whose values do not convert becomes text, and text stays text.
func (t table) ensure(ctx context.Context, tx pgx.Tx, column, kind string) error {
	present := t.Types[column]
	if present == kind || present == text {
		return nil
	}
	if present == "" {
		_, err := tx.Exec(ctx, fmt.Sprintf("ALTER TABLE %s ADD %s %s", t.Name, pgdb.Quote(column), kind))
		return err
	}
	zerolog.Ctx(ctx).Info().Str("table", t.Name).Str("column", column).Str("type", kind).Msg("converting a column of analytics")
	convert := func(kind string) error {
		return pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			_, err := savepoint.Exec(ctx, fmt.Sprintf("ALTER TABLE %s ALTER %[2]s TYPE %[3]s USING %[2]s::text::%[3]s", t.Name, pgdb.Quote(column), kind))
			return err
		})
	}
	if convert(kind) == nil {
		return nil
	}
	return convert(text)
}
