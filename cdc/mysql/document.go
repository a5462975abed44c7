package mysql

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// maxDocumentDepth guards the stack. MySQL itself parses no more than 100 levels.
const maxDocumentDepth = 1000

// appendDocument prints MySQL's binary JSON exactly as a query does, less the spaces.
func appendDocument(dst, data []byte) ([]byte, error) {
	if len(data) == 0 { // what INSERT IGNORE stores for NULL in a NOT NULL column
		return append(dst, "null"...), nil
	}
	p := documentPrinter{out: dst, unread: len(data)}
	err := p.value(data[0], data[1:], 0)
	return p.out, err
}

type documentPrinter struct {
	out []byte
	// unread counts down the document's bytes. It stops the printing of a damaged document whose entries point at one another.
	unread int
}

func (p *documentPrinter) value(tag byte, data []byte, depth int) error {
	in := input{rest: data}
	switch tag {
	case replication.JSONB_SMALL_OBJECT, replication.JSONB_SMALL_ARRAY:
		return p.container(data, tag == replication.JSONB_SMALL_OBJECT, 2, depth+1)
	case replication.JSONB_LARGE_OBJECT, replication.JSONB_LARGE_ARRAY:
		return p.container(data, tag == replication.JSONB_LARGE_OBJECT, 4, depth+1)
	case replication.JSONB_LITERAL:
		p.out = append(p.out, [...]string{"null", "true", "false"}[min(in.int(1), 2)]...)
	case replication.JSONB_INT16, replication.JSONB_INT32, replication.JSONB_INT64:
		p.out = strconv.AppendInt(p.out, signed(in.take(integerSize(tag))), 10)
	case replication.JSONB_UINT16, replication.JSONB_UINT32, replication.JSONB_UINT64:
		p.out = strconv.AppendUint(p.out, littleEndian(in.take(integerSize(tag))), 10)
	case replication.JSONB_DOUBLE:
		return p.double(math.Float64frombits(littleEndian(in.take(8))), in.failed)
	case replication.JSONB_STRING:
		p.out = appendDocumentString(p.out, p.sized(&in))
	case replication.JSONB_OPAQUE:
		sqlType := byte(in.int(1))
		if err := p.opaque(sqlType, p.sized(&in)); err != nil {
			return err
		}
	default:
		return errMalformed
	}
	return in.err()
}

// integerSize returns an integer's bytes. The tags come in this order: signed and unsigned of 2 bytes, of 4, of 8.
func integerSize(tag byte) int { return 2 << ((tag - replication.JSONB_INT16) / 2) }

// sized reads a length, and then that many bytes.
func (p *documentPrinter) sized(in *input) []byte {
	size, n := binary.Uvarint(in.rest)
	if n <= 0 || size > uint64(max(p.unread, 0)) {
		return in.take(-1)
	}
	p.unread -= int(size)
	in.take(n)
	return in.take(int(size))
}

// container prints an object or array: a count, a size, an object's key
// entries, then the value entries. word is the size of counts and offsets.
func (p *documentPrinter) container(data []byte, object bool, word, depth int) error {
	values := input{rest: data}
	count := values.int(word)
	values.take(word)
	var keys input
	brackets := "[]"
	if object {
		keys.rest, brackets = values.take(count*(word+2)), "{}"
	}
	p.unread -= 1 + count*(1+word)
	if values.failed || p.unread < 0 || depth > maxDocumentDepth {
		return errMalformed
	}

	p.out = append(p.out, brackets[0])
	for i := range count {
		if i > 0 {
			p.out = append(p.out, ',')
		}
		if object {
			if err := p.key(data, &keys, word); err != nil {
				return err
			}
		}
		tag, value := byte(values.int(1)), values.take(word)
		if !inlined(tag, word) {
			value = data[min(int(littleEndian(value)), len(data)):]
		}
		if err := p.value(tag, value, depth); err != nil {
			return err
		}
	}
	p.out = append(p.out, brackets[1])
	return values.err()
}

func (p *documentPrinter) key(container []byte, keys *input, word int) error {
	in := input{rest: container}
	in.take(keys.int(word))
	key := in.take(keys.int(2))
	if p.unread -= len(key); p.unread < 0 {
		return errMalformed
	}
	p.out = append(appendDocumentString(p.out, key), ':')
	return in.err()
}

