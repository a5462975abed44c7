// Package mysqlcatalog connects to MySQL or MariaDB with known session settings,
// and reads what the server's catalog says about a table.
package mysqlcatalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/go-sql-driver/mysql"
)

// SessionSetup holds the statements that start every session. They override each default that could change
// or cut short a result, whether it comes from a global variable or from init_connect.
// For example, a global sql_select_limit would drop rows from every query without an error.
//
// Only MySQL runs the comments that begin with a version, and only MariaDB those that begin with M.
var SessionSetup = []string{
	`SET NAMES utf8mb4, time_zone = '+00:00', lc_messages = 'en_US',
		sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES', sql_auto_is_null = 0, sql_safe_updates = 0, sql_quote_show_create = 1,
		autocommit = 1, completion_type = 'NO_CHAIN', wait_timeout = 28800,
		sql_select_limit = 18446744073709551615, max_join_size = 18446744073709551615, sql_big_selects = 1
		/*!80000 , max_execution_time = 0, cte_max_recursion_depth = 1000 */
		/*!80030 , show_gipk_in_create_table_and_information_schema = ON */
		/*M! , max_statement_time = 0, max_recursive_iterations = 1000,
			idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0 */`,
	"COMMIT", // in case init_connect began a transaction
	"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
}

// Open returns a pool whose connections start with SessionSetup. It does not connect.
// Further session variables, such as lock time-outs, go in settings.Params.
func Open(settings *mysql.Config) (*sql.DB, error) {
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(sessionConnector{connector}), nil
}

type sessionConnector struct{ driver.Connector }

func (c sessionConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	for _, statement := range SessionSetup {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, statement, nil); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("set up the session: %w", err)
		}
	}
	return conn, nil
}
