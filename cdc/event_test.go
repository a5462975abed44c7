package cdc

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzAppendString(f *testing.F) {
	for _, seed := range []string{"", "zażółć 🍣", "\"\\\n\x00\x7f", "\xff\xe3\x81", "\ufffd"} {
		f.Add(seed)
		for length := range 150 { // long texts are tested up to 32 bytes at a time
			f.Add(strings.Repeat("a", length) + seed + strings.Repeat("and then! some more ", length%4))
		}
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
