package capture

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

func sourceWith(tables ...string) *config.Source {
	source := &config.Source{Name: "shop", URL: "postgres://h/d"}
	for _, name := range tables {
		source.Tables = append(source.Tables, config.Table{Name: name})
	}
	return source
}

func public(name string) cdc.TableName { return cdc.TableName{Schema: "public", Name: name} }

// insertion is a row with a text of some length.
type insertion struct {
	table string
	bytes int
}

// sourceLog is a list of transactions. The one at index i has the ID i, and is followed by the log position i+1.
type sourceLog [][]insertion

func transactionAt(i int) Transaction {
	return Transaction{ID: strconv.Itoa(i), Committed: time.UnixMilli(int64(1000 + i)), Fingerprint: fmt.Sprintf("f%d", i)}
}

// play does what a Reader does: it hands the Writer all transactions from where the stream ends.
func (l sourceLog) play(t *testing.T, r *Recorder) {
	from := r.Resume()
	start, _ := strconv.Atoi(from.LogPosition)
	if from.Tx != "" {
		start, _ = strconv.Atoi(from.Tx)
	}
	for i := start; i < len(l); i++ {
		require.NoError(t, r.Begin(transactionAt(i)))
		for step, row := range l[i] {
			r.Step()
			if _, captured := r.settings.Table("", row.table); !captured {
				continue
			}
			table, err := NewTable(r.settings, public(row.table), []string{"id", "text"}, []int{0})
			require.NoError(t, err)
			require.NoError(t, r.Insert(table, image(strconv.Itoa(100*i+step), `"`+strings.Repeat("x", row.bytes)+`"`)))
		}
		require.NoError(t, r.Commit(strconv.Itoa(i+1)))
	}
}

// crashAt returns a Recorder that goes on from only the first of r's messages.
func crashAt(t *testing.T, r *Recorder, messages int, settings *config.Source) *Recorder {
	next := newRecorder(t.Context(), settings, &memoryOutput{messages: slices.Clip(r.memory.all()[:messages])})
	next.maxBody, next.checkpointSpacing, next.maxEvent = r.maxBody, r.checkpointSpacing, r.maxEvent
	require.NoError(t, next.checkpoint())
	return next
}

// outline shows each event as its key and transaction, with a full stop if it has tx_end.
func outline(events []cdc.Event) (lines []string) {
	for _, event := range events {
		line := event.Key.Get("id").Raw + " " + event.Tx
		if event.TxEnd {
			line += "."
		}
		lines = append(lines, line)
	}
	return lines
}

func TestTransactionsStayExactThroughACrashAtAnyMessage(t *testing.T) {
	for seed := range uint64(8) {
		random, settings := rand.New(rand.NewPCG(seed, 0)), sourceWith("a", "b")
		var (
			log  sourceLog
			want []string
		)
		for i := range 10 {
			var rows []insertion
			before := len(want)
			for step := range random.IntN(6) {
				// Sizes lie around the largest message, where tx_end decides whether an event needs fragments.
				row := insertion{[]string{"a", "b", "other"}[random.IntN(3)], []int{1, 800 + random.IntN(60), 3000}[random.IntN(3)]}
				if rows = append(rows, row); row.table != "other" {
					want = append(want, fmt.Sprintf("%d %d~f%[2]d", 100*i+step, i))
				}
			}
			if log = append(log, rows); len(want) > before {
				want[len(want)-1] += "."
			}
		}
		r := NewRecorder(t.Context(), settings)
		r.maxBody, r.checkpointSpacing = 1024, 2500
		log.play(t, r)

		for messages := 1; messages <= len(r.memory.all()); messages++ {
			resumed := crashAt(t, r, messages, settings)
			log.play(t, resumed)
			require.Equal(t, want, outline(resumed.Events()), "seed %d, crash after message %d", seed, messages)
			for _, msg := range resumed.memory.all() {
				require.LessOrEqual(t, len(msg.body), r.maxBody)
				require.NotContains(t, string(msg.body), "ends_tx")
			}
		}
	}
}

func TestAResumedTransactionEndsOnceWhenTheTableListHasChanged(t *testing.T) {
	log := sourceLog{{{"a", 1}, {"b", 1}}, {{"a", 1}}}
	const untilFirstEvent = 2

	r := NewRecorder(t.Context(), sourceWith("a"))
	log.play(t, r)
	r = crashAt(t, r, untilFirstEvent, sourceWith("a", "b"))
	log.play(t, r)
	require.Equal(t, []string{"0 0~f0.", "100 1~f1."}, outline(r.Events()), "the added table's row comes by its snapshot")

	r = NewRecorder(t.Context(), sourceWith("a", "b"))
	log.play(t, r)
	r = crashAt(t, r, untilFirstEvent, sourceWith("a"))
	log.play(t, r)
	require.Equal(t, []string{"0 0~f0", "100 1~f1."}, outline(r.Events()))
	messages := r.memory.all()
	notice, err := stream.ParseCheckpoint(messages[len(messages)-2].body)
	require.NoError(t, err)
	require.Equal(t, "0~f0", notice.EndsTx, "a checkpoint ends the transaction before the next one's event")
}

