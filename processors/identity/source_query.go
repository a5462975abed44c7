package identity

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// querySource reads a table of the source, for `check` and the imports. The running pipeline never does.
//
// query has a %s for the columns and one for the table, which it must call t. visit gets each row's
// values as text, with "" for NULL, in a slice that is used again.
func querySource(ctx context.Context, source *config.Source, query string, table config.Table, columns []string, visit func([]string) error) error {
	if source.Engine() == config.MySQL {
		return queryMySQL(ctx, source.URL, query, table, columns, visit)
	}
	return queryPostgres(ctx, source.URL, query, table, columns, visit)
}

func queryPostgres(ctx context.Context, url, query string, table config.Table, columns []string, visit func([]string) error) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	values := make([]string, len(columns))
	for i, name := range columns { // JSON spells dates the same under every DateStyle
		values[i] = `to_json(` + pgx.Identifier{"t", name}.Sanitize() + `) #>> '{}'`
	}
	rows, _ := conn.Query(ctx, fmt.Sprintf(query, strings.Join(values, ", "), pgx.Identifier{table.Schema, table.Name}.Sanitize()))
	defer rows.Close()
	for rows.Next() {
		for i, value := range rows.RawValues() {
			values[i] = string(value)
		}
		if err := visit(values); err != nil {
			return err
		}
	}
	return rows.Err()
}

func queryMySQL(ctx context.Context, url, query string, table config.Table, columns []string, visit func([]string) error) error {
	db, err := mysqldb.Open(url, mysqldb.Zones{})
	if err != nil {
		return err
	}
	defer db.Close()
	values := make([]string, len(columns))
	for i, name := range columns {
		values[i] = (&mysqldb.Column{Name: name}).Of("t")
	}
	var visitErr error
	err = db.Each(ctx, fmt.Sprintf(query, strings.Join(values, ", "), (&mysqldb.Table{Name: tableName(table)}).SQL()), nil, func(row mysqldb.Row) {
		for i := range values {
			values[i] = row.String(i)
		}
		if visitErr == nil {
			visitErr = visit(values)
		}
	})
	if visitErr != nil {
		return visitErr
	}
	return err
}
