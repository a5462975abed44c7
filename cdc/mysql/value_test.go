package mysql

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// requireSameFromLog fills a table while it is captured, and compares each value
// that we decoded from the log with what the server prints for a snapshot.
func requireSameFromLog(t *testing.T, db *testkit.DB, fill func()) {
	db.SQL.SetMaxOpenConns(1)
	db.Exec("SET sql_mode = '', time_zone = '+00:00'" + dialect(db, "", ", check_constraint_checks = OFF"))
	p := newPipe(t, db.URL, "t").start().sync()
	fill()
	logged := p.events()
	require.NotEmpty(t, logged)
	require.NoError(t, p.stream.Requests().Snapshot(t.Context()))
	read := p.events()[len(logged):]
	require.Len(t, read, len(logged))
	for i, event := range logged {
		require.True(t, json.Valid(event.Raw))
		for column, value := range event.After.All() {
			want, got := firstDifference(read[i].After.Get(column).Raw, value.Raw)
			assert.Equal(t, want, got, "column %s of row %s", column, event.Key)
		}
		if t.Failed() {
			return
		}
	}
}

// firstDifference cuts two long texts down to where they part.
func firstDifference(a, b string) (string, string) {
	at := 0
	for at < min(len(a), len(b)) && a[at] == b[at] {
		at++
	}
	from := max(at-30, 0)
	return a[from:min(at+30, len(a))], b[from:min(at+30, len(b))]
}

func TestEveryCharacterSet(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t)
	var text strings.Builder
	for r := range rune(0x10000) {
		if !utf16.IsSurrogate(r) {
			text.WriteRune(r)
		}
	}
	text.WriteString("🙂𠮷")
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}

	var columns, converted, raw []string
	for _, set := range db.Rows("SELECT CHARACTER_SET_NAME, MAXLEN FROM information_schema.CHARACTER_SETS") {
		columns = append(columns, fmt.Sprintf("`%s` mediumtext CHARACTER SET `%[1]s`", set[0]))
		converted = append(converted, fmt.Sprintf("CONVERT(@text USING `%s`)", set[0]))
		if set[1] == "1" {
			raw = append(raw, fmt.Sprintf("X'%x'", everyByte))
		} else {
			raw = append(raw, "''")
		}
	}
	db.Exec("CREATE TABLE t (id int PRIMARY KEY, " + strings.Join(columns, ", ") + ") ROW_FORMAT=DYNAMIC")
	requireSameFromLog(t, db, func() {
		db.Exec(fmt.Sprintf("SET @text = _utf8mb4 X'%x'", text.String()))
		db.Exec("INSERT INTO t VALUES (1, " + strings.Join(converted, ", ") + "), (2, " + strings.Join(raw, ", ") + ")")
	})
}

// generator makes SQL literals.
type generator struct{ *rand.Rand }

func (g generator) digits(most int) string {
	digits := make([]byte, g.IntN(most+1))
	for i := range digits {
		digits[i] = "0000123456789"[g.IntN(13)]
	}
	return string(digits)
}

func (g generator) sign() string { return "-"[:g.IntN(2)] }

func (g generator) decimal(precision, scale int) string {
	return g.sign() + "0" + g.digits(precision-scale) + "." + g.digits(scale) + "0"
}

func (g generator) double() string {
	value := math.Float64frombits(g.Uint64N(0x7ff << 52))
	if g.IntN(4) > 0 {
		value = float64(g.Int64N(1<<g.IntN(62))) * math.Pow10(g.IntN(44)-26)
	}
	return g.sign() + fmt.Sprintf("%.17e", value)
}

func (g generator) clock(hours int) string {
	return fmt.Sprintf("%02d:%02d:%02d.%s0", g.IntN(hours), g.IntN(60), g.IntN(60), g.digits(5))
}