func TestResumeTellsTheLastTransaction(t *testing.T) {
	settings := sourceWith("a")
	r := NewRecorder(t.Context(), settings)
	sourceLog{{{"a", 1}}, {{"a", 3 << 20}}}.play(t, r)
	require.Equal(t, transactionAt(1), r.Resume().Last, "from the last event alone")

	require.NoError(t, r.Advance("77"))
	require.NoError(t, r.Checkpoint())
	require.NoError(t, r.addUnlogged(change{op: cdc.Truncate, table: r.tableWithoutColumns(public("a")), resync: true}, 1))
	r = r.Restart(t.Context(), settings)
	require.Equal(t, transactionAt(1), r.Resume().Last, "after an idle checkpoint and a snapshot's event")

	events := len(r.Events())
	require.NoError(t, r.Begin(transactionAt(1)))
	r.Step()
	require.NoError(t, r.Truncate(public("a")))
	require.NoError(t, r.Commit("2"))
	require.NoError(t, r.Checkpoint())
	require.Len(t, r.Events(), events, "meeting it again publishes nothing")
	require.Equal(t, "77", r.Resume().LogPosition)

	impostor := transactionAt(1)
	impostor.Fingerprint = "other"
	require.True(t, cdc.IsGap(r.Begin(impostor)))
}

func TestJSONNullIsToldFromSQLNull(t *testing.T) {
	r := NewRecorder(t.Context(), sourceWith("a"))
	table, err := NewTable(r.settings, public("a"), []string{"id", "json", "sql", "text", "copied"}, []int{0})
	require.NoError(t, err)
	row := func(values ...string) *Image {
		m := &Image{}
		for i, value := range values {
			if m.Buf = append(m.Buf, value...); table.names[i] != "sql" {
				m.NotSQLNull()
			}
			m.Next()
		}
		return m
	}
	require.NoError(t, r.Begin(transactionAt(0)))
	r.Step()
	require.NoError(t, r.Update(table, row("1", "1", "1", "null", "null"), row("1", "null", "null", `"null"`, "")))
	require.NoError(t, r.Insert(table, row("2", "{}", "null", "1", "1")))
	require.NoError(t, r.Commit("1"))
	events := r.Events()
	require.True(t, json.Valid(events[0].Raw))
	require.Equal(t, []string{"json", "copied"}, events[0].JSONNull)
	require.NotContains(t, string(events[1].Raw), "json_null")
}

func TestAnOversizedChangeSuspendsOnlyItsTable(t *testing.T) {
	settings, log := sourceWith("a", "b"), sourceLog{{{"a", 1}, {"b", 9000}, {"a", 1}, {"b", 1}}, {{"b", 1}}, {{"a", 1}}}
	r := NewRecorder(t.Context(), settings)
	r.maxEvent = 5000
	log.play(t, r)
	for messages := 1; messages <= len(r.memory.all()); messages++ {
		resumed := crashAt(t, r, messages, settings)
		log.play(t, resumed)
		require.Equal(t, []string{"0 0~f0", "2 0~f0.", "200 2~f2."}, outline(resumed.Events()))
		require.Equal(t, map[cdc.TableName]bool{public("b"): true}, resumed.Resume().Suspended)
	}
}

func TestCheckpointsOfManyTablesGrowWithTheChangesOnly(t *testing.T) {
	streamBytes := func(tables int) (bytes int) {
		names := tableNames(tables)
		r := newRecorder(t.Context(), sourceWith(names...), &memoryOutput{})
		r.maxBody = 32 << 10
		require.NoError(t, r.checkpoint())
		for _, name := range names {
			r.state.tables.edit(public(name)).Note = name
			require.NoError(t, r.checkpoint())
		}

		var begun int
		for _, msg := range r.memory.all() {
			require.LessOrEqual(t, len(msg.body), r.maxBody)
			checkpoint, _ := stream.ParseCheckpoint(msg.body)
			bytes, begun = bytes+len(msg.body), begun+len(checkpoint.Begin)
		}
		require.Equal(t, tables, begun)
		require.Len(t, r.Resume().Notes, tables)
		return bytes
	}
	require.Less(t, streamBytes(6000), 11*streamBytes(600))
}
