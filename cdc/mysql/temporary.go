package mysql

import (
	"encoding/json"
	"maps"

	"github.com/tailrace/tailrace/cdc"
)

// A session that logs statements also logs those on its temporary tables. If it has a temporary table
// with a captured table's name, its "TRUNCATE t" looks just like one that empties the captured table.
// So the reader follows the creation and removal of temporary tables, as a replica does.

// session identifies a connection to the server on which a statement first ran.
type session struct {
	ServerID uint32 `json:"server"`
	Thread   uint32 `json:"thread"`
}

// temporaryTables holds each session's temporary tables. The zero value is empty.
type temporaryTables struct {
	bySession map[session]map[cdc.TableName]bool
	// saved lists, in JSON, those that have a captured table's name. It is part of the log position.
	saved string
}

type savedTemporaryTable struct {
	session
	cdc.TableName
}

func parseTemporaryTables(saved string) (temporaryTables, error) {
	t := temporaryTables{saved: saved}
	var list []savedTemporaryTable
	if saved == "" {
		return t, nil
	}
	err := json.Unmarshal([]byte(saved), &list)
	for _, table := range list {
		t.set(table.session, table.TableName, true)
	}
	return t, err
}

// set records whether a session has a temporary table.
func (t *temporaryTables) set(owner session, name cdc.TableName, exists bool) {
	if !exists {
		if delete(t.bySession[owner], name); len(t.bySession[owner]) == 0 {
			delete(t.bySession, owner)
		}
		return
	}
	if t.bySession == nil {
		t.bySession = map[session]map[cdc.TableName]bool{}
	}
	if t.bySession[owner] == nil {
		t.bySession[owner] = map[cdc.TableName]bool{}
	}
	t.bySession[owner][name] = true
}

// removeServer forgets the tables of a server that has started again, since a crash logs no DROP for them.
func (t *temporaryTables) removeServer(id uint32) {
	maps.DeleteFunc(t.bySession, func(owner session, _ map[cdc.TableName]bool) bool { return owner.ServerID == id })
}

// save brings t.saved up to date.
func (t *temporaryTables) save(captured tableSet) {
	var list []savedTemporaryTable
	for owner, tables := range t.bySession {
		for name := range tables {
			if len(captured.matching(name)) > 0 {
				list = append(list, savedTemporaryTable{owner, name})
			}
		}
	}
	if t.saved = ""; len(list) > 0 {
		encoded, _ := json.Marshal(list) // numbers and strings cannot fail
		t.saved = string(encoded)
	}
}

func (t *temporaryTables) clone() temporaryTables {
	clone := temporaryTables{bySession: maps.Clone(t.bySession), saved: t.saved}
	for owner, tables := range clone.bySession {
		clone.bySession[owner] = maps.Clone(tables)
	}
	return clone
}
