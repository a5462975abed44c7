package analytics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

const (
	customersTable = "customers"
	aliasesTable   = "customer_aliases"
	ordersTable    = "orders"
	personsTable   = "order_persons"
)

var tableNames = [...]string{customersTable, aliasesTable, ordersTable, personsTable}

// HasTable reports whether one of analytics' tables has this name.
func HasTable(name string) bool { return slices.Contains(tableNames[:], name) }

// Shape is what the tables take from the source.
type Shape struct {
	Engine config.Engine
	// Orders lists the captured columns of the source's orders. Key names one of them.
	Orders []cdc.ColumnInfo
	Key    string
	// PersonID is the source's type of a person's id.
	PersonID string
}

// ordererColumn is what rows call orders.customer_id, to tell it from a source's column of that name.
const ordererColumn = "tailrace:customer_id"

// definitions returns the four tables by name.
func (shape Shape) definitions() map[string]pgtable.Definition {
	optional := func(name string, kind pgtable.Type) pgtable.Column {
		return pgtable.Column{Source: name, Name: name, Type: kind}
	}
	required := func(name string, kind pgtable.Type) pgtable.Column {
		return pgtable.Column{Source: name, Name: name, Type: kind, NotNull: true}
	}

	orders := []pgtable.Column{{}, {Source: ordererColumn, Name: "customer_id", Type: pgtable.Bigint}} // the key comes first
	for _, source := range shape.Orders {
		column := optional(source.Name, pgtable.NearestType(shape.Engine, source))
		if column.Name == "customer_id" {
			column.Name = "source_customer_id"
		}
		if source.Name == shape.Key {
			orders[0], orders[0].Type = column, shape.idType(source)
		} else {
			orders = append(orders, column)
		}
	}
	return map[string]pgtable.Definition{
		ordersTable: {Columns: orders, Key: []string{shape.Key}, Indexes: []string{ordererColumn}},
		personsTable: {
			Columns: []pgtable.Column{
				required("id", shape.idType(cdc.ColumnInfo{Type: shape.PersonID})), required("order_id", orders[0].Type),
				required("role", pgtable.Text), required("customer_id", pgtable.Bigint),
			},
			// The key includes the order, so that a person who moves can be added to one before leaving the other.
			Key: []string{"order_id", "id"}, Indexes: []string{"id", "customer_id"},
		},
		customersTable: {
			Columns: []pgtable.Column{
				required("id", pgtable.Bigint), required("first_name", pgtable.Text), required("last_name", pgtable.Text),
				required("gender", pgtable.Text), required("birth_date", pgtable.Date),
				required("emails", pgtable.Text.Array()), required("phones", pgtable.Text.Array()),
				optional("street", pgtable.Text), optional("postal_code", pgtable.Text), optional("city", pgtable.Text), optional("lde_id", pgtable.Text),
			},
			Key: []string{"id"},
		},
		aliasesTable: {
			Columns: []pgtable.Column{required("retired_id", pgtable.Bigint), required("customer_id", pgtable.Bigint)},
			Key:     []string{"retired_id"}, Indexes: []string{"customer_id"},
		},
	}
}

// idType is the type of an order's or a person's id. A binary id stays base64 text, as in events and in the store.
func (shape Shape) idType(source cdc.ColumnInfo) pgtable.Type {
	if nearest := pgtable.NearestType(shape.Engine, source); nearest != pgtable.Bytea {
		return nearest
	}
	return pgtable.Text
}

// foreignTables reports the names that somebody else's tables have taken.
func foreignTables(tables map[string]pgtable.Table) (findings []cdc.Finding) {
	for _, name := range tableNames {
		switch note := tables[name].Note(); {
		case tables[name].Foreign():
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("the current schema of %s already has a table %s, which tailrace did not create and will not touch", setting, name),
				Fix:     pgdb.OtherSchema(setting),
			})
		case strings.HasPrefix(note, pgtable.CopyNoteStart):
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("table %s in %s belongs to a sink, as its comment says: %s", name, setting, strings.TrimSuffix(note, ".")),
				Fix:     "give that sink another schema or leave the table out of its tables, and then drop the table; or " + pgdb.OtherSchema(setting),
			})
		}
	}
	return findings
}

// schemaVersion changes whenever the source's columns may have: when a
// snapshot begins, or when any copy of tailrace has altered a table, and with it the table's comment.
type schemaVersion struct {
	snapshots int64
	comments  [len(tableNames)]string
}

// describeTimeout keeps an unreachable source from holding up other writers.
const describeTimeout = 5 * time.Second

// readDefinitions asks the source for its columns. If that fails it returns
// the error together with what the tables' comments record, which may be nothing.
func (s *Sink) readDefinitions(ctx context.Context, tables map[string]pgtable.Table) (map[string]pgtable.Definition, error) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	shape, err := s.describe(ctx)
	if err == nil {
		return shape.definitions(), nil
	}
	recorded := map[string]pgtable.Definition{}
	for name, table := range tables {
		recorded[name], _ = table.Recorded()
	}
	return recorded, &sourceError{err}
}

// sourceError is an error from the source. It does not unwrap, so that it is never taken for one about analytics or its rows.
type sourceError struct{ cause error }

func (e *sourceError) Error() string        { return "read the source's columns: " + e.cause.Error() }
func (e *sourceError) Is(target error) bool { return errors.Is(e.cause, target) }

// encode prepares changes for the tables. It asks the source for its columns only if there is a sign that they have
// changed: a new schemaVersion, or a row that does not fit them. While the source is down, rows that fit the tables are written.
// It calls awaitWrites before it changes the writers, which an earlier page may still be using.
func (s *Sink) encode(ctx context.Context, tables map[string]pgtable.Table, changes Changes, awaitWrites func() error) (*page, error) {
	version := schemaVersion{snapshots: changes.Snapshots}
	for i, name := range tableNames {
		version.comments[i] = tables[name].Comment
	}
	if s.describedAt != nil && *s.describedAt == version {
		if p := s.newPage(tables, changes); !p.outdated() {
			return p, nil
		}
	}

	if err := awaitWrites(); err != nil {
		return nil, err
	}
	s.describedAt = nil
	definitions, sourceErr := s.readDefinitions(ctx, tables)
	for _, name := range tableNames {
		if !definitions[name].HasKey() {
			return nil, cmp.Or(sourceErr, errors.New("the source's orders have no id column"))
		}
		s.writers[name].Define(definitions[name])
	}
	p := s.newPage(tables, changes)
	if sourceErr == nil {
		s.describedAt = &version
	} else if p.outdated() {
		return nil, sourceErr
	}
	return p, nil
}
