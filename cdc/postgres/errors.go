package postgres

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailrace/tailrace/cdc"
)

// SQLSTATE codes.
const (
	protocolViolation       = "08P01"
	invalidByteSequence     = "22021"
	untranslatableCharacter = "22P05"
	insufficientPrivilege   = "42501"
	undefinedTable          = "42P01"
	undefinedObject         = "42704"
	tooManyConnections      = "53300"
	lockNotAvailable        = "55P03"
	ioError                 = "58030"
	objectInUse             = "55006"
)

// sqlState returns the code of an error that the server sent, or "" for any other error.
func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

func hasCode(err error, code string) bool { return sqlState(err) == code }

// isRefusal reports whether the server answered with an error that the same request would meet again.
// The others are outages: a lost connection (class 08), a conflict with another transaction (40), a lack of
// memory, disk or connections (53), a shutdown or a cancellation (57), and something that is in use or locked.
func isRefusal(err error) bool {
	code := sqlState(err)
	return len(code) == 5 && !slices.Contains([]string{"08", "40", "53", "57"}, code[:2]) && code != objectInUse && code != lockNotAvailable
}

// withoutValues is for the errors of statements that read rows. The server's text may quote a row, as in
// `invalid input syntax for type integer: "Nowak"`, so the result gives only the code and the server's function.
// Outages, and missing privileges, files and objects, quote only names, and keep their text.
func withoutValues(err error) error {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !isRefusal(err) || slices.Contains([]string{insufficientPrivilege, undefinedObject}, failure.Code) ||
		slices.Contains([]string{"55", "58"}, failure.Code[:2]) {
		return err
	}
	return &pgconn.PgError{
		Severity: failure.Severity, Code: failure.Code,
		Message: fmt.Sprintf("PostgreSQL failed in %s; its own log has the details", failure.Routine),
	}
}

// decodingFailure is an error that the server met while it decoded the WAL, and how often it has in a row.
type decodingFailure struct {
	code  string
	after pglogrepl.LSN
	count int
}

// gapIfStuck takes an error of replication that had got as far as an LSN. If the server keeps failing there, as it does when a
// WAL file is missing or the publication did not exist at that point, only a new slot gets past it. Then the result is a gap.
func (s *Source) gapIfStuck(err error, after pglogrepl.LSN) error {
	const tries = 3
	if !isRefusal(err) || hasCode(err, insufficientPrivilege) || hasCode(err, ioError) { // those two can be put right
		return err
	}
	failure := &decodingFailure{code: sqlState(err), after: after, count: 1}
	if last := s.lastFailure.Load(); last != nil && last.code == failure.code && last.after == after {
		failure.count += last.count
	}
	s.lastFailure.Store(failure)
	if failure.count < tries {
		return err
	}
	return cdc.Gap("the server cannot decode its WAL after %s: %v", after, err)
}
