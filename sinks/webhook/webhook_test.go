package webhook

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

func TestBodiesKeepTheirLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var events []cdc.Event
		for _, length := range rapid.SliceOfN(rapid.IntRange(0, 200), 1, 30).Draw(t, "lengths") {
			events = append(events, cdc.Event{Raw: []byte(`"` + strings.Repeat("x", length) + `"`)})
		}
		limit := size{events: rapid.IntRange(1, 20).Draw(t, "events"), bytes: rapid.IntRange(1, 2000).Draw(t, "bytes")}
		body, count := limit.fill(events)
		require.True(t, gjson.ValidBytes(body))
		require.Len(t, gjson.GetBytes(body, "events").Array(), count)
		require.True(t, count == 1 || count <= limit.events && len(body) <= limit.bytes)
	})
}

func TestSizeFindsWhatTheEndpointCanTake(t *testing.T) {
	for perEvent, want := range map[time.Duration]int{time.Microsecond: 1000, 100 * time.Millisecond: 100, 10 * time.Second: 1} {
		s := newSize(1000, 30*time.Second)
		for range 10 {
			if took := time.Duration(s.events) * perEvent; took > s.timeout {
				s = s.afterTimeouts(s.events)
			} else {
				s = s.afterDelivery(s.events, took)
			}
		}
		require.Equal(t, want, s.events, perEvent)
	}
}

// An endpoint that has missed some events, and is then sent what their scope includes, ends as if it had missed none.
func TestResendingEndsOnTheNewestData(t *testing.T) {
	apply := func(rows map[row]uint64, event cdc.Event) {
		for r := range rows {
			if r.table == event.Table && (event.Op == cdc.Truncate || r.key == event.Key) {
				delete(rows, r)
			}
		}
		if event.Op == cdc.Update {
			rows[row{event.Table, event.Key}] = event.Seq
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			events    []cdc.Event
			requests  []stream.Resend
			want, got = map[row]uint64{}, map[row]uint64{}
		)
		for seq := range rapid.Uint64Range(1, 30).Draw(t, "events") {
			event := cdc.Event{
				Seq: seq + 1, Table: cdc.TableName{Name: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "table")},
				Op: rapid.SampledFrom([]cdc.Op{cdc.Update, cdc.Update, cdc.Update, cdc.Delete, cdc.Truncate}).Draw(t, "op"),
			}
			if event.Op != cdc.Truncate {
				event.Key = cdc.Row(fmt.Sprint(rapid.IntRange(1, 3).Draw(t, "key")))
			}
			events = append(events, event)
			apply(want, event)
			if rapid.Bool().Draw(t, "refused") {
				requests = append(requests, stream.Resend{From: event.Seq, Table: event.Table})
			} else {
				apply(got, event)
			}
		}
		scope := newScope(requests)
		for _, event := range events {
			if scope.includes(&event) {
				apply(got, event)
			}
		}
		require.Equal(t, want, got)
	})
}

func TestExcludedColumnsLeaveEveryPartOfAnEvent(t *testing.T) {
	const event = `{"op":"u","key":null,"before":{"pin":null,"a\"b":{"pin":1}},"after":{"a\"b":1e400,"pin":2},` +
		`"unchanged":["pin","doc"],"before_json_null":["pin"],"source":{"table":"pin"}}`
	const want = `{"op":"u","key":null,"before":{"a\"b":{"pin":1}},"after":{"a\"b":1e400},"unchanged":["doc"],"before_json_null":[],"source":{"table":"pin"}}`
	require.Equal(t, want, string(withOnlyColumns([]byte(event), func(column string) bool { return column != "pin" })))
}
