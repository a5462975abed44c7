package mysql

import (
	"slices"
	"strings"
	"time"
)

// transaction is a group of events in the binlog.
//
// Nothing of it may be published before its end is known. The log can hold rows that a later
// ROLLBACK or ROLLBACK TO SAVEPOINT undoes, and an XA transaction's rows come before its verdict.
type transaction struct {
	gtid      gtid
	start     coordinates
	committed time.Time
	// open is set while more events must follow; otherwise one statement is the whole transaction.
	open    bool
	outcome outcome
	// xid names an XA transaction as the log spells it.
	xid string

	// steps counts the events so far that can change rows, of any table.
	steps int
	// held are the changes of captured tables, unless they came to more than the limit.
	buffered      []change
	bufferedBytes int
	overflowed    bool

	savepoints map[string]int
	undone     []span
}

type outcome uint8

const (
	committed outcome = iota
	rolledBack
	xaPrepared
	xaCommitted // commits the earlier transaction with this xid
	xaRolledBack
)

// change is a rows event of a captured table or, without a layout, a statement's effect on one.
type change struct {
	step   int
	layout *layout
	format rowsFormat
	rows   []byte
	effect *effect
}

// changeOverhead is roughly the memory that a held change takes besides its rows.
const changeOverhead = 160

// span is the steps after from, up to and including to.
type span struct{ from, to int }

// hold keeps a change for the commit. Past limit bytes it forgets them all: they must be read again.
func (tx *transaction) buffer(c change, limit int) {
	tx.bufferedBytes += len(c.rows) + changeOverhead
	if tx.bufferedBytes > limit {
		tx.dropBuffer()
	} else {
		tx.buffered = append(tx.buffered, c)
	}
}

func (tx *transaction) dropBuffer() { tx.buffered, tx.overflowed = nil, true }

func (tx *transaction) hasChanges() bool { return tx.overflowed || len(tx.buffered) > 0 }

func (tx *transaction) savepoint(name string) {
	if tx.savepoints == nil {
		tx.savepoints = map[string]int{}
	}
	tx.savepoints[strings.ToLower(name)] = tx.steps
}

// rollBackTo undoes the steps since a savepoint. The log leaves out one that precedes every change.
func (tx *transaction) rollBackTo(name string) {
	from := tx.savepoints[strings.ToLower(name)]
	for len(tx.undone) > 0 && tx.undone[len(tx.undone)-1].from >= from {
		tx.undone = tx.undone[:len(tx.undone)-1]
	}
	tx.undone = append(tx.undone, span{from, tx.steps})
}

func (tx *transaction) isUndone(step int) bool {
	i, _ := slices.BinarySearchFunc(tx.undone, step, func(s span, step int) int { return s.to - step })
	return i < len(tx.undone) && tx.undone[i].from < step
}