func (g generator) datetime(firstYear, years int) string {
	return fmt.Sprintf("'%04d-%02d-%02d %s'", firstYear+g.IntN(years), 1+g.IntN(12), 1+g.IntN(28), g.clock(24))
}

func (g generator) text() string {
	characters := []rune("ab \"\\/\b\f\n\r\t\x00\x1f\x7fż\u2028🙂")
	text := make([]rune, g.IntN(1<<g.IntN(9)))
	for i := range text {
		text[i] = characters[g.IntN(len(characters))]
	}
	return fmt.Sprintf("_utf8mb4 X'%x'", string(text))
}

func (g generator) document(depth int) string {
	var parts []string
	object := g.IntN(2) == 0
	for range g.IntN(6) {
		if object {
			parts = append(parts, g.text())
		}
		parts = append(parts, g.member(depth))
	}
	if object {
		return "JSON_OBJECT(" + strings.Join(parts, ", ") + ")"
	}
	return "JSON_ARRAY(" + strings.Join(parts, ", ") + ")"
}

func (g generator) member(depth int) string {
	members := []func() string{
		g.double, g.double, g.text,
		func() string { return g.decimal(40, 20) },
		func() string { return g.sign() + fmt.Sprint(g.Uint64()>>g.IntN(64)) },
		func() string { return []string{"NULL", "TRUE", "FALSE"}[g.IntN(3)] },
		func() string { return "TIMESTAMP " + g.datetime(1, 9999) },
		func() string { return "TIME '" + g.sign() + g.clock(800) + "'" },
		func() string { return fmt.Sprintf("CAST(REPEAT('x', %d) AS BINARY)", 56+g.IntN(3)+57*g.IntN(2)) },
		func() string { return fmt.Sprintf("REPEAT('long', %d)", 17000*(g.IntN(10)/9)) }, // needs the large format
	}
	if depth > 0 && g.IntN(4) == 0 {
		return g.document(depth - 1)
	}
	return members[g.IntN(len(members))]()
}

func TestRandomValues(t *testing.T) {
	t.Parallel()
	g := generator{rand.New(rand.NewPCG(1, 2))}
	var columns []string
	var values []func() string
	add := func(sqlType string, value func() string) {
		columns, values = append(columns, fmt.Sprintf("`%d %s` %[2]s NULL", len(columns), sqlType)), append(values, value)
	}
	for range 40 {
		precision := 1 + g.IntN(65)
		scale := g.IntN(min(precision, 30) + 1)
		add(fmt.Sprintf("decimal(%d,%d)", precision, scale), func() string { return g.decimal(precision, scale) })
	}
	for scale := range 7 {
		add(fmt.Sprintf("time(%d)", scale), func() string { return "'" + g.sign() + g.clock(1+g.IntN(2)*837) + "'" })
		add(fmt.Sprintf("datetime(%d)", scale), func() string { return g.datetime(0, 9999) })
		add(fmt.Sprintf("timestamp(%d)", scale), func() string { return g.datetime(1970, 68) })
		add(fmt.Sprintf("bit(%d)", 1+scale*10), func() string { return fmt.Sprint(g.Uint64() >> (63 - scale*10)) })
	}
	for _, sqlType := range []string{"double", "float", "double(30,7)", "float(9,2)", "mediumint", "bigint unsigned"} {
		add(sqlType, g.double)
	}
	for _, sqlType := range []string{"char(70)", "varchar(63)", "varchar(64)", "text", "binary(255)"} {
		add(sqlType, g.text)
	}
	add("date", func() string { return g.datetime(0, 9999) })
	add("json", func() string { return g.document(3) })

	db := testkit.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY, "+strings.Join(columns, ", ")+")")
	requireSameFromLog(t, db, func() {
		for id := range 400 {
			row := []string{fmt.Sprint(id)}
			for _, value := range values {
				if row = append(row, value()); g.IntN(10) == 0 {
					row[len(row)-1] = "NULL"
				}
			}
			db.Exec("INSERT INTO t VALUES (" + strings.Join(row, ", ") + ")")
		}
	})
}

