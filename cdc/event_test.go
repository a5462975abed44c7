package cdc

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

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
	table, err := NewTable(source, TableName{"public", "t"}, []string{"id", "pin", "body", "n"}, []int{0})
	require.NoError(t, err)
	oldKey := image("7", "", "", "")

	body := change{op: Create, table: table, after: image("9007199254740993", "1234", "", "null"), older: oldKey, moved: true}.
		appendJSON(nil, position{"0/1", 2, 3}, 10, 20, 0)
	require.JSONEq(t, `{"op":"c","key":{"id":9007199254740993},"old_key":{"id":7},"before":null,
		"after":{"id":9007199254740993,"n":null},"unchanged":["body"],
		"source":{"name":"shop","schema":"public","table":"t","position":"0/1#2.3","ts_ms":10},"ts_ms":20}`, string(body))

	event, err := ParseEvent(5, body)
	require.NoError(t, err)
	require.Equal(t, int64(9007199254740993), event.Key.Get("id").Int())
	require.Equal(t, Row(`{"id":7}`), event.OldKey)
	require.Equal(t, []string{"body"}, event.Unchanged)
	at, err := parsePosition(event.Position)
	require.NoError(t, err)
	require.Equal(t, position{"0/1", 2, 3}, at)
}

func TestSubjectEscapesWhatNATSWouldMisread(t *testing.T) {
	require.Equal(t, "cdc.s.a%2Eb.%2A%20%3E%25Zamówienia", Subject("s", TableName{"a.b", "* >%Zamówienia"}))
}

func FuzzAppendString(f *testing.F) {
	for _, seed := range []string{"", "zażółć 🍣", "\"\\\n\x00\x7f", "\xff\xe3\x81", "\ufffd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		encoded := AppendString(nil, []byte(text))
		require.True(t, utf8.Valid(encoded))
		var decoded string
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		require.Equal(t, string([]rune(text)), decoded)
	})
}

func FuzzAppendDocument(f *testing.F) {
	f.Add("{ \"a b\\\" \\\\\" :\n[1.10, \"\"] }")
	f.Fuzz(func(t *testing.T, document string) {
		var want bytes.Buffer
		if got := AppendDocument(nil, document); json.Compact(&want, []byte(document)) == nil {
			require.Equal(t, want.String(), string(got))
		}
	})
}

func FuzzParseEvent(f *testing.F) {
	f.Add(`{"op":"u","key":{"id":1},"unchanged":["a"],"source":{"position":"1#1.1"}}`)
	f.Fuzz(func(t *testing.T, body string) {
		event, err := ParseEvent(1, []byte(body))
		require.True(t, err == nil && event.Op != "" || IsPermanent(err))
		require.True(t, strings.Contains(body, string(event.After)))
	})
}
