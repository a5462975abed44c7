package mysql

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// effect is what a logged statement does to a table's rows, without rows events to show for it.
type effect struct {
	// table has no Name if any table of its database may be meant.
	table cdc.TableName
	// cause says why the rows are now unknown. It is empty if they are simply all gone.
	cause string
}

const (
	causeStatement = "was changed by a session that logs statements instead of rows; binlog_format must be ROW"
	causeRenamed   = "was renamed, or replaced by renaming another table"
	causeAltered   = "lost or gained rows through ALTER TABLE (a partition, a tablespace or IGNORE), and the binlog does not say which"
)

// statement is a logged SQL statement, read from the front. Only as much of
// the grammar is known as it takes to tell whose rows a statement changes.
type statement struct {
	tokens []token
	// schema is the session's default database.
	schema string
}

// effects lists the tables whose rows the statement changes.
func (s *statement) effects() []effect {
	if s.accept("SET", "STATEMENT") {
		s.skipPast("FOR")
	}
	switch {
	case s.accept("TRUNCATE"):
		s.accept("TABLE")
		return []effect{{table: s.table()}}
	case s.accept("DROP"):
		return s.dropped()
	case s.accept("CREATE"):
		return s.created()
	case s.accept("RENAME", "TABLE"), s.accept("RENAME", "TABLES"):
		return s.renamed()
	case s.accept("ALTER"):
		return s.altered()
	default:
		return effectsOn(s.written(), causeStatement)
	}
}

func effectsOn(tables []cdc.TableName, cause string) []effect {
	var effects []effect
	for _, table := range tables {
		effects = append(effects, effect{table, cause})
	}
	return effects
}

func (s *statement) dropped() []effect {
	switch {
	case s.accept("DATABASE"), s.accept("SCHEMA"):
		s.accept("IF", "EXISTS")
		return []effect{{table: cdc.TableName{Schema: s.next().text}}}
	case s.accept("TABLE"), s.accept("TABLES"):
		s.accept("IF", "EXISTS")
		tables := []cdc.TableName{s.table()}
		for s.accept(",") {
			tables = append(tables, s.table())
		}
		return effectsOn(tables, "")
	}
	return nil
}

func (s *statement) created() []effect {
	replaces := s.accept("OR", "REPLACE")
	if replaces && (s.accept("DATABASE") || s.accept("SCHEMA")) {
		return []effect{{table: cdc.TableName{Schema: s.next().text}}}
	}
	if !s.accept("TABLE") {
		return nil
	}
	s.accept("IF", "NOT", "EXISTS")
	switch table := s.table(); {
	case s.skipPast("SELECT"): // in row format the server leaves the query out
		return []effect{{table, causeStatement}}
	case replaces:
		return []effect{{table: table}}
	}
	return nil
}

// renamed lets an online schema change pass, since the copy that it swaps in has the same rows.
func (s *statement) renamed() []effect {
	var tables, swapped []cdc.TableName
	s.accept("IF", "EXISTS")
	for more := true; more; more = s.accept(",") {
		from := s.table()
		s.skipPast("TO")
		to := s.table()
		if isShadow(from, to) && slices.Contains(tables, to) {
			swapped = append(swapped, to)
		}
		tables = append(tables, from, to)
	}
	tables = slices.DeleteFunc(tables, func(table cdc.TableName) bool { return slices.Contains(swapped, table) })
	return effectsOn(tables, causeRenamed)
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
	var effects []effect
	if dropsDuplicates {
		effects = append(effects, effect{table, causeAltered})
	}
	for len(s.tokens) > 0 {
		switch {
		case s.accept("RENAME", "COLUMN"), s.accept("RENAME", "INDEX"), s.accept("RENAME", "KEY"):
		case s.accept("RENAME"):
			s.skip("TO", "AS", "=")
			if to := s.table(); to != table {
				effects = append(effects, effect{table, causeRenamed}, effect{to, causeRenamed})
			}
		case s.accept("TABLE"): // the other side of EXCHANGE PARTITION, CONVERT PARTITION or CONVERT TABLE
			effects = append(effects, effect{table, causeAltered}, effect{s.table(), causeAltered})
		case s.accept("DROP", "PARTITION"), s.accept("TRUNCATE", "PARTITION"), s.accept("DISCARD", "PARTITION"),
			s.accept("IMPORT", "PARTITION"), s.accept("DISCARD", "TABLESPACE"), s.accept("IMPORT", "TABLESPACE"):
			effects = append(effects, effect{table, causeAltered})
		default:
			s.next()
		}
	}
	return effects
}

// written returns the tables that an INSERT, UPDATE or the like may write to.
func (s *statement) written() []cdc.TableName {
	if s.accept("WITH") {
		s.tokens = s.tokens[len(s.before("UPDATE", "DELETE")):]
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
	s.tokens = s.before(keyword)
	var tables []cdc.TableName
	for len(s.tokens) > 0 {
		if table := s.table(); table.Name != "" {
			tables = append(tables, table)
		}
	}
	return tables
}

// before returns the tokens up to the first of the keywords that is outside parentheses.
func (s *statement) before(keywords ...string) []token {
	depth := 0
	for i, t := range s.tokens {
		switch {
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case depth == 0 && slices.ContainsFunc(keywords, t.is):
			return s.tokens[:i]
		}
	}
	return s.tokens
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
