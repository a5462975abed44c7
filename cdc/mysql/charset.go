package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

const binaryCollation = 63

// charset converts text to UTF-8. A nil charset is UTF-8 already.
//
// The server's legacy character sets differ from the standards that they are named after (its
// latin1 is cp1252, its sjis has another wave dash), so their tables are fetched from the server.
type charset struct {
	name string
	// longest is the most bytes that a character takes.
	longest int
	// runes maps a character's bytes, read as a big-endian number, to its code point.
	runes map[uint32]rune
	// keepASCII says that bytes below 128 mean the same as in ASCII.
	keepASCII bool
	// decoder serves the encodings of Unicode, and gb18030's four-byte characters.
	decoder *encoding.Decoder
}

var wideEncodings = map[string]encoding.Encoding{
	"ucs2":    unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	"utf16":   unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	"utf16le": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	"utf32":   utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
}

// wideCharset returns nil unless the name is that of UCS-2, UTF-16 or UTF-32.
func wideCharset(name string) *charset {
	if wide, ok := wideEncodings[name]; ok {
		return &charset{name: name, decoder: wide.NewDecoder()}
	}
	return nil
}

// isUTF8 reports whether text needs no conversion.
func (c *charset) isUTF8(text []byte) bool {
	return c == nil || c.keepASCII && !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf })
}

// string converts a label or a statement. Rows use appendUTF8, which does not allocate.
func (c *charset) string(text []byte) string {
	if c.isUTF8(text) {
		return string(text)
	}
	return string(c.appendUTF8(nil, text))
}

// appendUTF8 writes '?' for a character that Unicode lacks, as the server does.
func (c *charset) appendUTF8(dst, text []byte) []byte {
	if c.runes == nil {
		return c.decode(dst, text)
	}
	for len(text) > 0 {
		size := min(c.characterSize(text), len(text))
		if r, ok := c.runes[uint32(bigEndian(text[:size]))]; ok {
			dst = utf8.AppendRune(dst, r)
		} else if size == 4 {
			dst = c.decode(dst, text[:size])
		} else {
			dst = append(dst, '?')
		}
		text = text[size:]
	}
	return dst
}

func (c *charset) decode(dst, text []byte) []byte {
	dst, _, _ = transform.Append(c.decoder, dst, text) // these decoders replace bad input and never fail
	return dst
}

func (c *charset) characterSize(text []byte) int {
	switch first := text[0]; {
	case c.longest == 1 || first < utf8.RuneSelf:
		return 1
	case first >= 0xa1 && first <= 0xdf && (c.name == "sjis" || c.name == "cp932"): // half-width katakana
		return 1
	case c.longest == 3 && first == 0x8f: // EUC-JP's supplement
		return 3
	case c.longest == 4 && len(text) > 1 && text[1] <= '9':
		return 4
	default:
		return 2
	}
}

// charsets finds the character set of a collation, asking the server once for each.
type charsets struct {
	db     *sql.DB
	server server
	known  map[int]*charset
	// collations holds every collation that has been looked up.
	collations map[int]collation
}

// collation is a collation's name, and its character set with the most bytes that a character takes.
type collation struct {
	name, charset string
	longest       int
}

func (c *charsets) collation(ctx context.Context, id int) (collation, error) {
	found, ok := c.collations[id]
	if ok {
		return found, nil
	}
	table, name := "COLLATIONS", "COLLATION_NAME"
	if c.server.mariaDB && c.server.atLeast(10, 10) {
		table, name = "COLLATION_CHARACTER_SET_APPLICABILITY", "FULL_COLLATION_NAME"
	}
	query := fmt.Sprintf(`SELECT %s, CHARACTER_SET_NAME, MAXLEN FROM information_schema.%s
		JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME) WHERE ID = ?`, name, table)
	if err := c.db.QueryRowContext(ctx, query, id).Scan(&found.name, &found.charset, &found.longest); err != nil {
		return found, err
	}
	if c.collations == nil {
		c.collations = map[int]collation{}
	}
	c.collations[id] = found
	return found, nil
}

func (c *charsets) byCollation(ctx context.Context, id int) (*charset, error) {
	found, ok := c.known[id]
	if ok {
		return found, nil
	}
	found, err := c.load(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("look up the character set of collation %d: %w", id, err)
	}
	c.known[id] = found
	return found, nil
}

func (c *charsets) load(ctx context.Context, collation int) (*charset, error) {
	found, err := c.collation(ctx, collation)
	if err != nil {
		return nil, err
	}
	set := &charset{name: found.charset, longest: found.longest}
	if strings.HasPrefix(set.name, "utf8") || collation == binaryCollation {
		return nil, nil
	}
	if wide := wideCharset(set.name); wide != nil {
		return wide, nil
	}
	if set.name == "gb18030" {
		set.decoder = simplifiedchinese.GB18030.NewDecoder()
	}
	return set, set.fetchRunes(ctx, c.db)
}

// fetchRunes has the server convert every sequence of up to three bytes that could be a character,
// and the one of four bytes on which the editions of GB 18030 disagree.
func (c *charset) fetchRunes(ctx context.Context, db *sql.DB) error {
	query := fmt.Sprintf(`WITH RECURSIVE bytes (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM bytes WHERE n < 255),
		codes (code) AS (SELECT n FROM bytes
			UNION ALL SELECT a.n << 8 | b.n FROM bytes a, bytes b WHERE %[1]d > 1 AND a.n > 128 AND b.n >= 64
			UNION ALL SELECT 143 << 16 | a.n << 8 | b.n FROM bytes a, bytes b WHERE %[1]d = 3 AND a.n > 160 AND b.n > 160
			UNION ALL SELECT 0x8135f437 + 0 FROM DUAL WHERE %[1]d = 4)
		SELECT code, CONVERT(CHAR(code USING %[2]s) USING utf8mb4) FROM codes`, c.longest, mysqlurl.Quote(c.name))
	c.runes = map[uint32]rune{}
	var code uint32
	var text sql.RawBytes
	err := mysqlcatalog.EachRow(ctx, db, query, nil, []any{&code, &text}, func() {
		if r, size := utf8.DecodeRune(text); size > 0 && size == len(text) {
			c.runes[code] = r
		}
	})
	c.keepASCII = true
	for r := range rune(utf8.RuneSelf) {
		c.keepASCII = c.keepASCII && c.runes[uint32(r)] == r
	}
	return err
}
