package pgcopy

import (
	"context"
	"reflect"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Inspections come this often, but take no more than a fiftieth of the time.
const (
	inspectEvery = 2 * time.Second
	inspectShare = 50
)

// inspect looks for what has happened in the database behind the session's back:
// a restore, or a table that was dropped, emptied, altered or freed of an obstacle.
func (s *session) inspect(ctx context.Context) error {
	started := time.Now()
	err := pgtable.Send(ctx, s.conn, pgtable.Require(errFenced, `SELECT FROM `+s.stateTable()+` WHERE `+isOurs, toJSON(s.committed)))
	if err != nil {
		return err
	}
	var (
		copied []*table
		names  []cdc.TableName
	)
	for _, t := range s.tables {
		if t.wanted && t.description != nil {
			copied, names = append(copied, t), append(names, s.Destination(t.name))
		}
	}
	found, err := pgtable.Read(ctx, s.conn, names...)
	if err != nil {
		return err
	}
	took := time.Since(started)
	for i, t := range copied {
		if blocked := len(t.findings) > 0 && !t.refused; blocked || !reflect.DeepEqual(found[names[i]], t.seen) {
			if err := s.fit(ctx, t, leaveIfMissing); err != nil {
				return err
			}
		}
	}
	s.inspectAt = time.Now().Add(max(inspectEvery, inspectShare*took))
	s.report(ctx)
	s.inspectLinks(ctx)
	if s.reached != s.committed {
		return nil // the tables may be about to lose rows
	}
	if err := s.findEmptied(ctx); err != nil {
		return err
	}
	return s.commitState(ctx)
}

// findEmptied has those tables read again that have lost all their rows, although the source deleted none.
func (s *session) findEmptied(ctx context.Context) error {
	var (
		tables []*table
		tests  []string
	)
	for _, t := range s.sortedTables() {
		if t.layout != nil {
			tables, tests = append(tables, t), append(tests, "EXISTS (SELECT FROM "+t.seen.Quoted()+")")
		}
	}
	var hasRows []bool
	if err := s.conn.QueryRow(ctx, "SELECT ARRAY["+strings.Join(tests, ", ")+"]::boolean[]").Scan(&hasRows); err != nil {
		return err
	}
	for i, t := range tables {
		if t.state.HasRows && !hasRows[i] {
			zerolog.Ctx(ctx).Warn().Stringer("table", s.Destination(t.name)).Msg("a table of the copy was emptied, so it is read again")
			t.loseRows()
		}
		t.state.HasRows = hasRows[i]
	}
	return nil
}

// confirm serves `tailrace wait`. It returns once an inspection has found that no table waits
// for its rows, or when the asker's context ends. That must not end a query, which would break the connection.
func (s *session) confirm(ctx, asker context.Context) error {
	var waiting bool
	look := func(context.Context) error {
		waiting = s.refilling || len(s.dueTables()) > 0
		return nil
	}
	for err := s.work(ctx, s.inspect); ; err = clock.Sleep(asker, 10*time.Millisecond) {
		if err == nil {
			err = s.work(ctx, look)
		}
		if err != nil || !waiting {
			return err
		}
	}
}
