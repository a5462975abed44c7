package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// wildcard stands for any characters, or none. Nothing else is special in a pattern, since a table's name may hold any character.
const wildcard = "*"

// IsPattern reports whether the entry stands for all the tables that match it, as order_* and sales.* do.
func (t Table) IsPattern() bool {
	return !t.Literal && (strings.Contains(t.Schema, wildcard) || strings.Contains(t.Name, wildcard))
}

// WildcardMatch reports whether a schema's or a table's name fits a pattern.
func WildcardMatch(pattern, name string) bool {
	prefix, rest, wild := strings.Cut(pattern, wildcard)
	if !wild {
		return pattern == name
	}
	name, ok := strings.CutPrefix(name, prefix)
	for ok {
		var piece string
		if piece, rest, wild = strings.Cut(rest, wildcard); !wild {
			return strings.HasSuffix(name, piece)
		}
		_, name, ok = strings.Cut(name, piece)
	}
	return false
}

// tableIndex is a source's Tables, arranged for looking names up.
type tableIndex struct {
	defaultSchema string
	// named holds the entries that are not patterns, by schema and name.
	named    map[[2]string]Table
	patterns []Table
}

func (s *Source) indexed() *tableIndex {
	s.indexing.Do(func() {
		s.index = tableIndex{defaultSchema: s.DefaultSchema(), named: make(map[[2]string]Table, len(s.Tables))}
		for _, entry := range s.Tables {
			s.index.add(entry)
		}
	})
	return &s.index
}

func (x *tableIndex) add(entry Table) {
	if entry.IsPattern() {
		x.patterns = append(x.patterns, entry)
	} else {
		x.named[[2]string{cmp.Or(entry.Schema, x.defaultSchema), entry.Name}] = entry
	}
}

// standsFor reports whether a name or a pattern means the table.
func (x *tableIndex) standsFor(entry Table, schema, name string) bool {
	entry.splitName()
	entrySchema := cmp.Or(entry.Schema, x.defaultSchema)
	if entry.IsPattern() {
		return WildcardMatch(entrySchema, schema) && WildcardMatch(entry.Name, name)
	}
	return entrySchema == schema && entry.Name == name
}

// Patterns returns the entries of Tables that are patterns.
func (s *Source) Patterns() []Table { return s.indexed().patterns }

// Schemas returns the schemas of all entries, sorted. That of a pattern may itself have a wildcard.
func (s *Source) Schemas() (schemas []string) {
	for _, entry := range s.Tables {
		schemas = append(schemas, cmp.Or(entry.Schema, s.indexed().defaultSchema))
	}
	slices.Sort(schemas)
	return slices.Compact(schemas)
}

// Matches reports whether one of the entries, which are names or patterns, stands for a table of this source.
// An empty schema, in an entry or in the argument, means the source's default one.
func (s *Source) Matches(entries []Table, schema, name string) bool {
	index := s.indexed()
	schema = cmp.Or(schema, index.defaultSchema)
	return slices.ContainsFunc(entries, func(entry Table) bool { return index.standsFor(entry, schema, name) })
}

// match makes an entry for a table from the patterns that stand for it. It has the
// column lists of them all, so that their order cannot let an excluded column through.
func (s *Source) match(schema, name string) (entry Table, matched bool) {
	index := s.indexed()
	entry = Table{Schema: schema, Name: name, Literal: true, Matched: true}
	for _, pattern := range index.patterns {
		if !index.standsFor(pattern, schema, name) {
			continue
		}
		if matched = true; entry.ColumnLists() == nil {
			entry.Include, entry.Exclude = pattern.Include, pattern.Exclude
		} else {
			entry.Also = append(entry.Also, pattern.ColumnLists()...)
		}
	}
	if !matched || s.Matches(s.Except, schema, name) {
		return Table{}, false
	}
	return entry, true
}

// WithoutPatterns returns a copy of the source that has the given entries in place of its patterns.
func (s *Source) WithoutPatterns(matched []Table) *Source {
	return &Source{
		Name: s.Name, URL: s.URL, Snapshot: s.Snapshot, Namespace: s.Namespace, ServerID: s.ServerID,
		Tables: append(slices.DeleteFunc(slices.Clone(s.Tables), Table.IsPattern), matched...),
	}
}

// require records that a processor reads a table, and gives it an entry of its own if only a pattern stood for it.
// A processor cannot do without its tables, so one that is missing, unfit or without a key must be a problem, and not just be left out.
func (s *Source) require(entry Table) Table {
	entry.Matched = false
	own := entry
	own.NeedsKey = true
	if i := slices.IndexFunc(s.Tables, func(t Table) bool { return t.Schema == own.Schema && t.Name == own.Name && !t.IsPattern() }); i >= 0 {
		s.Tables[i] = own
	} else {
		s.Tables = append(s.Tables, own)
	}
	s.indexed().add(own)
	return entry
}

func (s *Source) completeExcept() error {
	if len(s.Except) > 0 && len(s.Patterns()) == 0 {
		return errors.New(`except applies to patterns, and tables has none; add one such as "*", or remove except`)
	}
	for i := range s.Except {
		entry := &s.Except[i]
		switch entry.splitName(); {
		case entry.Name == "":
			return errors.New("a table in except has no name")
		case entry.Include != nil || entry.Exclude != nil:
			return fmt.Errorf("except has %s with include or exclude; to leave out only some columns, move that entry to tables", entry)
		}
	}
	return nil
}

// hideFromPatterns keeps a PostgreSQL copy in its source's own database from being captured, and so copied into itself.
func (s *Sink) hideFromPatterns() {
	if s.Schema != "" && s.source.Engine() == Postgres && databaseOf(s.Postgres) == databaseOf(s.source.URL) {
		s.source.Except = append(s.source.Except, Table{Schema: s.Schema, Name: wildcard})
	}
}

// databaseOf returns the host, port and database of a PostgreSQL URL.
func databaseOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return address
	}
	host := strings.Replace(parsed.Hostname(), "localhost", "127.0.0.1", 1)
	return host + ":" + cmp.Or(parsed.Port(), "5432") + parsed.Path
}

// schemaOf returns the schema in which a connection to a PostgreSQL URL creates tables, as far as the URL tells.
func schemaOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	first, _, _ := strings.Cut(parsed.Query().Get("search_path"), ",")
	return cmp.Or(first, "public")
}
