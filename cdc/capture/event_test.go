package capture

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

func image(values ...string) *Image {
	m := &Image{}
	for _, value := range values {
		m.Buf = append(m.Buf, value...)
		m.Next()
	}
	return m
}

func TestEventJSON(t *testing.T) {
	source := &config.Source{Name: "shop", URL: "postgres://h/d", Tables: []config.Table{{Name: "t", Exclude: []string{"pin"}}}}
	table, err := NewTable(source, cdc.TableName{Schema: "public", Name: "t"}, []string{"id", "pin", "body", "n"}, []int{0})
	require.NoError(t, err)
	oldKey := image("7", "", "", "")

	body := change{op: cdc.Create, table: table, after: image("9007199254740993", "1234", "", "null"), older: oldKey, moved: true}.
		appendJSON(nil, provenance{at: cdc.Position{Tx: "0/1", Step: 2, Row: 3}, committedMs: 10, publishedMs: 20}, 0)
	require.JSONEq(t, `{"op":"c","key":{"id":9007199254740993},"old_key":{"id":7},"before":null,
		"after":{"id":9007199254740993,"n":null},"unchanged":["body"],
		"source":{"name":"shop","schema":"public","table":"t","position":"0/1#2.3","ts_ms":10},"ts_ms":20}`, string(body))

	event, err := cdc.ParseEvent(5, body)
	require.NoError(t, err)
	require.Equal(t, int64(9007199254740993), event.Key.Get("id").Int())
	require.Equal(t, cdc.Row(`{"id":7}`), event.OldKey)
	require.Equal(t, []string{"body"}, event.Unchanged)
	at, err := cdc.ParsePosition(event.Position)
	require.NoError(t, err)
	require.Equal(t, cdc.Position{Tx: "0/1", Step: 2, Row: 3}, at)
}
