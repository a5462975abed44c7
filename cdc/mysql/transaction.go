package mysql

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
)

// transaction is a group of events in the binlog.
//
// None of it may be published before its end has been read. The log can hold rows that a later
// ROLLBACK or ROLLBACK TO SAVEPOINT undoes, and has an XA transaction's rows long before its XA COMMIT.
type transaction struct {
	gtid      gtid
	start     coordinates
	committed time.Time
	// originTime is a time that the transaction keeps on every replica: MySQL's original commit time in microseconds
	// or, where the log lacks that, the second at which its first statement began. It is 0 until it has been read.
	originTime uint64
	// open is set if the transaction lasts until a COMMIT or the like. Otherwise it is a single statement, as DDL is.
	open    bool
	outcome outcome
	// xid names an XA transaction as the log spells it.
	xid string

	// steps counts the events so far that can change rows, of any table.
	steps int
	// buffered holds the changes of captured tables. If they exceed the limit, it is empty and overflowed is set.
	buffered      []change
	bufferedBytes int
	overflowed    bool

	// savepoints maps each name to the steps before it. undone holds the steps that were rolled back, in order.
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

// changeOverhead is roughly the memory that a buffered change takes besides its rows.
const changeOverhead = 160

// span is the steps after from, up to and including to.
type span struct{ from, to int }

// buffer keeps a change until the commit. Beyond limit bytes it drops them all, and they must be read again.
func (tx *transaction) buffer(c change, limit int, store *rowStore) {
	if tx.bufferedBytes += len(c.rows) + changeOverhead; tx.bufferedBytes > limit {
		tx.dropBuffer()
		return
	}
	if len(tx.buffered) == 0 {
		store.reset()
	}
	c.rows = store.keep(c.rows)
	tx.buffered = append(tx.buffered, c)
}

// rowStore is memory that one transaction after another uses for its buffered rows.
type rowStore struct{ used []byte }

func newRowStore() *rowStore { return &rowStore{make([]byte, 0, 4<<20)} }

func (s *rowStore) reset() { s.used = s.used[:0] }

// keep returns a copy of the rows that is valid until reset.
func (s *rowStore) keep(rows []byte) []byte {
	start := len(s.used)
	if start+len(rows) > cap(s.used) {
		return slices.Clone(rows)
	}
	s.used = append(s.used, rows...)
	return s.used[start:]
}

func (tx *transaction) dropBuffer() { tx.buffered, tx.overflowed = nil, true }

// noteOrigin sets originTime, if the log has not given it, from the header of an event with which a statement begins.
func (tx *transaction) noteOrigin(header *replication.EventHeader) {
	if tx.originTime == 0 {
		tx.originTime = uint64(header.Timestamp)
	}
}

// fingerprint tells the transaction from another that got the same id after a restore.
func (tx *transaction) fingerprint() string {
	return strconv.FormatUint(tx.originTime&math.MaxUint32, 16)
}

func (tx *transaction) hasChanges() bool { return tx.overflowed || len(tx.buffered) > 0 }

func (tx *transaction) savepoint(name string) {
	if tx.savepoints == nil {
		tx.savepoints = map[string]int{}
	}
	tx.savepoints[strings.ToLower(name)] = tx.steps
}

// rollBackTo undoes the steps since a savepoint. The log leaves out a savepoint that was set
// before the first change, so an unknown name means the start of the transaction.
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
