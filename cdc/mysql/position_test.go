package mysql

import (
	"fmt"
	"math"
	"slices"
	"testing"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// However transactions are ordered and whenever checkpoints are written, the last checkpoint
// and the last transaction with a change must give exactly the transactions before that one.
func TestResumeFromAnyCheckpoint(t *testing.T) {
	origins := map[string][]string{
		gomysql.MySQLFlavor:   {"aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:", "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:tag:", "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb:"},
		gomysql.MariaDBFlavor: {"0-1-", "0-2-", "7-1-"},
	}
	rapid.Check(t, func(t *rapid.T) {
		flavor := rapid.SampledFrom([]string{gomysql.MySQLFlavor, gomysql.MariaDBFlavor}).Draw(t, "flavor")
		p, err := newGTIDPosition(flavor, "")
		require.NoError(t, err)
		want := p.set.Clone()
		resumesAtWant := func(checkpoint, tx string) {
			resumed, err := parseLogPosition(checkpoint, tx)
			require.NoError(t, err)
			require.True(t, want.Equal(resumed.(*gtidPosition).set), "%s with %q is not %s", checkpoint, tx, want)
		}

		marked, checkpointDue, number := p.String(), false, uint64(0)
		for range rapid.IntRange(1, 30).Draw(t, "transactions") {
			number += rapid.SampledFrom([]uint64{1, 1, 1, 2}).Draw(t, "step")
			origin := origins[flavor][rapid.SampledFrom([]int{0, 0, 0, 1, 2}).Draw(t, "origin")]
			id, newRun := mustBegin(t, p, gtid{origin, number})
			if checkpointDue = checkpointDue || newRun; rapid.Bool().Draw(t, "captured") {
				if checkpointDue {
					marked, checkpointDue = p.String(), false
				}
				resumesAtWant(marked, id)
			}
			require.NoError(t, p.advance(coordinates{}, 0))
			require.NoError(t, want.Update(id))
			resumesAtWant(p.String(), "")
			if rapid.Bool().Draw(t, "checkpoint") {
				marked = p.String()
			}
		}
	})
}

func mustBegin(t require.TestingT, p logPosition, id gtid) (string, bool) {
	text, newRun, err := p.begin(&transaction{gtid: id})
	require.NoError(t, err)
	return text, newRun
}

func TestCoordinatesInOrder(t *testing.T) {
	places := []coordinates{{}, {"log.000009", 4}, {"log.000009", 1 << 33}, {"log.999999", 4}, {"log.1000000", 4}}
	for i, a := range places {
		for j, b := range places {
			assert.Equal(t, i < j, a.before(b), "%s, %s", a, b)
		}
	}
}

// fakeLog makes the events of a binlog too large to have a server write.
type fakeLog struct {
	offset uint64
	events []*replication.BinlogEvent
	// bare leaves the offset out inside transactions, as MariaDB 11.4 does.
	bare bool
}

func (l *fakeLog) add(eventType replication.EventType, size uint32, body []byte) {
	l.offset += uint64(size)
	header := &replication.EventHeader{EventType: eventType, EventSize: size, LogPos: uint32(l.offset), ServerID: 1}
	if l.bare && eventType == replication.MARIADB_ANNOTATE_ROWS_EVENT {
		header.LogPos = 0
	}
	l.events = append(l.events, &replication.BinlogEvent{Header: header, Event: &replication.GenericEvent{Data: body}})
}

func (l *fakeLog) transaction(gibibytes int) coordinates {
	start := coordinates{"log.000001", l.offset}
	l.add(replication.MARIADB_GTID_EVENT, 40, make([]byte, 19))
	for range gibibytes {
		l.add(replication.MARIADB_ANNOTATE_ROWS_EVENT, 1<<30, nil)
	}
	l.add(replication.XID_EVENT, 30, nil)
	return start
}

func TestOffsetsBeyondFourGiB(t *testing.T) {
	for _, bare := range []bool{false, true} {
		log := fakeLog{offset: 4, bare: bare}
		starts := []coordinates{log.transaction(0), log.transaction(9), log.transaction(0), log.transaction(3)}
		require.Greater(t, starts[2].offset, uint64(math.MaxUint32))

		for from, start := range starts {
			resumed, err := parseLogPosition("file server 0 log.000001:4", start.String())
			require.NoError(t, err)
			_, skipTo := resumed.start()
			var seen []coordinates
			s := scanner{at: coordinates{"log.000001", 4}, skipTo: skipTo}
			s.onEnd = func(tx *transaction) error {
				seen = append(seen, tx.start)
				return resumed.advance(s.at, 0)
			}
			for _, event := range log.events {
				require.NoError(t, s.scan(t.Context(), event))
			}
			assert.Equal(t, starts[from:], seen)
			assert.Equal(t, fmt.Sprint("file server 0 log.000001:", log.offset), resumed.String())
		}
	}
}

func TestEventsThatMayHideChanges(t *testing.T) {
	for eventType, want := range map[replication.EventType]string{
		replication.INCIDENT_EVENT:     "failed to log",
		replication.WRITE_ROWS_EVENTv0: "unknown type",
		169:                            "unknown type",
		replication.WRITE_ROWS_EVENTv2: "cannot be read", // without its table map
	} {
		log := fakeLog{offset: 4}
		log.add(replication.MARIADB_GTID_EVENT, 40, make([]byte, 19))
		log.add(eventType, 40, make([]byte, 21))
		var s scanner
		require.NoError(t, s.scan(t.Context(), log.events[0]))
		assert.ErrorContains(t, s.scan(t.Context(), log.events[1]), want)
	}
}

func TestIgnorableEvents(t *testing.T) {
	for eventType, flags := range map[replication.EventType]uint16{100: 0, 101: 0, replication.IGNORABLE_EVENT: 0, 200: replication.LOG_EVENT_IGNORABLE_F} {
		log := fakeLog{offset: 4}
		log.add(eventType, 40, nil)
		log.add(replication.MARIADB_GTID_EVENT, 40, make([]byte, 19))
		log.add(eventType, 40, nil)
		log.add(replication.XID_EVENT, 30, nil)
		log.add(eventType, 40, nil)
		var passed []uint64
		var s scanner
		s.onIdle = func() error { passed = append(passed, s.at.offset); return nil }
		s.onEnd = func(*transaction) error { return s.onIdle() }
		for _, event := range log.events {
			event.Header.Flags = flags
			require.NoError(t, s.scan(t.Context(), event))
		}
		assert.Equal(t, []uint64{44, 154, 194}, passed, "type %d", eventType)
	}
}

func TestSavepoints(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tx transaction
		var kept []int
		var savepoints []int // how many steps each one keeps
		t.Repeat(map[string]func(*rapid.T){
			"change": func(*rapid.T) {
				tx.steps++
				kept = append(kept, tx.steps)
			},
			"savepoint": func(*rapid.T) {
				tx.savepoint(fmt.Sprint(len(savepoints)))
				savepoints = append(savepoints, len(kept))
			},
			"roll back": func(t *rapid.T) {
				if len(savepoints) == 0 {
					t.Skip()
				}
				to := rapid.IntRange(0, len(savepoints)-1).Draw(t, "to")
				tx.rollBackTo(fmt.Sprint(to))
				kept, savepoints = kept[:savepoints[to]], savepoints[:to+1]
			},
		})
		for step := 1; step <= tx.steps; step++ {
			require.Equal(t, !slices.Contains(kept, step), tx.isUndone(step), "step %d", step)
		}
	})
}

