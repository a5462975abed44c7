package pgverify

import (
	"slices"

	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// suspect is what one round has learned about a key whose fingerprints differed. Nothing in this file does I/O.
//
// A round reads the source, waits for the destination to catch up, reads the destination, and then reads the changes
// that the stream got meanwhile. So a row that is right holds what the source had, or what one of those changes gave it.
type suspect struct {
	expected, stored row
	// expectedRows and storedRows count the rows that have this identity.
	expectedRows, storedRows int
	// values is the expected row, if it was kept for a repair.
	values pgtable.Values

	// puts and deletes count the changes that gave the source such a row, and that took one away.
	puts, deletes int
	// explained marks the columns whose stored value one of those changes has.
	explained []bool
}

// put takes in a change that wrote the row. unknown marks the columns to which it may have given any value.
func (s *suspect) put(hashes []int64, unknown []bool) {
	if s.puts++; s.explained == nil {
		s.explained = make([]bool, len(hashes))
	}
	for i, stored := range s.stored.hashes {
		s.explained[i] = s.explained[i] || unknown[i] || hashes[i] == stored
	}
}

// damage is what is wrong under one identity. It is zero if nothing is.
type damage struct {
	kind processors.DifferenceKind
	rows int
	// columns holds the indexes of those that differ.
	columns []int
}

// judge finds what the changes do not explain in a table with a key.
func (s *suspect) judge() damage {
	switch {
	case s.storedRows == 0 && (s.expectedRows == 0 || s.deletes > 0):
		return damage{}
	case s.storedRows == 0:
		return damage{kind: processors.Missing, rows: 1}
	case s.expectedRows == 0 && s.puts == 0:
		return damage{kind: processors.Stray, rows: s.storedRows}
	case s.storedRows > 1: // somebody has dropped the primary key
		return damage{kind: processors.Stray, rows: s.storedRows - 1}
	}
	var columns []int
	for i, stored := range s.stored.hashes {
		if (s.expectedRows == 0 || s.expected.hashes[i] != stored) && (s.puts == 0 || !s.explained[i]) {
			columns = append(columns, i)
		}
	}
	if columns == nil {
		return damage{}
	}
	return damage{kind: processors.Different, rows: 1, columns: columns}
}

// judgeCounts is judge for a table without a key, in which each change explains one row more or less.
func (s *suspect) judgeCounts() damage {
	switch surplus, changes := s.storedRows-s.expectedRows, s.puts+s.deletes; {
	case surplus > changes:
		return damage{kind: processors.Stray, rows: surplus - changes}
	case -surplus > changes:
		return damage{kind: processors.Missing, rows: -surplus - changes}
	}
	return damage{}
}

// atRestSince reports whether neither side has changed since an earlier round.
func (s *suspect) atRestSince(earlier *suspect) bool {
	return s.expectedRows == earlier.expectedRows && slices.Equal(s.expected.hashes, earlier.expected.hashes) &&
		s.storedRows == earlier.storedRows && s.stored.version == earlier.stored.version
}

// key returns the text of each column of the identity, with "" for NULL.
func (s *suspect) key() []string {
	var texts []string
	for _, text := range s.keyOrNulls() {
		if texts = append(texts, ""); text != nil {
			texts[len(texts)-1] = *text
		}
	}
	return texts
}

func (s *suspect) keyOrNulls() []*string {
	if s.storedRows > 0 {
		return s.stored.key
	}
	return s.expected.key
}