func FuzzDocument(f *testing.F) {
	f.Add([]byte("\x00\x01\x00\x0c\x00\x0b\x00\x01\x00\x05\x01\x00a"))
	f.Add([]byte("\x02\x02\x00\x0c\x00\x04\x01\x00\x0c\x0a\x00\x01b"))
	f.Add([]byte("\x02\x01\x00\x07\x00\x02\x00\x00")) // contains itself
	f.Add([]byte("\x0f\xf6\x04\x02\x01\x82\x05"))
	f.Add([]byte("\x0f\x0c\x08\x00\x00\x00\x00\x00\xba\xb2\x19"))
	f.Add([]byte("\x0b\x00\x00\x00\x00\x00\x00\xf0\x3f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if printed, err := appendDocument(nil, data); err == nil {
			require.True(t, json.Valid(printed), "%s", printed)
		}
	})
}

// FuzzRows takes a table from its first argument, three bytes to a column, and rows from its second.
func FuzzRows(f *testing.F) {
	f.Add([]byte("\x03\x00\x00\x0f\x00\x09"), []byte("\x00\x01\x00\x00\x00\x01a"), false)
	f.Add([]byte("\xf6\x05\x02\x12\x00\x03\xf5\x00\x04"), []byte("\x00\x80\x01\x02\x99\xb2\xba\xc0\x00\x00\x01\x02\x00\x00\x00\x04\x01"), true)
	f.Add([]byte("\xfe\xf7\x01\xfe\xfe\x04\x10\x01\x02\x13\x00\x06"), []byte("\x00\x01\x01a\x02\x01\x80\x00\x00\x00\x00\x00"), false)
	f.Fuzz(func(t *testing.T, types, rows []byte, update bool) {
		var columns []column
		for ; len(types) >= 3 && len(columns) < 8; types = types[3:] {
			if c, ok := storedColumn(types[0], int(types[1])<<8|int(types[2])); ok {
				c.wanted, c.labels = true, []string{"a", "b"}
				columns = append(columns, c)
			}
		}
		body := append(make([]byte, tableIDSize+2), byte(len(columns)), 0xff)
		format := rowsFormat{op: cdc.Create}
		if update {
			body, format = append(body, 0xff), rowsFormat{op: cdc.Update, partial: true}
		}
		var d rowsDecoder
		err := d.reset(columns, format, append(body, rows...))
		for n := 0; err == nil && d.more(); n++ {
			require.LessOrEqual(t, n, len(rows)+2, "rows must take up bytes")
			if err = d.next(); err == nil && len(columns) == 1 {
				require.True(t, json.Valid(d.first.Buf), "%s", d.first.Buf)
			}
		}
	})
}

func TestSurrogatesHaveOneValue(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY, a text CHARACTER SET ucs2, b char(4) CHARACTER SET ucs2, c text CHARACTER SET utf32)")
	requireSameFromLog(t, db, func() {
		db.Exec("INSERT INTO t VALUES (1, X'D83DDE00', X'D83DDE00', X'0001F600'), (2, X'D83D0061', X'DE00', X'0000D83D')")
	})
	assert.Equal(t, "😀", newPipe(t, db.URL, "t").start().events()[0].After.Get("a").Str)
}

func TestJSONNull(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY, missing json, word text, doc json, full json)",
		"INSERT INTO t VALUES (1, NULL, 'null', 'null', '[null]'), (2, NULL, 'null', 'null', '[null]')")
	p := newPipe(t, db.URL, "t").start().sync()
	db.Exec("UPDATE t SET word = NULL WHERE id = 1")
	events := p.events()
	require.Len(t, events, 3)
	for _, event := range events {
		assert.Equal(t, `["doc"]`, cdc.Row(event.Raw).Get("json_null").Raw, "%s", event.Raw)
	}
}
