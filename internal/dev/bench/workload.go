package main

import (
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
)

const (
	usualTransaction = 100
	longestStatement = 10_000
)

// workload is a backlog of changes, numbered from zero, that the server makes up itself.
type workload struct {
	schema string
	tables []string
	// seed, if given, writes the rows that are there before capture begins.
	seed        func(*database)
	transaction int // changes in each
	statement   statement
	// tls has the server offer TLS, which tailrace and pg_recvlogical then use.
	tls bool
}

// statement makes count changes, starting with the one numbered from.
type statement func(from, count int) string

// numbers creates the table that insertInto selects from.
func numbers() string {
	return "CREATE TABLE numbers (n int PRIMARY KEY); INSERT INTO numbers VALUES " + list(longestStatement, "(%d)")
}

// list joins a format's results for the numbers below count.
func list(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ", ")
}

// insertInto takes expressions in which n is the change's number.
func insertInto(table, expressions string) statement {
	return func(from, count int) string {
		return fmt.Sprintf("INSERT INTO %s SELECT %s FROM (SELECT n + %d AS n FROM numbers WHERE n < %d) AS s", table, expressions, from, count)
	}
}

// write makes changes in transactions of the given size. It turns off waiting for the disk while it
// does, which leaves the log the same.
func (db *database) write(changes, transaction int, statement statement) {
	conn := must(db.Conn(ctx))
	defer conn.Close()
	exec := func(text string) { must(conn.ExecContext(ctx, text)) }

	exec(onEngine(db.server.Engine, "SET synchronous_commit = off", "SET GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 2"))
	for first := 0; first < changes; first += transaction {
		end := min(first+transaction, changes)
		var statements []string
		for from := first; from < end; from += longestStatement {
			statements = append(statements, statement(from, min(longestStatement, end-from)))
		}
		exec("BEGIN;" + strings.Join(statements, ";") + ";COMMIT")
	}
	exec(onEngine(db.server.Engine, "RESET synchronous_commit", "SET GLOBAL sync_binlog = 1, GLOBAL innodb_flush_log_at_trx_commit = 1"))
}

// flushTables does now the housekeeping that the server would otherwise do in the background, where it would slow a measured run.
func (db *database) flushTables(tables ...string) {
	names := strings.Join(tables, ", ")
	if db.server.Engine == pg {
		db.exec("VACUUM ANALYZE "+names, "CHECKPOINT")
	} else {
		db.exec("ANALYZE LOCAL TABLE "+names, "FLUSH TABLES "+names+" FOR EXPORT; UNLOCK TABLES")
	}
}

// reference inserts into order_persons on PostgreSQL, and into products on MySQL.
func reference(engine devdb.Engine, _ int) workload {
	if engine == my {
		return workload{schema: schemas.Analyzer, tables: []string{"products"}, transaction: usualTransaction, statement: products("n", crawled)}
	}
	return workload{
		schema: schemas.Rainbow + "ALTER TABLE order_persons DROP CONSTRAINT order_persons_order_id_fkey",
		tables: []string{"order_persons"}, transaction: usualTransaction,
		statement: insertInto("order_persons", `n + 1, n / 3, 'participant', 'Małgorzata', 'Wiśniewska-' || n % 5000, 'K',
			date '1950-01-01' + n % 20000, 'm.wisniewska' || n || '@poczta.example', '+48 ' || 500000000 + n,
			'ul. Długa ' || n % 200, '00-' || 100 + n % 900, 'Łódź', CASE WHEN n % 5 = 0 THEN 'LDE' || n END`),
	}
}

func oneRowTransactions(engine devdb.Engine, size int) workload {
	w := reference(engine, size)
	w.transaction = 1
	return w
}

func overTLS(engine devdb.Engine, size int) workload {
	w := reference(engine, size)
	w.tls = true
	return w
}

func oneTransaction(engine devdb.Engine, size int) workload {
	w := reference(engine, size)
	w.transaction = size
	return w
}

// updatesAndDeletes updates every row, and then deletes every row.
func updatesAndDeletes(engine devdb.Engine, size int) workload {
	w := reference(engine, size)
	rows, insert := size/2, w.statement
	w.seed = func(db *database) { db.write(rows, longestStatement, insert) }
	w.statement = func(from, count int) string {
		change := onEngine(engine, "UPDATE order_persons SET city = 'Gdańsk'", "UPDATE products SET input_type = 'jan'")
		if from >= rows {
			change = "DELETE FROM " + w.tables[0]
		}
		return fmt.Sprintf("%s WHERE id > %d AND id <= %d", change, from%rows, from%rows+count)
	}
	return w
}

// manyColumns has a key and 33 each of integers, texts and decimals.
func manyColumns(devdb.Engine, int) workload {
	return workload{
		schema: "CREATE TABLE wide (id bigint PRIMARY KEY, " + list(33, "i%[1]d int, t%[1]d varchar(40), d%[1]d decimal(12, 2)") + ")",
		tables: []string{"wide"}, transaction: usualTransaction,
		statement: insertInto("wide", "n, "+list(33, "n + %[1]d, CONCAT('text ', n + %[1]d), n + %[1]d.25")),
	}
}

// largeRows keeps PostgreSQL from compressing its values, which repeat as real ones would not.
func largeRows(engine devdb.Engine, _ int) workload {
	return workload{
		schema: "CREATE TABLE large (id bigint PRIMARY KEY, body " +
			onEngine(engine, "text); ALTER TABLE large ALTER body SET STORAGE EXTERNAL", "mediumtext)"),
		tables: []string{"large"}, transaction: 10,
		statement: insertInto("large", "n, REPEAT(CONCAT('Line ', LPAD(CONCAT(n), 14, '0'), ' '), 5000)"),
	}
}

// manyTables gives each transaction to the next of 200 tables.
func manyTables(devdb.Engine, int) workload {
	w := workload{tables: strings.Split(list(200, "t%d"), ", "), transaction: usualTransaction}
	for _, table := range w.tables {
		w.schema += "CREATE TABLE " + table + " (id bigint PRIMARY KEY, name varchar(40), amount decimal(12, 2), day date);"
	}
	w.statement = func(from, count int) string {
		table := w.tables[from/w.transaction%len(w.tables)]
		return insertInto(table, "n, CONCAT('name ', n), n + 0.25, DATE '2026-01-01'")(from, count)
	}
	return w
}
