package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// Check tests the store, analytics and the mapping, and changes nothing. The error
// names what could not be reached; the findings about the rest hold all the same.
func (p *Pipeline) Check(ctx context.Context) ([]cdc.Finding, error) {
	ofStore, storeErr := p.checkStore(ctx)
	ofSink, sinkErr := p.sink.Check(ctx, func() (analytics.Issuer, error) { return p.issuer(ctx) })
	findings := slices.Concat(ofStore, ofSink)
	tables, sourceErr := p.describe(ctx)
	if sourceErr == nil {
		findings = append(findings, checkMapping(p.settings, tables)...)
	}
	if !p.source.Snapshots() {
		findings = append(findings, cdc.Finding{
			Warning: true,
			Problem: fmt.Sprintf("source %s takes no snapshot, so orders placed before the first start have no customers", p.source.Name),
			Fix:     "tailrace snapshot " + p.source.Name,
		})
	}
	return findings, errors.Join(storeErr, sinkErr, sourceErr)
}

func (s *database) checkStore(ctx context.Context) ([]cdc.Finding, error) {
	const setting = "identity.store"
	findings, err := s.db.CheckSchema(ctx, setting)
	if err != nil {
		return nil, err
	}
	var present []string
	err = s.db.QueryRow(ctx, `SELECT ARRAY(SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename = ANY($1))`,
		append([]string{migrationsTable}, storeTables...)).Scan(&present)
	if len(present) > 0 && !slices.Contains(present, migrationsTable) {
		findings = append(findings, cdc.Finding{
			Problem: fmt.Sprintf("the current schema of %s already has a table %s, which tailrace did not create and will not touch", setting, present[0]),
			Fix:     pgdb.OtherSchema(setting),
		})
	}
	return findings, err
}

// issuer does not migrate the store. One without tables has given out no id.
func (s *database) issuer(ctx context.Context) (issuer analytics.Issuer, err error) {
	var exists bool
	if err = s.db.QueryRow(ctx, `SELECT to_regclass('identity_totals') IS NOT NULL, quote_ident(coalesce(current_schema(), ''))`).Scan(&exists, &issuer.Schema); exists {
		err = s.db.QueryRow(ctx, selectIssuer).Scan(&issuer.Store, &issuer.Schema, &issuer.LastID)
	}
	return issuer, err
}

// storeTables are those that the migrations create.
var storeTables = config.StoreTables

// sourceTable is a mapped table with its captured columns.
type sourceTable struct {
	cdc.TableInfo
	names []string
}

func findTable(tables []cdc.TableInfo, mapped config.Table) (sourceTable, bool) {
	at := slices.IndexFunc(tables, func(t cdc.TableInfo) bool { return t.Name == tableName(mapped) })
	if at < 0 {
		return sourceTable{}, false
	}
	table := sourceTable{TableInfo: tables[at]}
	table.Columns = slices.DeleteFunc(slices.Clone(table.Columns), func(c cdc.ColumnInfo) bool { return !mapped.Wants(c.Name) })
	for _, column := range table.Columns {
		table.names = append(table.names, column.Name)
	}
	return table, true
}

// checkMapping leaves a missing table, or one without a key, to the source's own check.
func checkMapping(settings *config.Identity, tables []cdc.TableInfo) []cdc.Finding {
	var findings []cdc.Finding
	if orders, found := findTable(tables, settings.Orders.Table); found {
		findings = orders.checkColumns("identity.orders", settings.Orders.Columns())
		for i := range settings.PersonColumns {
			findings = append(findings, orders.checkColumns(fmt.Sprint("identity.person_columns.", i), settings.PersonColumns[i].Columns())...)
		}
		if id := settings.Orders.ID; len(orders.Key) > 0 && !slices.Equal(orders.Key, []string{id}) {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("identity.orders.id is %q, but it must be the whole primary key of %s, which is %q: a delete carries nothing else", id, orders.Name, orders.Key),
				Fix:     "name the primary key's one column in identity.orders.id",
			})
		}
	}
	if settings.Persons == nil {
		return findings
	}
	if persons, found := findTable(tables, settings.Persons.Table); found {
		findings = append(findings, persons.checkColumns("identity.persons", settings.Persons.Columns())...)
		if id := settings.Persons.ID; len(persons.Key) > 0 && !slices.Contains(persons.Key, id) {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("identity.persons.id is %q, but it must be in the primary key of %s, which is %q: a delete carries nothing else", id, persons.Name, persons.Key),
				Fix:     "name a column of the primary key in identity.persons.id",
			})
		}
	}
	return findings
}

// checkColumns only warns of an optional column that nobody mapped and that the source does not have.
func (t sourceTable) checkColumns(section string, mapped []config.MappedColumn) []cdc.Finding {
	var findings []cdc.Finding
	for _, column := range mapped {
		names := column.Names()
		for _, name := range names {
			if slices.Contains(t.names, name) {
				continue
			}
			findings = append(findings, cdc.Finding{
				Warning: !column.Required && name == column.Key && len(names) == 1,
				Problem: fmt.Sprintf("table %s has no captured column %q for %s.%s", t.Name, name, section, column.Key),
				Fix:     fmt.Sprintf("set %s.%s to the one that holds it, of %q (letter case matters)", section, column.Key, t.names),
			})
		}
	}
	return findings
}

// shape tells analytics what the source's tables look like now.
func (p *Pipeline) shape(ctx context.Context) (analytics.Shape, error) {
	tables, err := p.describe(ctx)
	if err != nil {
		return analytics.Shape{}, err
	}
	orders, _ := findTable(tables, p.settings.Orders.Table)
	shape := analytics.Shape{Engine: p.source.Engine(), Orders: orders.Columns, Key: p.settings.Orders.ID, PersonID: "text"}
	if !slices.Contains(orders.names, shape.Key) {
		return shape, fmt.Errorf("table %s with column %q does not exist", p.settings.Orders.Table, shape.Key)
	}
	if p.settings.Persons == nil {
		return shape, nil
	}
	persons, found := findTable(tables, p.settings.Persons.Table)
	if !found {
		return shape, fmt.Errorf("table %s does not exist", p.settings.Persons.Table)
	}
	for _, column := range persons.Columns {
		if slices.Equal(persons.Key, []string{column.Name}) {
			shape.PersonID = column.Type
		}
	}
	return shape, nil
}
