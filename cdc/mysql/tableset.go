package mysql

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// tableSet finds the captured tables under the names that the log gives them.
type tableSet struct {
	names    []cdc.TableName
	byName   map[cdc.TableName]cdc.TableName
	foldCase bool
}

// foldsCase reports whether the server takes names that differ only in letter case for the same table.
func (s server) foldsCase() bool { return s.variables["lower_case_table_names"] != "0" }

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
	if name, captured := t.byName[pattern]; captured {
		return []cdc.TableName{name}
	}
	var found []cdc.TableName
	for i := 0; pattern.Name == "" && i < len(t.names); i++ {
		if t.fold(t.names[i]).Schema == pattern.Schema {
			found = append(found, t.names[i])
		}
	}
	return found
}

// spelling returns a name from a statement as the config has it or, if the table is not captured, as the catalog has it.
func (t tableSet) spelling(name cdc.TableName) cdc.TableName {
	return cmp.Or(t.byName[t.fold(name)], t.fold(name))
}