// FuzzScanner feeds one event of any type into an open transaction.
func FuzzScanner(f *testing.F) {
	f.Add(byte(replication.QUERY_EVENT), append(make([]byte, 14), "SAVEPOINT `a`"...))
	f.Add(byte(replication.QUERY_EVENT), append(make([]byte, 14), "XA END X'78',X'',1"...))
	f.Add(byte(replication.TABLE_MAP_EVENT), append(make([]byte, 8), "\x01d\x00\x01t\x00"...))
	f.Add(byte(replication.TRANSACTION_PAYLOAD_EVENT), append([]byte("\x02\x03\xfc\xff\x00\x00"), frame(replication.XID_EVENT, nil)...))
	f.Add(byte(replication.GTID_EVENT), make([]byte, 56))
	f.Fuzz(func(t *testing.T, eventType byte, body []byte) {
		log := fakeLog{offset: 4}
		log.add(replication.MARIADB_GTID_EVENT, 40, make([]byte, 19))
		log.add(replication.EventType(eventType), 40, body)
		known := map[int]*charset{}
		if q, _ := parseQuery(log.events[1].Header, body); q.collation != 0 {
			known[q.collation] = nil
		}
		ends := 0
		s := scanner{layouts: &layouts{charsets: charsets{known: known}}}
		s.onEnd = func(*transaction) error { ends++; return nil }
		for _, event := range log.events {
			_ = s.scan(t.Context(), event)
		}
		assert.LessOrEqual(t, ends, 1)
	})
}
