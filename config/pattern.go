package config

import (
	"cmp"
	"slices"
	"strings"
)

// IsPattern reports whether the entry stands for all the tables that match it, as order_* and sales.* do.
func (t Table) IsPattern() bool {
	return !t.Literal && (strings.Contains(t.Schema, "*") || strings.Contains(t.Name, "*"))
}

// Matches reports whether one of the entries, which are names or patterns, stands for a table of this source.
// An empty schema, in an entry or in the argument, means the source's default one.
func (s *Source) Matches(entries []Table, schema, name string) bool {
	return s.firstMatch(entries, schema, name) >= 0
}

// firstMatch returns the index of the first entry that stands for the table, or -1.
func (s *Source) firstMatch(entries []Table, schema, name string) int {
	defaultSchema := s.DefaultSchema()
	schema = cmp.Or(schema, defaultSchema)
	return slices.IndexFunc(entries, func(entry Table) bool {
		entry.splitName()
		entrySchema := cmp.Or(entry.Schema, defaultSchema)
		if !entry.IsPattern() {
			return entrySchema == schema && entry.Name == name
		}
		return wildcardMatch(entrySchema, schema) && wildcardMatch(entry.Name, name)
	})
}

// wildcardMatch reports whether text fits a pattern in which * stands for any characters, or none.
// Nothing else is special, since a table's name may hold any character.
func wildcardMatch(pattern, text string) bool {
	prefix, rest, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == text
	}
	text, ok := strings.CutPrefix(text, prefix)
	for ok {
		var piece string
		if piece, rest, wild = strings.Cut(rest, "*"); !wild {
			return strings.HasSuffix(text, piece)
		}
		_, text, ok = strings.Cut(text, piece)
	}
	return false
}
