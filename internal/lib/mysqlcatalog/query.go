package mysqlcatalog

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"
)

// Querier is a connection or a pool of them.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// EachRow scans each row of a result into dest, and calls visit.
// It ignores any further columns, since SHOW statements gain some with every release.
func EachRow(ctx context.Context, db Querier, query string, args, dest []any, visit func()) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	for len(dest) < len(columns) {
		dest = append(dest, new(sql.RawBytes))
	}
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

// HasCode reports whether the server answered a query, or a request for the binlog, with one of these error codes.
func HasCode(err error, codes ...uint16) bool {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return slices.Contains(codes, refusal.Number)
	}
	refusal, ok := errors.AsType[*gomysql.MyError](err)
	return ok && slices.Contains(codes, refusal.Code)
}

// IsDenied reports whether the user lacked a privilege.
func IsDenied(err error) bool {
	return HasCode(err, gomysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, gomysql.ER_ACCESS_DENIED_ERROR, gomysql.ER_DBACCESS_DENIED_ERROR,
		gomysql.ER_TABLEACCESS_DENIED_ERROR, gomysql.ER_COLUMNACCESS_DENIED_ERROR, gomysql.ER_PROCACCESS_DENIED_ERROR)
}

// IsMissing reports whether a table or its database does not exist.
func IsMissing(err error) bool {
	return HasCode(err, gomysql.ER_NO_SUCH_TABLE, gomysql.ER_BAD_DB_ERROR)
}
