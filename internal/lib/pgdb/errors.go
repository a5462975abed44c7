package pgdb

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
)

// Cause is what an error from PostgreSQL is about, and so what can be done about it.
type Cause int

const (
	// AboutServer is an outage, a failover, a full disk or a lost connection. The same work may succeed later.
	AboutServer Cause = iota
	// AboutLock means that another session was in the way.
	AboutLock
	// AboutStatement means that the statement fails whatever its rows are, as when a table or a privilege is missing.
	AboutStatement
	// AboutRow means that some row was refused, and that the same statement may take other rows.
	AboutRow
)

// CauseOf classifies an error, redacted or not. One that PostgreSQL did not send is AboutServer.
func CauseOf(err error) Cause {
	if redacted, ok := errors.AsType[*redactedError](err); ok {
		return redacted.subject
	}
	refusal, ok := statementError(err)
	if !ok {
		return AboutServer
	}
	class := refusal.Code[:min(2, len(refusal.Code))]
	switch {
	case raisedByUser(refusal), refusal.Routine == "ExecWithCheckOptions": // row security has the code of a missing privilege
		return AboutRow
	case refusal.Code == "55P03" || refusal.Code == "40P01":
		return AboutLock
	case refusal.SeverityUnlocalized != "ERROR" || serverClasses[class]:
		return AboutServer
	case statementClasses[class] && refusal.Where == "": // with a Where, it comes from a trigger, which may run for some rows only
		return AboutStatement
	}
	return AboutRow
}

// These are classes of SQLSTATE, as in appendix A of PostgreSQL's manual. Every other class is about a row.
var (
	serverClasses = map[string]bool{
		"08": true, // connection exception
		"25": true, // invalid transaction state, such as read-only
		"40": true, // transaction rollback
		"53": true, // insufficient resources
		"57": true, // operator intervention
		"58": true, // system error
		"72": true, // snapshot failure
		"F0": true, // configuration file error
		"XX": true, // internal error
	}
	statementClasses = map[string]bool{
		"0A": true, // feature not supported
		"26": true, // invalid statement name
		"3B": true, // savepoint exception
		"3F": true, // invalid schema name
		"42": true, // syntax error or access rule violation
		"55": true, // object not in prerequisite state
	}
)

// statementError finds the server's answer to a statement. A refused login does not count as one.
func statementError(err error) (*pgconn.PgError, bool) {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return nil, false
	}
	return errors.AsType[*pgconn.PgError](err)
}

// raisedByUser reports whether a function ran RAISE or ASSERT. It may then have chosen the code and every text.
func raisedByUser(refusal *pgconn.PgError) bool {
	return refusal.Routine == "exec_stmt_raise" || refusal.Routine == "exec_stmt_assert"
}

// redactedError stands for an error from PostgreSQL. It does not wrap it, so that nobody prints the original by accident.
type redactedError struct {
	subject    Cause
	code, text string
}

func (e *redactedError) Error() string { return e.text }

// Redact replaces an error from PostgreSQL with one whose text quotes no values, and is the same for all rows
// that are refused for one reason. The server's own text is attached by cdc.WithDetail. An error AboutRow
// comes back as cdc.Permanent, and one that PostgreSQL did not send comes back unchanged.
func Redact(err error) error {
	refusal, ok := statementError(err)
	if !ok {
		return err
	}
	redacted := &redactedError{subject: CauseOf(err), code: refusal.Code}
	detail := strings.Join(nonEmpty(refusal.Message, refusal.Detail, refusal.Hint, refusal.Where), "\n")
	switch {
	case redacted.subject == AboutRow:
		redacted.text = fmt.Sprintf("PostgreSQL refused a value with SQLSTATE %s (%s)", refusal.Code, placeOf(refusal))
		return cdc.Permanent(cdc.WithDetail(redacted, detail))
	case redacted.subject != AboutLock && (refusal.Where != "" || strings.HasPrefix(refusal.Code, "XX")):
		redacted.text = fmt.Sprintf("PostgreSQL failed with SQLSTATE %s (%s); its log has the details", refusal.Code, placeOf(refusal))
	default: // the server's own messages of these classes name only tables, roles, files and settings
		redacted.text = refusal.Error()
	}
	return cdc.WithDetail(redacted, detail)
}

// IsDenied reports whether an error from Redact says that a statement lacks a privilege.
func IsDenied(err error) bool {
	redacted, ok := errors.AsType[*redactedError](err)
	return ok && redacted.subject == AboutStatement && redacted.code == "42501"
}

// outermostFunction matches the last line of an error's context, which PostgreSQL writes itself.
var outermostFunction = regexp.MustCompile(`(?:^|\n)PL/pgSQL (function [^(\n]+)\([^\n]*$`)

// placeOf names the objects that an error is about.
func placeOf(refusal *pgconn.PgError) string {
	var names []string
	if refusal.Routine == "ExecWithCheckOptions" {
		return "a row security policy"
	}
	if !raisedByUser(refusal) {
		names = nonEmpty(refusal.TableName, refusal.ColumnName, refusal.DataTypeName, refusal.ConstraintName)
	}
	if function := outermostFunction.FindStringSubmatch(refusal.Where); function != nil {
		names = append(names, function[1])
	}
	return cmp.Or(strings.Join(names, ", "), refusal.Routine)
}

func nonEmpty(texts ...string) (kept []string) {
	for _, text := range texts {
		if text != "" {
			kept = append(kept, text)
		}
	}
	return kept
}
