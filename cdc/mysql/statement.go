package mysql

import (
	"maps"
	"regexp"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// effect is what a logged statement does to a table. The log has no rows events for it.
type effect struct {
	// table has no Name if any table of its database may be meant.
	table  cdc.TableName
	action action
	// former is the name that the table had, for the actions replaced and renamed.
	former cdc.TableName
	// alteration has the details of an altered table.
	alteration capture.Alteration
	// maybeTemporary says that the statement may have meant a temporary table of the same name.
	maybeTemporary bool
}

type action string

const (
	truncated action = "truncated"
	dropped   action = "dropped"
	altered   action = "altered"
	// rowsUnlogged means that rows came or went, as with DROP PARTITION, and the log does not say which.
	rowsUnlogged action = "rowsUnlogged"
	// renamedAway leaves no table of this name. replaced gives the name to another table, with that one's rows.
	renamedAway action = "renamedAway"
	replaced    action = "replaced"
	// renamed is replaced for a table that need not be captured. Only its former name matters.
	renamed action = "renamed"
	// versioned means that MariaDB now keeps the history of the table's rows.
	versioned action = "versioned"
	// written means that a session which logs statements instead of rows has changed the table.
	written action = "written"

	// These concern a temporary table, which hides any real table of its name from its session.
	temporaryCreated action = "temporaryCreated"
	temporaryDropped action = "temporaryDropped"
	temporaryWritten action = "temporaryWritten"
)

// statement parses a logged SQL statement. It knows only as much of the grammar as it takes to tell whose
// rows a statement changes. A full parser would fail on whatever syntax MariaDB or the next MySQL adds.
type statement struct {
	tokenReader
	// schema is the session's default database.
	schema  string
	mariaDB bool
	// strict says that the session's sql_mode refuses to adjust values.
	strict bool
	// temporary holds the session's temporary tables, as far as the log has shown them.
	temporary map[cdc.TableName]bool
	// sessionSpecific is the log's flag for a statement that used a temporary table. The server
	// also sets it for CONNECTION_ID(), and leaves it set for the rest of a stored procedure.
	sessionSpecific bool
}

// effects lists what the statement does to which tables.
func (s *statement) effects() []effect {
	if s.accept("SET", "STATEMENT") {
		s.skipPast("FOR")
	}
	switch {
	case s.accept("TRUNCATE"):
		s.accept("TABLE")
		return s.unlessTemporary(truncated, s.table())
	case s.accept("DROP"):
		return s.parseDrop()
	case s.accept("CREATE"):
		return s.parseCreate()
	case s.accept("RENAME", "TABLE"), s.accept("RENAME", "TABLES"):
		return s.parseRename()
	case s.accept("ALTER"):
		return s.parseAlter()
	}
	effects := effectsOn(written, s.writtenTables()...)
	for i := range effects {
		if s.isTemporary(effects[i].table) {
			effects[i].action = temporaryWritten
		}
	}
	return effects
}

func effectsOn(what action, tables ...cdc.TableName) []effect {
	var effects []effect
	for _, table := range tables {
		effects = append(effects, effect{table: table, action: what})
	}
	return effects
}

func (s *statement) isTemporary(table cdc.TableName) bool {
	return s.sessionSpecific && s.temporary[table]
}

func (s *statement) unlessTemporary(what action, table cdc.TableName) []effect {
	if s.isTemporary(table) {
		return nil
	}
	return []effect{{table: table, action: what, maybeTemporary: s.sessionSpecific}}
}

// parseDrop can trust the word TEMPORARY: the server writes DROP TABLE into the log itself, one for each kind of table.
func (s *statement) parseDrop() []effect {
	what := dropped
	if s.accept("TEMPORARY") {
		what = temporaryDropped
	}
	switch {
	case s.accept("DATABASE"), s.accept("SCHEMA"):
		s.accept("IF", "EXISTS")
		return effectsOn(dropped, cdc.TableName{Schema: s.next().text})
	case s.accept("TABLE"), s.accept("TABLES"):
		s.accept("IF", "EXISTS")
		tables := []cdc.TableName{s.table()}
		for s.accept(",") {
			tables = append(tables, s.table())
		}
		return effectsOn(what, tables...)
	case s.accept("INDEX") && s.skipPast("ON"): // it may have served as the key
		return s.unlessTemporary(altered, s.table())
	}
	return nil
}

func (s *statement) parseCreate() (effects []effect) {
	replaces := s.accept("OR", "REPLACE")
	if replaces && (s.accept("DATABASE") || s.accept("SCHEMA")) {
		return effectsOn(dropped, cdc.TableName{Schema: s.next().text})
	}
	if s.accept("UNIQUE") && s.skipPast("ON") {
		return s.unlessTemporary(altered, s.table())
	}
	temporary := s.accept("TEMPORARY")
	if !s.accept("TABLE") {
		return nil
	}
	mayExist := s.accept("IF", "NOT", "EXISTS")
	table := s.table()
	switch {
	case temporary:
		return effectsOn(temporaryCreated, table)
	case s.contains("SELECT"): // in row format the server leaves the query out
		return effectsOn(written, table)
	case replaces:
		effects = effectsOn(dropped, table)
	}
	if !mayExist && s.contains("WITH", "SYSTEM", "VERSIONING") {
		effects = append(effects, effectsOn(versioned, table)...)
	}
	return effects
}

// parseRename gives the net effect of a list of renames, such as "t TO old, new TO t".
func (s *statement) parseRename() (effects []effect) {
	var names []cdc.TableName
	// formerName maps each name in the list to the name that its table had before the statement, or to nothing if it is now free.
	formerName := map[cdc.TableName]cdc.TableName{}
	wasTaken := map[cdc.TableName]bool{}
	temporary := maps.Clone(s.temporary) // RENAME TABLE never has the sessionSpecific flag
	s.accept("IF", "EXISTS")
	for more := true; more; more = s.accept(",") {
		from := s.table()
		s.skipPast("TO")
		to := s.table()
		if s.mariaDB && temporary[from] { // in MySQL this statement always means the real table
			temporary[from], temporary[to] = false, true
			effects = append(effects, renameTemporary(from, to)...)
			continue
		}
		if _, seen := formerName[from]; !seen {
			names, formerName[from], wasTaken[from] = append(names, from), from, true
		}
		if _, seen := formerName[to]; !seen {
			names = append(names, to)
		}
		formerName[to], formerName[from] = formerName[from], cdc.TableName{}
	}
	for _, name := range names {
		switch former := formerName[name]; {
		case former == name:
		case former == cdc.TableName{}:
			effects = append(effects, effectsOn(renamedAway, name)...)
		case wasTaken[name] && isWorkingCopy(former, name):
			effects = append(effects, effect{table: name, action: altered, alteration: capture.Alteration{Copied: true}})
		default:
			effects = append(effects, effect{table: name, action: replaced, former: former})
		}
	}
	return effects
}

func renameTemporary(from, to cdc.TableName) []effect {
	return []effect{{table: from, action: temporaryDropped}, {table: to, action: temporaryCreated}}
}

// workingCopyName matches the copies that gh-ost and pt-online-schema-change make of a table.
var workingCopyName = regexp.MustCompile(`^_(.+)_(gho|new)$`)

// isWorkingCopy recognises an online schema change. Its copy is kept in step with the table, so swapping it in counts as an ALTER TABLE.
func isWorkingCopy(candidate, table cdc.TableName) bool {
	match := workingCopyName.FindStringSubmatch(candidate.Name)
	return match != nil && candidate.Schema == table.Schema && strings.TrimLeft(match[1], "_") == strings.TrimLeft(table.Name, "_")
}

// writtenTables returns the tables that an INSERT, UPDATE or the like may write to.
func (s *statement) writtenTables() []cdc.TableName {
	if s.accept("WITH") {
		s.takeUntil("UPDATE", "DELETE")
	}
	switch {
	case s.accept("INSERT"), s.accept("REPLACE"):
		s.skip("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO")
		return []cdc.TableName{s.table()}
	case s.accept("LOAD"):
		s.skipPast("TABLE")
		return []cdc.TableName{s.table()}
	case s.accept("UPDATE"):
		return s.namesBefore("SET")
	case s.accept("DELETE"):
		return s.namesBefore("WHERE")
	case s.accept("SELECT"): // this is how the server logs a call of a stored function that writes
		return []cdc.TableName{{Schema: s.table().Schema}}
	}
	return nil
}

// namesBefore treats every word up to a keyword as a table's name. In a join that gives too many, which is the safe side.
func (s *statement) namesBefore(keyword string) []cdc.TableName {
	s.skip("LOW_PRIORITY", "QUICK", "IGNORE", "FROM")
	s.tokens = s.takeUntil(keyword)
	var tables []cdc.TableName
	for len(s.tokens) > 0 {
		if s.accept("ON") {
			s.takeUntil(",", "JOIN", "STRAIGHT_JOIN")
		} else if table := s.table(); table.Name != "" {
			tables = append(tables, table)
		}
	}
	return tables
}

// table consumes a table's name, with or without its database.
func (s *statement) table() cdc.TableName {
	first := s.next().text
	if s.accept(".") {
		return cdc.TableName{Schema: first, Name: s.next().text}
	}
	return cdc.TableName{Schema: s.schema, Name: first}
}
