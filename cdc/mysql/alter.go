package mysql

import (
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

func (s *statement) parseAlter() []effect {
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
	if (s.accept("DISABLE", "KEYS") || s.accept("ENABLE", "KEYS")) && len(s.tokens) == 0 { // mysqldump puts these around a table's rows
		return nil
	}

	effects := []effect{{table: table, action: altered, alteration: alteredColumns(s.tokenReader, s.strict)}}
	if dropsDuplicates {
		effects = append(effects, effectsOn(rowsUnlogged, table)...)
	}
	newName := table
	for len(s.tokens) > 0 {
		switch {
		case s.accept("RENAME", "COLUMN"), s.accept("RENAME", "INDEX"), s.accept("RENAME", "KEY"):
		case s.accept("RENAME"):
			s.skip("TO", "AS", "=")
			newName = s.table()
		default:
			effects = append(effects, s.nextRowsEffects(table)...)
		}
	}
	switch {
	case s.isTemporary(table):
		return renameTemporary(table, newName)
	case newName != table:
		return append(effects, effect{table: table, action: renamedAway}, effect{table: newName, action: replaced, former: table})
	}
	return effects
}

// nextRowsEffects consumes at least one token of an ALTER TABLE. If a clause begins there that changes which rows a table has, it returns the effects.
func (s *statement) nextRowsEffects(table cdc.TableName) []effect {
	switch {
	case s.accept("TABLE"): // the other table of EXCHANGE PARTITION, CONVERT PARTITION or CONVERT TABLE
		return effectsOn(rowsUnlogged, table, s.table())
	case s.accept("REORGANIZE", "PARTITION"):
		if s.contains("VALUES", "IN") { // rows whose value is no longer listed are dropped
			return effectsOn(rowsUnlogged, table)
		}
	case s.accept("DROP", "PARTITION"), s.accept("TRUNCATE", "PARTITION"), s.accept("DISCARD", "PARTITION"),
		s.accept("IMPORT", "PARTITION"), s.accept("DISCARD", "TABLESPACE"), s.accept("IMPORT", "TABLESPACE"),
		s.accept("DROP", "SYSTEM", "VERSIONING"):
		return effectsOn(rowsUnlogged, table)
	case s.accept("ENGINE"):
		if s.accept("="); len(s.tokens) > 0 && strings.EqualFold(s.tokens[0].text, "BLACKHOLE") { // it stores nothing
			return effectsOn(rowsUnlogged, table)
		}
	case s.accept("ADD", "SYSTEM", "VERSIONING"), s.accept("WITH", "SYSTEM", "VERSIONING"):
		return effectsOn(versioned, table)
	default:
		s.next()
	}
	return nil
}

// alteredColumns collects the columns that the clauses of an ALTER TABLE name.
func alteredColumns(clauses tokenReader, strict bool) capture.Alteration {
	found := capture.Alteration{
		Strict:            strict,
		CascadeAdded:      clauses.contains("REFERENCES") && (clauses.contains("CASCADE") || clauses.contains("SET", "NULL")),
		ConstraintDropped: clauses.contains("DROP", "FOREIGN") || clauses.contains("DROP", "CONSTRAINT"),
	}
	for _, clause := range clauses.list() {
		switch {
		case clause.accept("ADD", "("), clause.accept("ADD", "COLUMN", "("):
			for _, definition := range clause.list() {
				found.Defined = append(found.Defined, nextColumn(definition)...)
			}
		case clause.accept("ADD"), clause.accept("MODIFY"):
			found.Defined = append(found.Defined, nextColumn(clause)...)
		case clause.accept("ALTER"):
			found.Defaulted = append(found.Defaulted, nextColumn(clause)...)
		case clause.accept("DROP"):
			found.Removed = append(found.Removed, nextColumn(clause)...)
		case clause.accept("CHANGE"), clause.accept("RENAME", "COLUMN"):
			from := nextColumn(clause)
			clause.accept("TO")
			to := nextColumn(clause)
			if found.Defined = append(found.Defined, to...); !slices.Equal(from, to) {
				found.Removed = slices.Concat(found.Removed, from, to)
				if found.Renamed == nil {
					found.Renamed = map[string]string{}
				}
				found.Renamed[strings.Join(from, "")] = strings.Join(to, "")
			}
		}
	}
	return found
}

// notColumns are the words with which an ALTER TABLE names something other than a column.
var notColumns = []string{"INDEX", "KEY", "PRIMARY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CONSTRAINT", "CHECK", "PARTITION"}

// nextColumn returns the name of the column that comes next, in lower case, or nothing if an index or the like comes next.
func nextColumn(clause *tokenReader) []string {
	clause.skip("COLUMN", "IF", "NOT", "EXISTS")
	if name := clause.next(); !slices.ContainsFunc(notColumns, name.is) {
		return []string{strings.ToLower(name.text)}
	}
	return nil
}
