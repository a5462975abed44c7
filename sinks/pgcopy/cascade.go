package pgcopy

import (
	"context"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// MySQL logs the change of a parent row, and not what foreign keys then do to its children. The copy does the same
// to its own rows, level by level. cascade_limits.go has the cases in which it cannot.

// link is a cascade from a parent table to a child table.
type link struct {
	cdc.Cascade
	child *table
	// lookup finds the children. It is nil if a column of the foreign key is not captured, in either table.
	lookup pgtable.Lookup
	// parentColumns are ParentColumns as the parent's events spell them.
	parentColumns []string
}

// cascade is a parent row's delete or update, with its values in the link's columns. next is nil for a delete.
type cascade struct {
	link      *link
	old, next pgtable.Tuple
}

// deletion is the deleted parents whose children one link has yet to reach.
type deletion struct {
	link    *link
	parents []pgtable.Tuple
}

// linksFrom returns the links that have the table as their parent.
func (s *session) linksFrom(parent cdc.TableName) []*link {
	if s.links == nil {
		s.links = map[cdc.TableName][]*link{}
		for _, child := range s.sortedTables() {
			for i := 0; child.description != nil && i < len(child.description.Cascades); i++ {
				l := s.newLink(child, child.description.Cascades[i])
				s.links[l.Parent] = append(s.links[l.Parent], l)
			}
		}
	}
	return s.links[parent]
}

func (s *session) newLink(child *table, c cdc.Cascade) *link {
	l := &link{Cascade: c, child: child}
	if parent := s.tables[c.Parent]; parent != nil && parent.description != nil {
		if l.parentColumns = lookupOf(parent.description, c.ParentColumns).Sources(); l.parentColumns != nil {
			l.lookup = lookupOf(child.description, c.Columns)
		}
	}
	return l
}

// action returns what becomes of the children when their parent is deleted, or else updated.
func (l *link) action(deleted bool) cdc.CascadeAction {
	if deleted {
		return l.OnDelete
	}
	return l.OnUpdate
}

// onward returns the links along which a change to the children goes on. deleted says that they are deleted, and not updated.
func (s *session) onward(l *link, deleted bool) (links []*link) {
	for _, next := range s.linksFrom(l.child.name) {
		if next.action(deleted) != "" && (deleted || shareAny(next.parentColumns, l.lookup.Sources())) {
			links = append(links, next)
		}
	}
	return links
}

func shareAny(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

// addCascades adds a pending change for each link that an event sets off.
func (s *session) addCascades(ctx context.Context, e *cdc.Event) error {
	before := e.Before
	switch {
	case e.Op == cdc.Delete && e.Moved: // the update is complete with the next event
		s.movedFrom = before
		return nil
	case e.OldKey != "":
		before = s.movedFrom
	}
	if before == "" || e.NoCascade {
		return nil
	}
	deleted := e.Op == cdc.Delete
	for _, l := range s.linksFrom(e.Table) {
		old, next := valuesOf(before, l.parentColumns), valuesOf(e.After, l.parentColumns)
		if l.action(deleted) == "" || !deleted && slices.EqualFunc(old, next, func(a, b gjson.Result) bool { return a.Raw == b.Raw }) {
			continue
		}
		if s.foresee(l, deleted, true, map[foreseen]bool{}); l.lookup == nil || l.child.layout == nil {
			continue
		}
		c := &cascade{link: l}
		err := s.withWiderColumns(ctx, l.child, func() (err error) {
			if c.old, err = l.child.layout.EncodeTuple(l.lookup, old); err == nil && !deleted {
				c.next, err = l.child.layout.EncodeTuple(l.lookup, next)
			}
			return err
		})
		if err != nil {
			return err
		}
		s.pending = append(s.pending, change{table: l.child, op: cascadeOp, cascade: c, seq: e.Seq, raw: e.Raw})
	}
	return nil
}

func valuesOf(row cdc.Row, columns []string) (values []gjson.Result) {
	for _, column := range columns {
		values = append(values, row.Get(column))
	}
	return values
}

// addCascade gathers deletes, so that one statement can serve many. An update goes by itself, since the next may depend on it.
func (a *attempt) addCascade(c *cascade) error {
	if c.next != nil {
		if err := a.drain(); err != nil {
			return err
		}
		return a.repeat(c.link, []pgtable.Tuple{c.old}, c.next)
	}
	at := slices.IndexFunc(a.deletions, func(d deletion) bool { return d.link == c.link })
	if at < 0 {
		at, a.deletions = len(a.deletions), append(a.deletions, deletion{link: c.link})
	}
	a.deletions[at].parents = append(a.deletions[at].parents, c.old)
	return nil
}

// repeat does to the children of some parents what MySQL did, and then to theirs. next is nil if the parents were deleted.
func (a *attempt) repeat(l *link, parents []pgtable.Tuple, next pgtable.Tuple) error {
	a.readAgainIfInDoubt(l, parents, next == nil)
	if l.action(next == nil) == cdc.SetNull {
		next = l.lookup.NullTuple()
	}
	onward := slices.DeleteFunc(a.onward(l, next == nil), func(o *link) bool { return o.lookup == nil })
	children := make([][]pgtable.Tuple, len(onward))
	for _, layout := range l.child.targets() {
		for i, o := range onward {
			a.statements = append(a.statements, layout.SelectMatching(l.lookup, parents, o.parentColumns, &children[i]))
		}
		if next == nil {
			a.statements = append(a.statements, layout.DeleteMatching(l.lookup, parents))
		} else {
			a.statements = append(a.statements, layout.UpdateMatching(l.lookup, parents, next))
		}
	}
	if len(onward) == 0 {
		return nil
	}
	if err := a.send(); err != nil {
		return err
	}
	for i, o := range onward {
		if err := a.repeatOnward(l, o, children[i], next); err != nil {
			return err
		}
	}
	return nil
}

// repeatOnward takes a cascade from the children of link l to theirs by link o. The children were deleted, or got the values next.
func (a *attempt) repeatOnward(l, o *link, children []pgtable.Tuple, next pgtable.Tuple) error {
	if next == nil {
		for some := range slices.Chunk(children, mostPending) {
			if err := a.repeat(o, some, nil); err != nil {
				return err
			}
		}
		return nil
	}
	for _, old := range children {
		updated := slices.Clone(old)
		for i, column := range o.parentColumns {
			if at := slices.Index(l.lookup.Sources(), column); at >= 0 {
				updated[i] = next[at]
			}
		}
		if !slices.Equal(updated, old) {
			if err := a.repeat(o, []pgtable.Tuple{old}, updated); err != nil {
				return err
			}
		}
	}
	return nil
}
