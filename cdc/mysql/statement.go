package mysql

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// effect is what a logged statement does to a table, without rows events to show for it.
type effect struct {
	// table has no Name if any table of its database may be meant.
	table  cdc.TableName
	action action
	// alteration tells more of an altered table.
	alteration capture.Alteration
}

type action string

const (
	truncated action = "truncated"
	dropped   action = "dropped"
	altered   action = "altered"
	// rowsUnlogged means that rows went or came, as with a partition, and the log does not say which.
	rowsUnlogged action = "rowsUnlogged"
	renamed      action = "renamed"
	// written means by a session that logs statements instead of rows.
	written action = "written"
)

// statement is a logged SQL statement, read from the front. Only as much of
// the grammar is known as it takes to tell whose rows a statement changes.
// A full parser would fail on whatever syntax MariaDB or the next MySQL adds.
type statement struct {
	tokens []token
	// schema is the session's default database.
	schema string
	// strict says that the session's sql_mode refuses to adjust values.
	strict bool
}

// effects lists what the statement does to which tables.
func (s *statement) effects() []effect {
	if s.accept("SET", "STATEMENT") {
		s.skipPast("FOR")
	}
	switch {
	case s.accept("TRUNCATE"):
		s.accept("TABLE")
		return effectsOn(truncated, s.table())
	case s.accept("DROP"):
		return s.dropped()
	case s.accept("CREATE"):
		return s.created()
	case s.accept("RENAME", "TABLE"), s.accept("RENAME", "TABLES"):
		return s.renamed()
	case s.accept("ALTER"):
		return s.altered()
	default:
		return effectsOn(written, s.written()...)
	}
}

func effectsOn(what action, tables ...cdc.TableName) []effect {
	var effects []effect
	for _, table := range tables {
		effects = append(effects, effect{table: table, action: what})
	}
	return effects
}

func (s *statement) dropped() []effect {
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
		return effectsOn(dropped, tables...)
	case s.accept("INDEX") && s.skipPast("ON"): // it may have served as the key
		return effectsOn(altered, s.table())
	}
	return nil
}

func (s *statement) created() []effect {
	replaces := s.accept("OR", "REPLACE")
	if replaces && (s.accept("DATABASE") || s.accept("SCHEMA")) {
		return effectsOn(dropped, cdc.TableName{Schema: s.next().text})
	}
	if s.accept("UNIQUE") && s.skipPast("ON") {
		return effectsOn(altered, s.table())
	}
	if !s.accept("TABLE") {
		return nil
	}
	s.accept("IF", "NOT", "EXISTS")
	switch table := s.table(); {
	case s.skipPast("SELECT"): // in row format the server leaves the query out
		return effectsOn(written, table)
	case replaces:
		return effectsOn(dropped, table)
	}
	return nil
}

// renamed takes an online schema change for an ALTER TABLE, since the copy that it swaps in is kept in step with the table.
func (s *statement) renamed() []effect {
	var tables []cdc.TableName
	var swaps []effect
	s.accept("IF", "EXISTS")
	for more := true; more; more = s.accept(",") {
		from := s.table()
		s.skipPast("TO")
		to := s.table()
		if isShadow(from, to) && slices.Contains(tables, to) {
			swaps = append(swaps, effect{table: to, action: altered, alteration: capture.Alteration{Copied: true}})
			tables = append(slices.DeleteFunc(tables, func(table cdc.TableName) bool { return table == to }), from)
		} else {
			tables = append(tables, from, to)
		}
	}
	return append(effectsOn(renamed, tables...), swaps...)
}

// shadowName matches the working copies of gh-ost and pt-online-schema-change.
var shadowName = regexp.MustCompile(`^_(.+)_(gho|new)$`)

func isShadow(shadow, table cdc.TableName) bool {
	match := shadowName.FindStringSubmatch(shadow.Name)
	return match != nil && shadow.Schema == table.Schema && strings.TrimLeft(match[1], "_") == strings.TrimLeft(table.Name, "_")
}

