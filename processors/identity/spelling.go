package identity

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// valuesQuery lists a column's values, the commonest first. It reads only a table's start, to be harmless on a large one.
const valuesQuery = `SELECT v FROM (SELECT %s AS v FROM %s t LIMIT 100000) s WHERE v IS NOT NULL GROUP BY v ORDER BY count(*) DESC, v`

// checkSpellings warns if the source's rows never have the sold status or the orderer's role.
// The pipeline would run without an error, and give no customers or leave every order without one.
func checkSpellings(ctx context.Context, c *config.Config) (findings []cdc.Finding, err error) {
	type spelling struct {
		table               config.Table
		column, key, effect string
		known               func(string) bool
	}
	settings := c.Identity
	spellings := []spelling{{settings.Orders.Table, settings.Orders.Status, "sold_status", "no order would count", settings.Sold}}
	if persons := settings.Persons; persons != nil {
		isOrderer := func(role string) bool { return settings.Roles.Of(role) == config.Orderer }
		spellings = append(spellings, spelling{persons.Table, persons.Role, "roles.orderer", "no order would get a customer_id", isOrderer})
	}

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	source, read := c.Sources[settings.Source], postgresValues
	if source.Engine() == config.MySQL {
		read = mysqlValues
	}
	for _, s := range spellings {
		values, err := read(ctx, source.URL, cdc.TableName{Schema: s.table.Schema, Name: s.table.Name}, s.column)
		if err != nil {
			return findings, fmt.Errorf("read column %s of %s: %w", s.column, s.table, err)
		}
		if len(values) > 0 && !slices.ContainsFunc(values, s.known) {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("no sampled row of %s has identity.%s in column %q, so %s", s.table, s.key, s.column, s.effect),
				Fix:     fmt.Sprintf("set identity.%s to the source's word for it; the commonest are %.40q", s.key, values[:min(len(values), 10)]),
			})
		}
	}
	return findings, nil
}

func postgresValues(ctx context.Context, url string, table cdc.TableName, column string) ([]string, error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, fmt.Sprintf(valuesQuery, pgx.Identifier{column}.Sanitize()+"::text", pgx.Identifier{table.Schema, table.Name}.Sanitize()))
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func mysqlValues(ctx context.Context, url string, table cdc.TableName, column string) (values []string, err error) {
	db, err := mysqldb.Open(url, mysqldb.Zones{})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	query := fmt.Sprintf(valuesQuery, (&mysqldb.Column{Name: column}).Of("t"), (&mysqldb.Table{Name: table}).SQL())
	err = db.Each(ctx, query, nil, func(row mysqldb.Row) { values = append(values, row.String(0)) })
	return values, err
}
