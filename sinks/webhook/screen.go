package webhook

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// screen decides what the endpoint may see. A new sink, a replay and a backlog all read
// events that were captured under an earlier config, with tables and columns that are excluded now.
type screen struct {
	settings *config.Sink
	source   *config.Source
	tables   map[cdc.TableName]*tableRule
}

// tableRule is what the config says of one table.
type tableRule struct {
	listed, captured bool
	entry            config.Table
	// wanted remembers the entry's answer for each column. It is nil if the entry has no column list.
	wanted map[string]bool
}

func newScreen(settings *config.Sink, source *config.Source) screen {
	return screen{settings, source, map[cdc.TableName]*tableRule{}}
}

// pass reports whether an event is for the endpoint, and takes excluded columns out of its JSON.
// withheld says that the source's config has kept the event, or some of it, from a sink that lists its table.
func (s screen) pass(event *cdc.Event) (deliver, withheld bool) {
	if event.Raw == nil { // only followers see it, such as the end of a snapshot
		return false, false
	}
	switch rule := s.ruleFor(event.Table); {
	case !rule.listed || !rule.captured:
		return false, rule.listed
	case rule.wanted != nil && (rule.excludesAny(event.After) || rule.excludesAny(event.Before)):
		event.Raw = withOnlyColumns(event.Raw, rule.wants)
		return true, true
	}
	return true, false
}

func (s screen) ruleFor(table cdc.TableName) *tableRule {
	rule := s.tables[table]
	if rule == nil {
		rule = &tableRule{listed: s.settings.Lists(table.Schema, table.Name)}
		if rule.entry, rule.captured = s.source.Table(table.Schema, table.Name); rule.entry.ColumnLists() != nil {
			rule.wanted = map[string]bool{}
		}
		s.tables[table] = rule
	}
	return rule
}

func (r *tableRule) wants(column string) bool {
	wanted, known := r.wanted[column]
	if !known {
		wanted = r.entry.Wants(column)
		r.wanted[column] = wanted
	}
	return wanted
}

func (r *tableRule) excludesAny(row cdc.Row) bool {
	for column := range row.All() {
		if !r.wants(column) {
			return true
		}
	}
	return false
}

// withOnlyColumns returns an event's JSON with only the wanted columns in its rows and in its lists of columns.
func withOnlyColumns(event []byte, wants func(column string) bool) []byte {
	return rewrite(gjson.ParseBytes(event), func(field string, value gjson.Result) []byte {
		switch {
		case value.IsObject() && slices.Contains([]string{"key", "old_key", "before", "after"}, field):
			return rewrite(value, func(column string, value gjson.Result) []byte { return rawIf(wants(column), value) })
		case slices.Contains([]string{"unchanged", "json_null", "before_json_null"}, field):
			return rewrite(value, func(_ string, column gjson.Result) []byte { return rawIf(wants(column.Str), column) })
		}
		return []byte(value.Raw)
	})
}

func rawIf(keep bool, value gjson.Result) []byte {
	if !keep {
		return nil
	}
	return []byte(value.Raw)
}

// rewrite returns a JSON object or array with each value replaced, or left out if replace returns nil.
func rewrite(container gjson.Result, replace func(name string, value gjson.Result) []byte) []byte {
	text, end := []byte("["), byte(']')
	if container.IsObject() {
		text, end = []byte("{"), '}'
	}
	container.ForEach(func(name, value gjson.Result) bool {
		if replaced := replace(name.Str, value); replaced != nil {
			if len(text) > 1 {
				text = append(text, ',')
			}
			if container.IsObject() {
				text = append(append(text, name.Raw...), ':')
			}
			text = append(text, replaced...)
		}
		return true
	})
	return append(text, end)
}
