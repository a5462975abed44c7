package postgres

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"
)

func FuzzParseTuple(f *testing.F) {
	f.Add([]byte("\x00\x03nut\x00\x00\x00\x02hiN"))
	f.Add([]byte("\x00\x01t\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		columns := 0
		if len(data) >= 2 {
			columns = int(binary.BigEndian.Uint16(data))
		}
		values, rest, err := parseTuple(nil, data, columns)
		if err != nil {
			return
		}
		var reference pglogrepl.TupleData
		used, err := reference.Decode(data)
		require.NoError(t, err)
		require.Len(t, rest, len(data)-used)
		for i, column := range reference.Columns {
			require.Equal(t, column.DataType, values[i].kind)
			require.Equal(t, string(column.Data), string(values[i].text))
		}
	})
}

// The driver writes an array as the server does, and the encoder must read the same elements back.
func FuzzArray(f *testing.F) {
	f.Add("plain", `NULL`)
	f.Add("", `{"a\",b} `)
	types, encode := pgtype.NewMap(), arrayEncoder(scalarEncoder(pgtype.TextOID), ',')
	f.Fuzz(func(t *testing.T, a, b string) {
		encode(nil, []byte(a)) // any text must at least be survived
		a, b = strings.ToValidUTF8(a, ""), strings.ToValidUTF8(b, "")
		want := [][]*string{{&a, nil}, {&b, &a}}
		text, err := types.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, want, nil)
		require.NoError(t, err)
		var got [][]*string
		require.NoError(t, json.Unmarshal(encode(nil, text), &got), "%s", text)
		require.Equal(t, want, got)
	})
}

func TestPositionNamesTheTimelineThatWroteIt(t *testing.T) {
	h := timelines{current: 3, ended: []endedTimeline{{1, 0x100}, {2, 0x200}}}
	require.Equal(t, "0/100", h.logPosition(0x100))
	require.Equal(t, "0/100@2", h.transactionID(0x100))
	require.Equal(t, "0/101@2", h.logPosition(0x101))
	require.Equal(t, "1/0@3", h.logPosition(1<<32))
}

func TestObjectNamesStayDistinct(t *testing.T) {
	require.Equal(t, "tailrace_rainbow_shop", objectName("rainbow_shop"))
	require.NotEqual(t, objectName("a_b"), objectName("a-b"))
	require.Regexp(t, `^[a-z0-9_]{63}$`, objectName(strings.Repeat("Ż'", 40)))
}
