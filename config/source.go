package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Engine is the kind of database behind a URL.
type Engine string

// The engines that tailrace reads. MySQL includes MariaDB.
const (
	Postgres Engine = "postgres"
	MySQL    Engine = "mysql"
)

// Source is one database and the tables captured from it.
type Source struct {
	// Name is the source's key in the file. It names the stream, the subjects and the slot.
	Name string `yaml:"-"`
	URL  string `yaml:"url"`
	// Tables holds names and patterns. Except holds those that the patterns do not stand for after all.
	Tables []Table `yaml:"tables"`
	Except []Table `yaml:"except"`
	// Snapshot set to false skips the rows that a table holds when it is first captured.
	Snapshot *bool `yaml:"snapshot"`
	// Namespace is a copy of nats.namespace, which also goes into the names of the slot and the publication.
	Namespace string `yaml:"-"`
	// ServerID identifies the binlog reader to MySQL. Zero picks one at random.
	ServerID uint32 `yaml:"server_id"`

	sinks    []*Sink
	index    tableIndex
	indexing sync.Once
}

// Table is a captured table, or a pattern for several. In the file it is a name, schema.name, or a mapping.
type Table struct {
	// Schema is empty for PostgreSQL's public schema and for the database in a MySQL URL.
	Schema  string   `yaml:"schema"`
	Name    string   `yaml:"name"`
	Include []string `yaml:"include"`
	Exclude []string `yaml:"exclude"`
	// Literal makes a * part of the table's name, where it would otherwise make the entry a pattern.
	Literal bool `yaml:"literal"`

	// Matched says that the file has no entry for this table, and that a pattern stands for it.
	Matched bool `yaml:"-"`
	// Also holds further lists that a matched table's columns must pass: those of
	// other patterns, and those that the table had under an earlier name or has from a table that it is a copy of.
	Also []ColumnList `yaml:"-"`
	// NeedsKey says that a processor reads the table, so it may not be captured by whole rows.
	NeedsKey bool `yaml:"-"`
}

// ColumnList is an entry's include or exclude.
type ColumnList struct {
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
}

// Equal reports whether two lists name the same columns in the same order.
func (l ColumnList) Equal(other ColumnList) bool {
	return slices.Equal(l.Include, other.Include) && slices.Equal(l.Exclude, other.Exclude)
}

func (l ColumnList) wants(column string) bool {
	same := func(name string) bool { return strings.EqualFold(name, column) }
	if len(l.Include) > 0 {
		return slices.ContainsFunc(l.Include, same)
	}
	return !slices.ContainsFunc(l.Exclude, same)
}

// UnmarshalText reads the short form.
func (t *Table) UnmarshalText(text []byte) error {
	*t = Table{Name: string(text)}
	t.splitName()
	return nil
}

// splitName reads schema.name. A name that contains a dot therefore needs its schema.
func (t *Table) splitName() {
	if schema, name, qualified := strings.Cut(t.Name, "."); qualified && t.Schema == "" {
		t.Schema, t.Name = schema, name
	}
}

// String returns the table's name as the short form writes it.
func (t Table) String() string {
	if t.Schema == "" {
		return t.Name
	}
	return t.Schema + "." + t.Name
}

// Wants reports whether a column is captured. Letter case is ignored, so that
// a column cannot slip past its exclusion by being spelled differently.
func (t Table) Wants(column string) bool {
	return !slices.ContainsFunc(t.ColumnLists(), func(list ColumnList) bool { return !list.wants(column) })
}

// ColumnLists returns all the lists that limit the table's columns.
func (t Table) ColumnLists() []ColumnList {
	if len(t.Include)+len(t.Exclude) == 0 {
		return t.Also
	}
	return append([]ColumnList{{t.Include, t.Exclude}}, t.Also...)
}

// Engine returns the engine that the URL's scheme names, or "" for an unknown scheme.
func (s *Source) Engine() Engine { return engineOf(s.URL) }

func engineOf(url string) Engine {
	scheme, _, _ := strings.Cut(url, "://")
	switch scheme {
	case "postgres", "postgresql":
		return Postgres
	case "mysql", "mariadb":
		return MySQL
	}
	return ""
}

