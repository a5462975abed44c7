package pgcopy

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Where the copy lacks the rows, the columns or the collation to find a parent's children, it reads their table again.
// Where the parent is not captured, it cannot even know when to, and says so.

// foreseen is a step that foresee has taken.
type foreseen struct {
	link             *link
	deleted, visible bool
}

// foresee has those tables read again in which a cascade cannot be repeated exactly.
// visible says that the copy knows all the parents that are deleted or updated.
func (s *session) foresee(l *link, deleted, visible bool, done map[foreseen]bool) {
	if done[foreseen{l, deleted, visible}] {
		return
	}
	done[foreseen{l, deleted, visible}] = true
	t := l.child
	deleted, visible = deleted && l.OnDelete == cdc.FollowParent, visible && l.lookup != nil
	if t.wanted {
		t.state.HasRows = t.state.HasRows && !deleted
		t.state.Due = t.state.Due || !visible
		if !deleted && t.state.Snapshot != noSnapshot && shareAny(t.description.Key, l.lookup.Sources()) {
			t.needSnapshot() // a row may have moved from the keys that are still to be read to those that have been
		}
	}
	complete := t.layout != nil && !t.state.Frozen && t.state.Snapshot != intoTable
	for _, next := range s.onward(l, deleted) {
		s.foresee(next, deleted, visible && complete, done)
	}
}

// readAgainIfInDoubt has a link's tables read again if MySQL may have found children of the parents that the copy does not. See collation.go.
func (a *attempt) readAgainIfInDoubt(l *link, parents []pgtable.Tuple, deleted bool) {
	readAgain := func() { a.foresee(l, deleted, false, map[foreseen]bool{}) }
	if l.lookup.Doubts(parents) {
		readAgain()
		return
	}
	for _, layout := range l.child.targets() {
		a.statements = append(a.statements, layout.FindDoubtful(l.lookup, readAgain)...)
	}
}

// uncapturedParents reports the tables whose changes cascade into one of the copy's, however indirectly, and are in no stream.
func (k *Sink) uncapturedParents(table cdc.TableName, cascadesOf func(cdc.TableName) []cdc.Cascade) (findings []cdc.Finding) {
	seen := map[cdc.TableName]bool{table: true}
	for queue := slices.Clone(cascadesOf(table)); len(queue) > 0; queue = queue[1:] {
		below := queue[0]
		if seen[below.Parent] {
			continue
		}
		seen[below.Parent] = true
		if _, captured := k.source.Table(below.Parent.Schema, below.Parent.Name); !captured {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("the copy of table %s would miss what cascades into it from %s, which is not captured, since the server logs only the parent's change", table, below.Parent),
				Fix:     fmt.Sprintf("add %s to sources.%s.tables; it need not be in the sink's", below.Parent, k.settings.Source),
			})
		}
		for _, above := range cascadesOf(below.Parent) {
			if above.OnDelete == cdc.FollowParent && below.OnDelete != "" || below.OnUpdate != "" && shareAny(above.Columns, below.ParentColumns) {
				queue = append(queue, above)
			}
		}
	}
	return findings
}

func (s *session) cascadesOf(name cdc.TableName) []cdc.Cascade {
	if t := s.tables[name]; t != nil && t.description != nil {
		return t.description.Cascades
	}
	return nil
}

// inspectLinks reports the cascades that the copy misses, and has their tables read again once
// it no longer does. It also warns of the tables that cascades will have read again and again.
func (s *session) inspectLinks(ctx context.Context) {
	var findings []cdc.Finding
	for _, t := range s.sortedTables() {
		if t.wanted && t.description != nil && !t.state.Cleared {
			missed := s.uncapturedParents(t.name, s.cascadesOf)
			t.state.Due = t.state.Due || t.state.MissesCascades && missed == nil
			t.state.MissesCascades, findings = missed != nil, append(findings, missed...)
		}
	}
	for _, parent := range s.sortedTables() {
		for _, l := range s.linksFrom(parent.name) {
			var lacking, fix string
			switch {
			case !l.child.wanted || parent.description == nil:
				continue
			case l.lookup == nil:
				lacking, fix = "a column of their foreign key is not captured", "capture the foreign key's columns in both tables"
			case !parent.wanted && len(parent.description.Cascades) > 0:
				lacking, fix = "the copy lacks that table, which other cascades change", fmt.Sprintf("add %s to sinks.%s.tables", parent.name, s.settings.Name)
			case l.lookup.Doubts(nil):
				lacking, fix = "only MySQL can compare text by the collation of their foreign key", "if that is too costly, give those columns a binary collation"
			default:
				continue
			}
			findings = append(findings, cdc.Finding{
				Warning: true, Fix: fix,
				Problem: fmt.Sprintf("all of table %s is read again whenever a change cascades into it from %s, because %s", l.child.name, parent.name, lacking),
			})
		}
	}
	s.part.SetFindings(ctx, "cascades", findings...)
}
