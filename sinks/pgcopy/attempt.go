package pgcopy

import (
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// attempt is one try at writing some changes. It folds them into a few statements for each table.
type attempt struct {
	*session
	ctx context.Context //nolint:containedctx // an attempt lasts for one call
	// careful says not to rely on a new row's key being free.
	careful bool

	// statements have yet to be sent. After them come the folded changes, in the order
	// in which their tables were first changed, and then the cascades from deleted parents.
	statements []pgtable.Statement
	layouts    []*pgtable.Layout
	folded     map[*pgtable.Layout]*pgtable.Changes
	deletions  []deletion
}

func (s *session) newAttempt(ctx context.Context) *attempt {
	return &attempt{session: s, ctx: ctx, folded: map[*pgtable.Layout]*pgtable.Changes{}}
}

var errReplaced = errors.New("a table of the copy has just been replaced")

// run writes the changes and then runs some more statements. After a cdc.Permanent error, all of that is undone.
func (a *attempt) run(changes []change, then []pgtable.Statement) error {
	start, finish, undo := beginTx, []pgtable.Statement{pgtable.CheckConstraints}, "ROLLBACK"
	wasInTx := a.inTx
	if wasInTx {
		start, finish, undo = pgtable.SQL("SAVEPOINT attempt"), append(finish, pgtable.SQL("RELEASE attempt")), "ROLLBACK TO attempt; RELEASE attempt"
	}
	a.inTx, a.statements = true, []pgtable.Statement{start, pgtable.DeferConstraints}
	err := a.fold(changes)
	if err == nil {
		a.statements = slices.Concat(a.statements, a.requireSameTables(), finish)
		if !wasInTx { // otherwise an error in these would come after the savepoint's release
			a.statements, then = append(a.statements, then...), nil
		}
		err = a.send()
	}
	if cdc.IsPermanent(err) {
		a.inTx = wasInTx
		if _, err := a.conn.Exec(a.ctx, undo); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return pgtable.Send(a.ctx, a.conn, then...)
}

func (a *attempt) fold(changes []change) error {
	for i := range changes {
		c := &changes[i]
		if c.op == cascadeOp {
			if err := a.addCascade(c.cascade); err != nil {
				return err
			}
			continue
		}
		// A cascade must not reach a row that was written after it. Deleting by key gives the same result in either order.
		if d := c.table.description; len(a.deletions) > 0 && len(d.Cascades) > 0 && (c.op != deleteOp || len(d.Key) == 0) {
			if err := a.drain(); err != nil {
				return err
			}
		}
		switch folded := a.changesOf(c.layout); {
		case c.op == insertOp && !a.careful:
			folded.Insert(c.values)
		case c.op == insertOp, c.op == putOp:
			folded.Put(c.values)
		case c.op == deleteOp:
			folded.Delete(c.values)
		case c.op == moveOp:
			folded.Move(c.old, c.values)
		case c.op == clearOp:
			folded.Clear()
		}
	}
	return a.drain()
}

func (a *attempt) changesOf(layout *pgtable.Layout) *pgtable.Changes {
	folded := a.folded[layout]
	if folded == nil {
		folded = layout.NewChanges()
		a.folded[layout], a.layouts = folded, append(a.layouts, layout)
	}
	return folded
}

// drain turns all that has been folded into statements.
func (a *attempt) drain() error {
	for _, layout := range a.layouts {
		a.statements = append(a.statements, a.folded[layout].Statements()...)
	}
	deletions := a.deletions
	a.deletions = nil
	for _, d := range deletions {
		if err := a.repeat(d.link, d.parents, nil); err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) send() error {
	statements := a.statements
	a.statements = nil
	return pgtable.Send(a.ctx, a.conn, statements...)
}

// requireSameTables fails if a table that was written is not the one that the last inspection saw, and so may be a user's.
func (a *attempt) requireSameTables() []pgtable.Statement {
	var (
		names []string
		oids  []uint32
	)
	for _, layout := range a.layouts {
		if layout.Table.OID != 0 { // a twin has none
			names, oids = append(names, layout.Table.Quoted()), append(oids, layout.Table.OID)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []pgtable.Statement{pgtable.Require(errReplaced, `SELECT WHERE $1::text[]::regclass[]::oid[] = $2::oid[]`, names, oids)}
}