// userInfo returns the part of a URL between :// and its last @, which holds any user and password.
func userInfo(url string) string {
	_, rest, _ := strings.Cut(url, "://")
	return rest[:max(strings.LastIndex(rest, "@"), 0)]
}

// checkPostgresURL refuses a password with a bare @ or /. The driver would take the
// rest of that password for a host name, send it to DNS and print it in errors.
func checkPostgresURL(key, url string) error {
	switch {
	case engineOf(url) != Postgres:
		return fmt.Errorf("%s must look like postgres://user:password@host:5432/database", key)
	case strings.ContainsAny(userInfo(url), "@/"):
		return fmt.Errorf("%s must have one @, before the host; percent-encode any other as %%40, and a / in the password as %%2F", key)
	}
	return nil
}

// DefaultSchema is where tables without a schema are looked for.
func (s *Source) DefaultSchema() string {
	if s.Engine() == Postgres {
		return "public"
	}
	address, err := url.Parse(s.URL)
	if err != nil {
		return ""
	}
	return strings.TrimPrefix(address.Path, "/")
}

// Table returns the settings with which a table is captured: its own entry, or else one made from the patterns that
// stand for it. An empty schema means the default one. Tables must not change after the first call.
func (s *Source) Table(schema, name string) (Table, bool) {
	index := s.indexed()
	schema = cmp.Or(schema, index.defaultSchema)
	if entry, named := index.named[[2]string{schema, name}]; named {
		return entry, true
	}
	return s.match(schema, name)
}

// find returns the source's settings for a table that a mapping or a sink names. A name without
// a schema is looked for in the default schema, and then wherever it is the only one.
func (s *Source) find(table Table) (Table, bool) {
	found, ok := s.Table(table.Schema, table.Name)
	if table.Schema != "" || ok && !found.Matched {
		return found, ok
	}
	var named, matched []Table
	for _, schema := range s.Schemas() {
		switch namesake, captured := s.Table(schema, table.Name); {
		case captured && !namesake.Matched:
			named = append(named, namesake)
		case captured && !strings.Contains(schema, wildcard):
			matched = append(matched, namesake)
		}
	}
	switch {
	case len(named) == 1:
		return named[0], true
	case !ok && len(named) == 0 && len(matched) == 1:
		return matched[0], true
	}
	return found, ok
}

// notCaptured is the error for a config key that names a table which the source does not capture.
func (s *Source) notCaptured(key string, table Table) error {
	return fmt.Errorf("table %s is not captured; add it to sources.%s.tables, or set %s to one of %v", table, s.Name, key, s.Tables)
}

// Snapshots reports whether a newly captured table's present rows are read.
func (s *Source) Snapshots() bool { return s.Snapshot == nil || *s.Snapshot }

var sourceName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

func (s *Source) complete(name string) error {
	s.Name = name
	switch {
	case !sourceName.MatchString(name):
		return errors.New("a source's name must start with a letter and hold at most 32 lower-case letters, digits, _ and -")
	case s.Engine() == "":
		return errors.New("url must look like postgres://user:password@host:5432/database or mysql://user:password@host:3306/database")
	case len(s.Tables) == 0:
		return errors.New("tables is empty; list the tables to capture")
	}
	seen := map[[2]string]bool{}
	for i := range s.Tables {
		table := &s.Tables[i]
		table.splitName()
		id := [2]string{cmp.Or(table.Schema, s.DefaultSchema()), table.Name}
		switch {
		case table.Name == "":
			return errors.New("a table has no name")
		case len(table.Include) > 0 && len(table.Exclude) > 0:
			return fmt.Errorf("table %s has both include and exclude; keep one", table)
		case table.Include != nil && len(table.Include) == 0:
			return fmt.Errorf("table %s has an empty include; list its columns, or remove include to capture them all", table)
		case seen[id]:
			return fmt.Errorf("table %s is listed twice", table)
		}
		seen[id] = true
	}
	if err := s.completeExcept(); err != nil {
		return err
	}
	if s.Engine() == Postgres {
		return checkPostgresURL("url", s.URL)
	}
	return nil
}
