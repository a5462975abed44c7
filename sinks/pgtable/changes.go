package pgtable

import (
	"fmt"
	"slices"
)

// Changes folds changes to an Exact table into one for each row, and writes them with a few statements for all rows.
type Changes struct {
	layout *Layout
	// earlier holds the statements that must run before those for rows.
	earlier []Statement
	// Next, the rows with the keys in movedFrom get those in movedTo.
	movedFrom, movedTo []Values
	rows               []rowChange
	// places holds each row's index in rows, by its Identity.
	places map[string]int
}

// rowChange is all that happens to one row.
type rowChange struct {
	values Values
	write  write
	// In a table without a key, deleted rows with these values go, and then inserted ones come.
	deleted, inserted int
}

// write is the way in which a row of a table with a key is written.
type write int

const (
	writeNothing write = iota
	writeDelete
	writeUpdate // of a row with unchanged values, which cannot be inserted
	writeUpsert
	writeInsert
)

// NewChanges returns Changes that hold none yet.
func (l *Layout) NewChanges() *Changes { return &Changes{layout: l, places: map[string]int{}} }

// find returns what has been folded for a row so far.
func (c *Changes) find(values Values) *rowChange {
	identity := c.layout.Identity(values)
	at, known := c.places[identity]
	if !known {
		at, c.places[identity], c.rows = len(c.rows), len(c.rows), append(c.rows, rowChange{values: values})
	}
	return &c.rows[at]
}

// Insert adds a row that the table is expected to lack. If it has the row after all, the statements are refused.
func (c *Changes) Insert(values Values) { c.put(values, writeInsert) }

// Put adds a row, or replaces the one with its key. A row with unchanged values is passed over if the table lacks it.
func (c *Changes) Put(values Values) { c.put(values, writeUpsert) }

func (c *Changes) put(values Values, how write) {
	row, partial := c.find(values), values.isPartial()
	row.inserted++
	switch {
	case partial && row.write == writeDelete:
	case partial && row.write == writeNothing:
		row.values, row.write = values, writeUpdate
	case partial:
		row.values = values.over(row.values)
	case row.write == writeNothing || row.write == writeInsert:
		row.values, row.write = values, max(row.write, how)
	default:
		row.values, row.write = values, writeUpsert
	}
}

// Delete removes the row with this key. In a table without a key it removes one of the rows that have these values.
func (c *Changes) Delete(key Values) {
	row := c.find(key)
	if row.write = writeDelete; row.inserted > 0 {
		row.inserted--
	} else {
		row.deleted++
	}
}

// Move replaces the row that has an old key with one that has another. It keeps its unchanged values, and those of the user's columns.
func (c *Changes) Move(old, values Values) {
	if l := c.layout; len(l.key) > 0 {
		_, oldChanged := c.places[l.Identity(old)]
		if _, newChanged := c.places[l.Identity(values)]; oldChanged || newChanged {
			c.earlier = c.Statements()
		}
		c.movedFrom, c.movedTo = append(c.movedFrom, old), append(c.movedTo, values)
	}
	c.Delete(old)
	c.Put(values)
}

// Clear removes all rows. TRUNCATE would not do: a reader whose transaction began earlier would find the table empty.
func (c *Changes) Clear() {
	*c = *c.layout.NewChanges()
	c.earlier = []Statement{SQL("DELETE FROM " + c.layout.Table.Quoted())}
}

// Statements returns what writes the changes, and forgets them.
func (c *Changes) Statements() []Statement {
	l, statements, rows := c.layout, c.earlier, c.rows
	if len(c.movedFrom) > 0 {
		statements = append(statements, l.rekey(c.movedFrom, c.movedTo))
	}
	*c = *l.NewChanges()
	if len(l.key) == 0 {
		return append(statements, l.writeWholeRows(rows)...)
	}

	var by [writeInsert + 1][]Values
	for _, row := range rows {
		by[row.write] = append(by[row.write], row.values)
	}
	if len(by[writeDelete]) > 0 {
		statements = append(statements, l.deleteKeys(by[writeDelete]))
	}
	statements = append(statements, l.updatePartly(by[writeUpdate])...)
	if len(by[writeUpsert]) > 0 {
		statements = append(statements, l.upsert(by[writeUpsert]))
	}
	if len(by[writeInsert]) > 0 {
		statements = append(statements, l.insert(by[writeInsert]))
	}
	return statements
}

// updatePartly returns a statement for each set of unchanged columns among the rows.
func (l *Layout) updatePartly(rows []Values) (statements []Statement) {
	changed := func(row Values) []int {
		return slices.DeleteFunc(slices.Clone(l.written), func(at int) bool { return row[at].unchanged })
	}
	groups := map[string][]Values{}
	for _, row := range rows {
		fields := fmt.Sprint(changed(row))
		groups[fields] = append(groups[fields], row)
	}
	for _, group := range groups {
		statements = append(statements, l.update(group, changed(group[0])))
	}
	return statements
}

func (l *Layout) writeWholeRows(rows []rowChange) (statements []Statement) {
	var (
		deleted, inserted []Values
		times             []int
	)
	for _, row := range rows {
		if row.deleted > 0 {
			deleted, times = append(deleted, row.values), append(times, row.deleted)
		}
		for range row.inserted {
			inserted = append(inserted, row.values)
		}
	}
	if len(deleted) > 0 {
		statements = append(statements, l.deleteEqual(deleted, times))
	}
	if len(inserted) > 0 {
		statements = append(statements, l.insert(inserted))
	}
	return statements
}
