package mysqlcatalog

import (
	"regexp"
	"strings"
)

// ForeignKey is a reference from a table to its parent.
type ForeignKey struct {
	Columns []string
	// ParentDatabase is empty if the parent is in the table's own database.
	ParentDatabase, Parent string
	ParentColumns          []string
	// OnDelete and OnUpdate say what the server does to the table's rows when their parent is deleted or gets another key.
	OnDelete, OnUpdate Action
}

// Action is what a foreign key does to the rows that refer to a parent. It is empty if they stay as they are.
type Action string

// The actions that change rows.
const (
	Cascade Action = "CASCADE"
	SetNull Action = "SET NULL"
)

// identifier matches a name in backticks, in double quotes or bare.
const identifier = "`(?:[^`]|``)*`" + `|"(?:[^"]|"")*"|[\w$]+`

var (
	identifiers = regexp.MustCompile(identifier)
	foreignKey  = regexp.MustCompile(strings.ReplaceAll(
		`(?m)^\s*CONSTRAINT @ FOREIGN KEY \(((?:@|, )+)\) REFERENCES (?:(@)\.)?(@) \(((?:@|, )+)\)(.*)`, "@", "(?:"+identifier+")"))
	changingAction = regexp.MustCompile(`ON (DELETE|UPDATE) (CASCADE|SET NULL)`)
)

// ParseForeignKeys finds the foreign keys in the output of SHOW CREATE TABLE.
func ParseForeignKeys(definition string) []ForeignKey {
	var keys []ForeignKey
	for _, match := range foreignKey.FindAllStringSubmatch(definition, -1) {
		key := ForeignKey{Columns: unquoteAll(match[1]), ParentDatabase: unquote(match[2]), Parent: unquote(match[3]), ParentColumns: unquoteAll(match[4])}
		for _, action := range changingAction.FindAllStringSubmatch(match[5], -1) {
			if action[1] == "DELETE" {
				key.OnDelete = Action(action[2])
			} else {
				key.OnUpdate = Action(action[2])
			}
		}
		keys = append(keys, key)
	}
	return keys
}

func unquoteAll(list string) []string {
	names := identifiers.FindAllString(list, -1)
	for i, name := range names {
		names[i] = unquote(name)
	}
	return names
}

func unquote(name string) string {
	if name == "" || name[0] != '`' && name[0] != '"' {
		return name
	}
	quote := name[:1]
	return strings.ReplaceAll(name[1:len(name)-1], quote+quote, quote)
}
