package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"unicode/utf8"
)

// charset converts text from a database's encoding to UTF-8. It is nil for a database in UTF-8.
//
// The server could convert for us, but it fails on a character that has no equivalent, such as byte 0x81 in WIN1250,
// and replication could then never get past that row. So the server sends rows unconverted, and is asked once about each
// distinct character. That gives exactly the server's own mapping, and U+FFFD where it has none.
type charset struct {
	// name is the server's name for the encoding, such as WIN1250.
	name      string
	multibyte bool
	// translate returns one character in UTF-8, or "" if it has no equivalent.
	translate func(ctx context.Context, char []byte) (string, error)

	mu    sync.Mutex
	known map[string]string
}

// unspecified is the encoding of a database that takes any bytes. Text in it is read as UTF-8 wherever it is valid as such.
const unspecified = "SQL_ASCII"

func newCharset(srv server, db querier) *charset {
	if srv.Encoding == "UTF8" {
		return nil
	}
	translate := func(ctx context.Context, char []byte) (string, error) {
		var converted []byte
		err := db.QueryRow(ctx, `SELECT convert($1, $2, 'UTF8')`, char, srv.Encoding).Scan(&converted)
		if hasCode(err, untranslatableCharacter) || hasCode(err, invalidByteSequence) {
			return "", nil
		}
		return string(converted), err
	}
	return &charset{name: srv.Encoding, multibyte: srv.Multibyte, translate: translate, known: map[string]string{}}
}

// appendUTF8 appends text in UTF-8. In a key, each U+FFFD is followed by the bytes
// that it replaces, in hex. Otherwise two rows could get the same key, and a consumer would keep only one.
func (c *charset) appendUTF8(ctx context.Context, dst, text []byte, inKey bool) ([]byte, error) {
	if c == nil {
		return append(dst, text...), nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		ascii := slices.IndexFunc(text, func(b byte) bool { return b >= utf8.RuneSelf })
		if ascii < 0 {
			return append(dst, text...), nil
		}
		dst, text = append(dst, text[:ascii]...), text[ascii:]
		char := text[:min(c.charLength(text), len(text))]
		converted, err := c.lookUp(ctx, char)
		switch {
		case err != nil:
			return nil, fmt.Errorf("convert text from %s: %w", c.name, withoutValues(err))
		case converted != "":
			dst = append(dst, converted...)
		case inKey:
			dst = fmt.Appendf(dst, "%c%X", utf8.RuneError, char)
		default:
			dst = utf8.AppendRune(dst, utf8.RuneError)
		}
		text = text[len(char):]
	}
}

// toString converts a name or a label.
func (c *charset) toString(ctx context.Context, text []byte) (string, error) {
	converted, err := c.appendUTF8(ctx, nil, text, false)
	return string(converted), err
}

// charLength returns the bytes in the first character of text, which is not ASCII.
// Apart from UTF-8, every multibyte encoding that a database can have is of the EUC family.
func (c *charset) charLength(text []byte) int {
	switch {
	case c.name == unspecified:
		_, size := utf8.DecodeRune(text)
		return size
	case !c.multibyte:
		return 1
	case text[0] == 0x8e && c.name == "EUC_TW":
		return 4
	case text[0] == 0x8f:
		return 3
	}
	return 2
}

func (c *charset) lookUp(ctx context.Context, char []byte) (converted string, err error) {
	converted, known := c.known[string(char)]
	switch {
	case known:
		return converted, nil
	case c.name != unspecified:
		converted, err = c.translate(ctx, char)
	case utf8.Valid(char):
		converted = string(char)
	}
	if err == nil {
		c.known[string(char)] = converted
	}
	return converted, err
}

// packKey turns a key value, as the server sent it, into the valid UTF-8 that a checkpoint can hold.
// Each byte becomes the character with the same number, so unpackKey gets back the exact bytes.
func (c *charset) packKey(value []byte) string {
	if c == nil {
		return string(value)
	}
	packed := make([]rune, len(value))
	for i, b := range value {
		packed[i] = rune(b)
	}
	return string(packed)
}

func (c *charset) unpackKey(packed string) []byte {
	if c == nil {
		return []byte(packed)
	}
	value := make([]byte, 0, len(packed))
	for _, char := range packed {
		value = append(value, byte(char))
	}
	return value
}
