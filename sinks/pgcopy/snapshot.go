package pgcopy

import (
	"context"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// A snapshot's rows are of no single moment: some are newer than the changes that follow them. Only at its end
// do they add up to the table. So unless the table is empty, they go into a twin that nobody reads, along with
// the changes. At the end, one transaction writes the rows that differ and deletes those that the twin lacks.

// snapshotPhase says where the rows of a table's snapshot go.
type snapshotPhase string

const (
	noSnapshot snapshotPhase = ""
	// begun lasts until the table is described and created. No event may be passed over meanwhile.
	begun     snapshotPhase = "begun"
	intoTable snapshotPhase = "into table"
	intoTwin  snapshotPhase = "into twin"
)

// needSnapshot asks for all of a table's rows, and gives up a snapshot that has brought some already.
func (t *table) needSnapshot() {
	if t.state.Snapshot != begun {
		t.state.Frozen = t.state.Frozen || t.state.Snapshot == intoTable
		t.state.Snapshot, t.state.Due, t.twin = noSnapshot, true, nil
	}
}

// loseRows records that a table lacks rows or changes.
func (t *table) loseRows() {
	t.state.Frozen, t.state.HasRows = true, false
	t.needSnapshot()
}

// passOver records that an event of the table could not be written.
func (t *table) passOver() {
	t.state.Snapshot = noSnapshot
	t.loseRows()
}

func (t *table) beginSnapshot(resync bool) {
	t.state.Frozen = t.state.Frozen || resync || t.state.Snapshot == intoTable
	t.state.Snapshot, t.state.Due, t.twin, t.asked, t.overlaps = begun, false, nil, false, false
}

// prepareSnapshot chooses where the rows of a snapshot that has begun go, and keeps the twin's columns like the table's.
func (s *session) prepareSnapshot(ctx context.Context, t *table) error {
	twin := t.layout.Twin(s.twinName(t.name))
	switch t.state.Snapshot {
	case begun:
		empty, err := s.isEmpty(ctx, t.layout)
		if err != nil {
			return err
		}
		if empty {
			t.state.Snapshot, t.state.Frozen, t.state.HasRows = intoTable, false, false
			return s.dropTwin(ctx, t)
		}
	case intoTwin:
		name := s.twinName(t.name)
		found, err := pgtable.Read(ctx, s.conn, name)
		if err != nil || t.layout.HasTwin(found[name]) {
			t.twin = twin
			return err
		}
		empty := false
		if found[name].Exists {
			empty, err = s.isEmpty(ctx, twin)
		}
		if !empty {
			t.needSnapshot()
			return err
		}
	default:
		return nil
	}
	t.state.Snapshot, t.twin = intoTwin, twin
	return twin.CreateTwin(ctx, s.conn)
}

func (s *session) dropTwin(ctx context.Context, t *table) error {
	_, err := s.conn.Exec(ctx, "DROP TABLE IF EXISTS "+quote(s.twinName(t.name)))
	return err
}

// endSnapshot makes the table equal to its twin, if it has one.
func (s *session) endSnapshot(ctx context.Context, t *table) error {
	// From here on, fit must not commit the table's state ahead of the cursor.
	if err := s.flush(ctx); err != nil {
		return err
	}
	switch t.state.Snapshot {
	case begun:
		t.passOver()
	case intoTwin:
		if err := s.merge(ctx, t); err != nil {
			return err
		}
		t.state.Frozen, t.state.HasRows = false, false
	}
	t.state.Snapshot, t.twin = noSnapshot, nil
	return nil
}

func (s *session) merge(ctx context.Context, t *table) error {
	if !t.layout.Keyed() {
		if err := t.layout.AddKey(ctx, s.conn); err != nil {
			return err
		}
	}
	write := func(op changeOp) func([]pgtable.Values) error {
		return func(rows []pgtable.Values) error {
			for _, row := range rows {
				s.pending = append(s.pending, change{table: t, layout: t.layout, op: op, values: row})
			}
			s.part.ShowProgress()
			return s.flush(ctx)
		}
	}
	if err := t.layout.Differences(ctx, s.conn, t.twin, write(deleteOp), write(putOp)); err != nil {
		return err
	}
	return s.dropTwin(ctx, t)
}

// isNotice reports whether an event is about a table as a whole, and changes no row by itself.
func isNotice(op cdc.Op) bool {
	return op == cdc.Describe || op == cdc.SnapshotBegin || op == cdc.SnapshotEnd
}
