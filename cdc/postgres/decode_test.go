package postgres

import (
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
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

// The messages are made by hand, because no server sends these.
func TestMalformedRowsAreErrors(t *testing.T) {
	settings := &config.Source{Name: "db", URL: "postgres://db/db", Tables: []config.Table{{Name: "t"}}}
	recorder := capture.NewRecorder(t.Context(), settings)
	r := &reader{Source: &Source{settings: settings}, settings: settings, types: newTypes(nil), names: map[uint32]cdc.TableName{7: tableT}}
	r.types.known[pgtype.Int4OID] = dataType{encode: appendInteger, base: pgtype.Int4OID}
	d := newDecoder(r, recorder.Writer)
	decode := func(message string) error { return d.decode(t.Context(), []byte(message)) }
	const (
		oid      = "\x00\x00\x00\x07"
		relation = "R" + oid + "public\x00t\x00d\x00\x01" + "\x01id\x00\x00\x00\x00\x17\xff\xff\xff\xff"
		row      = "\x00\x01t\x00\x00\x00\x0242"
		update   = "U" + oid + "K" + row + "N" + row
	)

	require.NoError(t, recorder.Begin(capture.Transaction{ID: "0/1"}))
	require.ErrorContains(t, decode(update), "before describing its table")
	require.NoError(t, decode(relation))
	d.layouts[7].Describe = nil // it would ask the server
	for length := 1; length < len(update); length++ {
		require.ErrorIs(t, decode(update[:length]), errTruncated, "%q", update[:length])
	}
	require.ErrorContains(t, decode("I"+oid+"N\x00\x02nn"), "a row has 2 columns, and its table 1")
	require.NoError(t, decode(update))

	require.NoError(t, decode("D"+oid+"K\x00\x01n"), "a row without its key concerns only its table")
	requireFinding(t, recorder.Suspensions(), "did not identify the rows of public.t")
	require.NoError(t, recorder.Commit("0/2"))
	require.Len(t, recorder.Events(), 1)
	require.Equal(t, cdc.Row(`{"id":42}`), recorder.Events()[0].After)
}

func TestNotesOfEveryReleaseAreRead(t *testing.T) {
	digest := partitionDigest{newest: 16388, oids: 0x9f3c, files: 0x51aa}
	for text, want := range map[string]tableNote{
		"16385//741":                              {membership: "16385//741"},
		"16385/16392/741 16388 9f3c 51aa":         {membership: "16385/16392/741", partitions: digest},
		"16385/16392/741 key=16390":               {membership: "16385/16392/741", keyOID: 16390},
		"16385/16392/741 16388 9f3c 51aa key=163": {membership: "16385/16392/741", partitions: digest, keyOID: 163},
	} {
		require.Equal(t, want, parseNote(text))
		require.Equal(t, text, want.String())
		require.EqualValues(t, 16385, want.tableOID())
	}
}

func TestAnyBytesMakeDistinctKeysThatCanBeStored(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 0)), newCharset(server{Encoding: unspecified}, nil)
	pieces := []string{"a", "E", "9", "ż", "\xc5", "\xbc", "\xe9", "\xff", `"`}
	origins := map[string]string{}
	for range 5000 {
		var raw []byte
		for range random.IntN(5) {
			raw = append(raw, pieces[random.IntN(len(pieces))]...)
		}
		key, err := c.appendUTF8(t.Context(), nil, raw, true)
		require.NoError(t, err)
		require.True(t, utf8.Valid(key))
		if origin, seen := origins[string(key)]; seen {
			require.Equal(t, origin, string(raw))
		}
		origins[string(key)] = string(raw)

		stored := parseResumeKey(toJSON(resumeKey{After: rowKey{"id": c.packKey(raw)}}), "")
		require.Equal(t, string(raw), string(c.unpackKey(stored.After["id"])))
	}
}
