package mysqldb

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// Cause says what an error is about, and so what can be done about it.
type Cause int

const (
	// Outage means that the connection or the server failed, whatever the statement. It also stands for no error.
	Outage Cause = iota
	// Deadlock means that the server rolled the statement back in favour of another. It can be retried at once.
	Deadlock
	// Locked means that another session holds a lock on a row or on the table.
	Locked
	// RowRefused means that a value, a constraint or a trigger's SIGNAL ruled out one of the rows.
	RowRefused
	// StatementRefused is any other answer. It may be about the whole table, such as a missing privilege, or about
	// one row, such as a trigger's failing query. To find out which, run the statement again on no rows.
	StatementRefused
)

// outageNumbers are the failures of the server that have no SQLSTATE of their own.
var outageNumbers = []uint16{
	1021, 1114, 1030, // the disk or a table is full, or the storage engine failed
	1041, 1206, 1637, 1203, 1226, // out of memory, of locks, of transaction slots, or of the user's quota
	1180, 1598, 3100, // the commit, the binlog or a replication plugin failed
	3024, 3169, 4031, // the statement or the session was ended
}

// CauseOf classifies an error. It looks at the SQLSTATE first, since a trigger's SIGNAL may choose any number.
func CauseOf(err error) Cause {
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	if !answered {
		return Outage
	}
	const signal, lockTimeout, noWait, snapshotConflict = 1644, 1205, 3572, 1020
	switch class := string(answer.SQLState[:2]); {
	case answer.Number == signal, class == "22", class == "23", class == "45":
		return RowRefused
	case class == "40", answer.Number == snapshotConflict:
		return Deadlock
	case answer.Number == lockTimeout, answer.Number == noWait:
		return Locked
	case isConnectionClass(answer), class == "70", string(answer.SQLState[:]) == "HY001", slices.Contains(outageNumbers, answer.Number):
		return Outage
	}
	return StatementRefused
}

// isConnectionClass reports whether the server has refused or lost the session. Such an error quotes no row.
func isConnectionClass(answer *mysql.MySQLError) bool {
	class := string(answer.SQLState[:2])
	return class == "08" || class == "28"
}

// accessNumbers are the errors that a GRANT or a schema change repairs: a privilege, a database, a table or a column is missing.
var accessNumbers = []uint16{1044, 1142, 1143, 1049, 1146, 1054}

// IsAccessError reports whether a privilege, or something that the statement names, is missing.
func IsAccessError(err error) bool {
	return mysqlcatalog.HasCode(err, accessNumbers...)
}

// Redact replaces the server's text, which may quote a key or a row, with the error's number.
// cdc.DetailOf still gives the text, and CauseOf the cause. Errors of the connection are left as they are.
func Redact(err error) error {
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	if !answered || CauseOf(err) == Outage && isConnectionClass(answer) {
		return err
	}
	return cdc.WithDetail(&redactedError{answer}, strings.ToValidUTF8(answer.Message, "?"))
}

type redactedError struct{ answer *mysql.MySQLError }

func (e *redactedError) Error() string {
	return fmt.Sprintf("MySQL error %d, SQLSTATE %s", e.answer.Number, e.answer.SQLState[:])
}

func (e *redactedError) Unwrap() error { return e.answer }
