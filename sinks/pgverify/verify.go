// Package pgverify compares a table that tailrace writes in PostgreSQL with the rows that it
// should have, while both are changing. docs/verify.md describes that for users.
//
//	verify.go    the steps for one table: compare, repair, compare again
//	compare.go   finds suspects, which are keys whose hashes differ, one range of keys at a time
//	confirm.go   clears the suspects that were only in flight, by the rules in suspect.go
//	mend.go      writes the right rows
//	source.go    reads a table of the source, and relation.go has the SQL that hashes rows
//
// Values are never compared in Go. The expected rows go through the code that writes the table and are sent to its server,
// which hashes them like its own. Where the source is PostgreSQL too, it hashes its rows itself, and only suspects are sent.
package pgverify

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Verifier compares the tables of one destination.
type Verifier struct {
	processors.Verification
	// Stream is that of the source.
	Stream *stream.Stream
	// Connect returns a connection to the destination that has pgtable.ExactSettings.
	Connect func(context.Context) (*pgx.Conn, error)
}

// Table is a table of the destination, and the way to the rows that it should have.
type Table struct {
	Layout *pgtable.Layout
	// Columns names those to compare, by their Source. It includes the key.
	Columns []string

	// Ignore lists the kinds of difference that another comparison is to find.
	Ignore []processors.DifferenceKind

	// Either Source or Derived is set.
	Source  *Source
	Derived *Derived

	// Resend, if set, has the table's usual writer write the rows with some keys again.
	// Otherwise the table must be an exact copy of the Source, and a repair writes to it directly.
	Resend func(ctx context.Context, keys [][]string) error
}

// Derived is rows that are worked out from a source's, so that the stream has no events of them.
type Derived struct {
	Read func(ctx context.Context, visit func(pgtable.Row) error) error
	// Affected returns a test for the keys of the rows that a part of the stream may have changed.
	Affected func(context.Context, stream.Range) (func(key []string) bool, error)
}

// Subject is a table to verify.
type Subject struct {
	Name string
	// Open describes the table as it is now. It is called for each attempt, since either side may be altered meanwhile.
	Open func(ctx context.Context, destination *pgx.Conn) (Table, error)
	// ReadAgain asks for all of the table to be written again. It is the repair of last resort.
	ReadAgain func(context.Context) error
}

// MisfitError says why a table cannot hold its rows at all. Unless it passes, that counts as a difference.
type MisfitError string

func (e MisfitError) Error() string { return string(e) }

// Verify compares each table, and repairs it if that was asked for.
func (v Verifier) Verify(ctx context.Context, subjects []Subject) ([]processors.Comparison, error) {
	s := &session{Verifier: v}
	defer s.close(ctx)
	v.CatchUp(ctx) // a backlog would make suspects of many rows
	results := make([]processors.Comparison, len(subjects))
	for i, subject := range subjects {
		if err := s.connect(ctx); err != nil {
			return nil, err
		}
		results[i] = s.compare(ctx, subject, v.Repair)
		if v.Repair && results[i].Differs() && !results[i].Unconfirmed {
			if err := s.finishRepair(ctx, subject); err != nil {
				results[i].Error = "not repaired: " + err.Error()
			} else {
				results[i].Repaired, results[i].Error = true, ""
			}
		}
	}
	return results, ctx.Err()
}

// session is a Verifier with two connections to the destination. One reads its tables while the other hashes expected rows.
type session struct {
	Verifier
	reading, hashing *pgx.Conn
}

// connect replaces the connections that are closed, as they are after a query was cancelled.
func (s *session) connect(ctx context.Context) error {
	for _, conn := range []**pgx.Conn{&s.reading, &s.hashing} {
		if *conn == nil || (*conn).IsClosed() {
			opened, err := s.Connect(ctx)
			if err != nil {
				return err
			}
			*conn = opened
		}
	}
	return nil
}

func (s *session) close(ctx context.Context) {
	for _, conn := range []*pgx.Conn{s.reading, s.hashing} {
		if conn != nil {
			_ = conn.Close(ctx) // nothing is left to commit
		}
	}
}

// compare makes a few attempts, since one fails if a table is altered at the time.
func (s *session) compare(ctx context.Context, subject Subject, mend bool) processors.Comparison {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		result, err := s.attempt(ctx, subject, mend)
		if result.Table = subject.Name; err == nil {
			return result
		}
		caughtUp := s.CatchUp(ctx)
		if caughtUp && attempt < attempts && ctx.Err() == nil {
			continue
		}
		if misfit, ok := errors.AsType[MisfitError](err); ok {
			return processors.Comparison{Table: subject.Name, Problem: misfit.Error(), Unconfirmed: !caughtUp}
		}
		return processors.Comparison{Table: subject.Name, Error: pgdb.Redact(err).Error()}
	}
}

var (
	errStillDiffers = errors.New("it differs even after all its rows were written again; see `tailrace status` and `tailrace dead-letters list`, and look for triggers on it")
	errUnfinished   = errors.New("the repair is under way; run `tailrace wait`, and verify again")
)

// finishRepair proves that a table whose rows were mended one by one is right now. If it is not, it has all of it written again.
func (s *session) finishRepair(ctx context.Context, subject Subject) error {
	err := s.requireEqual(ctx, subject)
	if !errors.Is(err, errStillDiffers) {
		return err
	}
	if err := subject.ReadAgain(ctx); err != nil {
		return err
	}
	return s.requireEqual(ctx, subject)
}

func (s *session) requireEqual(ctx context.Context, subject Subject) error {
	if !s.CatchUp(ctx) {
		return errUnfinished
	}
	switch result := s.compare(ctx, subject, false); {
	case result.Error != "":
		return errors.New(result.Error)
	case result.Unconfirmed:
		return errUnfinished
	case result.Differs():
		return errStillDiffers
	}
	return nil
}