func (s *statement) altered() []effect {
	s.accept("ONLINE")
	dropsDuplicates := s.accept("IGNORE")
	if !s.accept("TABLE") {
		return nil
	}
	s.accept("IF", "EXISTS")
	table := s.table()
	if s.accept("WAIT") {
		s.next()
	}
	s.accept("NOWAIT")
	if (s.accept("DISABLE", "KEYS") || s.accept("ENABLE", "KEYS")) && len(s.tokens) == 0 { // around the rows of a dump
		return nil
	}
	effects := []effect{{table: table, action: altered, alteration: capture.Alteration{Strict: s.strict}}}
	(&statement{tokens: s.tokens}).readColumns(&effects[0].alteration)
	if dropsDuplicates {
		effects = append(effects, effectsOn(rowsUnlogged, table)...)
	}
	for len(s.tokens) > 0 {
		switch {
		case s.accept("RENAME", "COLUMN"), s.accept("RENAME", "INDEX"), s.accept("RENAME", "KEY"):
		case s.accept("RENAME"):
			s.skip("TO", "AS", "=")
			if to := s.table(); to != table {
				effects = append(effects, effectsOn(renamed, table, to)...)
			}
		case s.accept("TABLE"): // the other side of EXCHANGE PARTITION, CONVERT PARTITION or CONVERT TABLE
			effects = append(effects, effectsOn(rowsUnlogged, table, s.table())...)
		case s.accept("REORGANIZE", "PARTITION"):
			if s.skipPast("VALUES") && s.accept("IN") { // rows whose value is no longer listed are dropped
				effects = append(effects, effectsOn(rowsUnlogged, table)...)
			}
		case s.accept("DROP", "PARTITION"), s.accept("TRUNCATE", "PARTITION"), s.accept("DISCARD", "PARTITION"),
			s.accept("IMPORT", "PARTITION"), s.accept("DISCARD", "TABLESPACE"), s.accept("IMPORT", "TABLESPACE"):
			effects = append(effects, effectsOn(rowsUnlogged, table)...)
		default:
			s.next()
		}
	}
	return effects
}

// readColumns collects the columns that the clauses of an ALTER TABLE name.
func (s *statement) readColumns(into *capture.Alteration) {
	for _, clause := range s.list() {
		switch {
		case clause.accept("ADD", "("), clause.accept("ADD", "COLUMN", "("):
			for _, definition := range clause.list() {
				into.Defined = append(into.Defined, definition.column()...)
			}
		case clause.accept("ADD"), clause.accept("MODIFY"):
			into.Defined = append(into.Defined, clause.column()...)
		case clause.accept("ALTER"):
			into.Defaulted = append(into.Defaulted, clause.column()...)
		case clause.accept("DROP"):
			into.Removed = append(into.Removed, clause.column()...)
		case clause.accept("CHANGE"), clause.accept("RENAME", "COLUMN"):
			from := clause.column()
			clause.accept("TO")
			to := clause.column()
			if into.Defined = append(into.Defined, to...); !slices.Equal(from, to) {
				into.Removed = slices.Concat(into.Removed, from, to)
			}
		}
	}
}

// notColumns are the words with which an ALTER TABLE names other parts of a table.
var notColumns = []string{"INDEX", "KEY", "PRIMARY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CONSTRAINT", "CHECK", "PARTITION"}

// column returns the name of the column that comes next, in lower case, or nothing.
func (s *statement) column() []string {
	s.skip("COLUMN", "IF", "NOT", "EXISTS")
	if name := s.next(); !slices.ContainsFunc(notColumns, name.is) {
		return []string{strings.ToLower(name.text)}
	}
	return nil
}

// list consumes the rest, and splits it at the commas outside parentheses.
func (s *statement) list() (items []*statement) {
	for len(s.tokens) > 0 {
		items = append(items, &statement{tokens: s.takeUntil(",")})
		s.next()
	}
	return items
}

// written returns the tables that an INSERT, UPDATE or the like may write to.
func (s *statement) written() []cdc.TableName {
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
	case s.accept("SELECT"): // how a call of a stored function that writes is logged
		return []cdc.TableName{{Schema: s.table().Schema}}
	}
	return nil
}

// namesBefore takes every word up to a keyword for a table's name, which errs on the safe side in a join.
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

// takeUntil consumes the tokens before the first of the keywords that is outside parentheses.
func (s *statement) takeUntil(keywords ...string) (taken []token) {
	depth, end := 0, 0
	for ; end < len(s.tokens) && (depth > 0 || !slices.ContainsFunc(keywords, s.tokens[end].is)); end++ {
		if s.tokens[end].is("(") {
			depth++
		} else if s.tokens[end].is(")") {
			depth--
		}
	}
	taken, s.tokens = s.tokens[:end], s.tokens[end:]
	return taken
}

func (s *statement) table() cdc.TableName {
	first := s.next().text
	if s.accept(".") {
		return cdc.TableName{Schema: first, Name: s.next().text}
	}
	return cdc.TableName{Schema: s.schema, Name: first}
}

func (s *statement) next() (t token) {
	if len(s.tokens) > 0 {
		t, s.tokens = s.tokens[0], s.tokens[1:]
	}
	return t
}

// accept consumes the keywords if they come next.
func (s *statement) accept(keywords ...string) bool {
	if len(s.tokens) < len(keywords) || !slices.EqualFunc(s.tokens[:len(keywords)], keywords, token.is) {
		return false
	}
	s.tokens = s.tokens[len(keywords):]
	return true
}

// skip consumes whichever of the keywords come next, in their order.
func (s *statement) skip(keywords ...string) {
	for _, keyword := range keywords {
		s.accept(keyword)
	}
}

// skipPast consumes everything up to and including the keyword, and reports whether it was there.
func (s *statement) skipPast(keyword string) bool {
	for len(s.tokens) > 0 {
		if s.next().is(keyword) {
			return true
		}
	}
	return false
}
