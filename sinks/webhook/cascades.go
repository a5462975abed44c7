package webhook

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
)

// MySQL logs the change of a parent row, and not what foreign keys then do to its children. The sink keeps no rows, so it
// cannot tell which children those were. It works out which tables a change may have reached, and stale.go has them sent again.

// link is a foreign key through which a parent's change cascades into a child table.
type link struct {
	cdc.Cascade
	child cdc.TableName
}

// cascades knows a source's foreign keys as of the follower's cursor.
type cascades struct {
	// from holds the links by their parent.
	from  map[cdc.TableName][]link
	wants func(cdc.TableName) bool
}

func newCascades(descriptions map[cdc.TableName]*cdc.Description, wants func(cdc.TableName) bool) cascades {
	c := cascades{map[cdc.TableName][]link{}, wants}
	for _, d := range descriptions {
		for _, cascade := range d.Cascades {
			c.from[cascade.Parent] = append(c.from[cascade.Parent], link{cascade, d.TableName})
		}
	}
	return c
}

// reachedBy returns the sink's tables that an event may have changed without a trace in the log. A table may come twice.
func (c cascades) reachedBy(event *cdc.Event) (tables []cdc.TableName) {
	links := c.from[event.Table]
	if len(links) == 0 || event.NoCascade || event.Op != cdc.Delete && event.Op != cdc.Update {
		return nil
	}
	deleted := event.Op == cdc.Delete && !event.Moved
	changed := func(column string) bool {
		before, after := valueOf(event.Before, column), valueOf(event.After, column)
		return !after.Exists() || before.Raw != after.Raw // a column that is not captured may have changed
	}
	for i := range links {
		if deleted || slices.ContainsFunc(links[i].ParentColumns, changed) {
			tables = append(tables, c.reach(&links[i], deleted, map[step]bool{})...)
		}
	}
	return tables
}

// valueOf ignores letter case, as MySQL does in the names of a foreign key's columns.
func valueOf(row cdc.Row, column string) gjson.Result {
	for name, value := range row.All() {
		if strings.EqualFold(name, column) {
			return value
		}
	}
	return gjson.Result{}
}

// step is a link whose parent row is deleted, or else updated.
type step struct {
	link    *link
	deleted bool
}

// reach returns the sink's tables that a step changes, through any number of levels.
func (c cascades) reach(l *link, deleted bool, taken map[step]bool) (tables []cdc.TableName) {
	action := l.OnUpdate
	if deleted {
		action = l.OnDelete
	}
	if action == "" || taken[step{l, deleted}] {
		return nil
	}
	taken[step{l, deleted}] = true
	if c.wants(l.child) {
		tables = append(tables, l.child)
	}
	deleted = deleted && action == cdc.FollowParent
	changed := func(column string) bool {
		return slices.ContainsFunc(l.Columns, func(own string) bool { return strings.EqualFold(own, column) })
	}
	onward := c.from[l.child]
	for i := range onward {
		if deleted || slices.ContainsFunc(onward[i].ParentColumns, changed) {
			tables = append(tables, c.reach(&onward[i], deleted, taken)...)
		}
	}
	return tables
}

// unseen returns the sink's tables into which changes cascade from a table that is not captured, with a finding for each such parent.
func (c cascades) unseen(s *sink) (all []cdc.TableName, findings []cdc.Finding) {
	for _, parent := range slices.SortedFunc(maps.Keys(c.from), cdc.TableName.Compare) {
		if _, captured := s.source.Table(parent.Schema, parent.Name); captured {
			continue
		}
		var tables []cdc.TableName
		links, taken := c.from[parent], map[step]bool{}
		for i := range links {
			tables = slices.Concat(tables, c.reach(&links[i], true, taken), c.reach(&links[i], false, taken))
		}
		if len(tables) == 0 {
			continue
		}
		all, findings = append(all, tables...), append(findings, cdc.Finding{
			Problem: fmt.Sprintf("the endpoint would miss what cascades into table %s from %s, which is not captured, since the server logs only the parent's change",
				slices.MinFunc(tables, cdc.TableName.Compare), parent),
			Fix: fmt.Sprintf("add %s to sources.%s.tables; it need not be in the sink's. If the endpoint keeps no rows, set sinks.%s.cascades to false",
				parent, s.source.Name, s.settings.Name),
		})
	}
	return all, findings
}
