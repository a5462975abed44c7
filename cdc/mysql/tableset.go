package mysql

import (
	"bytes"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// tableSet finds the captured tables under the names that the log gives them.
type tableSet struct {
	names    []cdc.TableName
	byName   map[cdc.TableName]cdc.TableName
	foldCase bool
}

func newTableSet(names []cdc.TableName, foldCase bool) tableSet {
	set := tableSet{names: names, byName: map[cdc.TableName]cdc.TableName{}, foldCase: foldCase}
	for _, name := range names {
		set.byName[set.fold(name)] = name
	}
	return set
}

func (t tableSet) fold(name cdc.TableName) cdc.TableName {
	if !t.foldCase {
		return name
	}
	return cdc.TableName{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
}

func (t tableSet) find(schema, table []byte) (cdc.TableName, bool) {
	if t.foldCase {
		schema, table = bytes.ToLower(schema), bytes.ToLower(table)
	}
	name, ok := t.byName[cdc.TableName{Schema: string(schema), Name: string(table)}]
	return name, ok
}

// matching returns the captured tables that a name refers to. An empty Name means all tables of its database.
func (t tableSet) matching(pattern cdc.TableName) []cdc.TableName {
	pattern = t.fold(pattern)
	var found []cdc.TableName
	for _, name := range t.names {
		if folded := t.fold(name); folded == pattern || pattern.Name == "" && folded.Schema == pattern.Schema {
			found = append(found, name)
		}
	}
	return found
}