// inlined reports whether a value sits in its entry, in place of an offset.
func inlined(tag byte, word int) bool {
	isInteger := tag >= replication.JSONB_INT16 && tag <= replication.JSONB_UINT64
	return tag == replication.JSONB_LITERAL || isInteger && integerSize(tag) <= word
}

// appendDocumentString escapes as MySQL does, which has more short forms than cdc.AppendString.
func appendDocumentString(out, text []byte) []byte {
	const escaped, letters, hexDigits = "\"\\\b\f\n\r\t", `"\bfnrt`, "0123456789abcdef"
	out = append(out, '"')
	for _, b := range text {
		if b >= ' ' && b != '"' && b != '\\' {
			out = append(out, b)
		} else if i := bytes.IndexByte([]byte(escaped), b); i >= 0 {
			out = append(out, '\\', letters[i])
		} else {
			out = append(out, '\\', 'u', '0', '0', hexDigits[b>>4], hexDigits[b&15])
		}
	}
	return append(out, '"')
}

// double prints a number as MySQL does, which chooses between forms like 100.0 and 1e20 by its size.
func (p *documentPrinter) double(f float64, cutShort bool) error {
	if cutShort || math.IsNaN(f) || math.IsInf(f, 0) {
		return errMalformed
	}
	start := len(p.out)
	abs, whole := math.Abs(f), f == math.Trunc(f)
	if abs != 0 && abs < 1e-15 || abs >= 1e15 && whole {
		p.out = strconv.AppendFloat(p.out, f, 'e', -1, 64)
		if plus := bytes.IndexByte(p.out[start:], '+'); plus >= 0 {
			p.out = slices.Delete(p.out, start+plus, start+plus+1)
		}
		return nil
	}
	p.out = strconv.AppendFloat(p.out, f, 'f', -1, 64)
	if whole {
		p.out = append(p.out, ".0"...)
	}
	return nil
}

// opaque prints a value of an SQL type that JSON lacks.
func (p *documentPrinter) opaque(sqlType byte, data []byte) error {
	in := input{rest: data}
	switch sqlType {
	case gomysql.MYSQL_TYPE_NEWDECIMAL:
		precision, scale := in.int(1), in.int(1)
		if !validDecimal(precision, scale) || len(in.rest) < decimalSize(precision, scale) {
			return errMalformed
		}
		p.out = appendDecimal(p.out, in.rest, precision, scale)
	case gomysql.MYSQL_TYPE_DATE, gomysql.MYSQL_TYPE_TIME, gomysql.MYSQL_TYPE_DATETIME, gomysql.MYSQL_TYPE_TIMESTAMP:
		p.out = appendOpaqueTime(p.out, sqlType, signed(in.take(8)))
	default:
		p.out = appendOpaqueBytes(p.out, sqlType, data)
	}
	return in.err()
}

func appendOpaqueTime(out []byte, sqlType byte, packed int64) []byte {
	out = append(out, '"')
	if packed < 0 {
		out, packed = append(out, '-'), -packed
	}
	whole, micros := uint64(packed>>24), uint64(packed&(1<<24-1))
	switch sqlType {
	case gomysql.MYSQL_TYPE_DATE:
		out = appendPackedDate(out, whole)
	case gomysql.MYSQL_TYPE_TIME:
		out = appendFraction(appendPackedClock(out, whole), micros, 6)
	default:
		out = appendFraction(appendPackedDatetime(out, whole), micros, 6)
	}
	return append(out, '"')
}

// appendOpaqueBytes writes base64 in lines of 76 characters.
func appendOpaqueBytes(out []byte, sqlType byte, data []byte) []byte {
	const lineBytes = 57
	out = strconv.AppendUint(append(out, `"base64:type`...), uint64(sqlType), 10)
	out = append(out, ':')
	for ; len(data) > lineBytes; data = data[lineBytes:] {
		out = append(base64.StdEncoding.AppendEncode(out, data[:lineBytes]), `\n`...)
	}
	return append(base64.StdEncoding.AppendEncode(out, data), '"')
}
