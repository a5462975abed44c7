package mysql

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"net/netip"
	"strconv"

	"github.com/tailrace/tailrace/cdc"
)

// kind is how a column's values become JSON.
type kind uint8

const (
	kindSigned kind = iota
	kindUnsigned
	kindBit
	kindYear
	kindFloat
	kindDouble
	kindDecimal
	kindDate
	kindTime
	kindDatetime
	kindTimestamp
	kindText
	kindBinary
	kindEnum
	kindSet
	kindDocument     // MySQL's JSON
	kindDocumentText // MariaDB's JSON, which is text with a constraint
	kindUUID
	kindInet
)

func (k kind) isJSON() bool { return k == kindDocument || k == kindDocumentText }

// column describes how the binlog stores a column's values.
type column struct {
	kind kind
	// size is the length of a value or, if prefixed, of the length that precedes it.
	size     int
	prefixed bool
	// width is the length of a BINARY(n), whose trailing zero bytes the log drops.
	width int
	// precision is a decimal's number of digits. scale is the number after the point, of a decimal or a time.
	precision, scale int
	labels           []string
	charset          *charset
	// hidden is set for a column that the server added for an index of its own.
	hidden bool
	wanted bool
}

// take reads one value.
func (c *column) take(in *input) []byte {
	if c.prefixed {
		return in.take(in.int(c.size))
	}
	return in.take(c.size)
}

// valueWriter turns values from the binlog into JSON. It reuses one buffer, so as not to allocate for each value.
type valueWriter struct {
	scratch []byte
}

// append adds a value that column.take returned.
func (v *valueWriter) append(dst []byte, c *column, data []byte) ([]byte, error) {
	switch c.kind {
	case kindSigned:
		return strconv.AppendInt(dst, signed(data), 10), nil
	case kindUnsigned:
		return strconv.AppendUint(dst, littleEndian(data), 10), nil
	case kindBit:
		return strconv.AppendUint(dst, bigEndian(data), 10), nil
	case kindYear:
		return appendYear(dst, littleEndian(data)), nil
	case kindFloat:
		return appendFloat(dst, float64(math.Float32frombits(uint32(littleEndian(data)))), 32), nil
	case kindDouble:
		return appendFloat(dst, math.Float64frombits(littleEndian(data)), 64), nil
	case kindDecimal:
		return append(appendDecimal(append(dst, '"'), data, c.precision, c.scale), '"'), nil
	case kindDate, kindTime, kindDatetime, kindTimestamp:
		v.scratch = appendTemporal(v.scratch[:0], c.kind, data, c.scale)
		return appendTemporalJSON(dst, c.kind, v.scratch), nil
	case kindText:
		return cdc.AppendString(dst, v.utf8(c, data)), nil
	case kindDocumentText:
		return appendDocumentText(dst, v.utf8(c, data)), nil
	case kindEnum, kindSet:
		return cdc.AppendString(dst, v.labels(c, littleEndian(data))), nil
	case kindDocument:
		return appendDocument(dst, data)
	case kindUUID:
		return appendUUID(dst, v.padded(c, data)), nil
	case kindInet:
		return appendInet(dst, v.padded(c, data)), nil
	default:
		return cdc.AppendBinary(dst, v.padded(c, data)), nil
	}
}

func (v *valueWriter) utf8(c *column, text []byte) []byte {
	if c.charset.isUTF8(text) {
		return text
	}
	v.scratch = c.charset.appendUTF8(v.scratch[:0], text)
	return v.scratch
}

func (v *valueWriter) padded(c *column, data []byte) []byte {
	if len(data) >= c.width {
		return data
	}
	v.scratch = append(append(v.scratch[:0], data...), make([]byte, c.width-len(data))...)
	return v.scratch
}

// labels spells out an ENUM's index, of which 0 is the empty string, or a SET's bits.
func (v *valueWriter) labels(c *column, value uint64) []byte {
	v.scratch = v.scratch[:0]
	if c.kind == kindEnum {
		if value > 0 && value <= uint64(len(c.labels)) {
			v.scratch = append(v.scratch, c.labels[value-1]...)
		}
		return v.scratch
	}
	for i, label := range c.labels {
		if value>>i&1 == 0 {
			continue
		}
		if len(v.scratch) > 0 {
			v.scratch = append(v.scratch, ',')
		}
		v.scratch = append(v.scratch, label...)
	}
	return v.scratch
}

func appendYear(dst []byte, since1900 uint64) []byte {
	if since1900 == 0 {
		return append(dst, '0')
	}
	return strconv.AppendUint(dst, 1900+since1900, 10)
}

// appendFloat writes the fewest digits that read back as the same number.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case abs == 0: // queries do not always keep the sign of zero
		return append(dst, '0')
	case abs < 1e-6 || abs >= 1e21:
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	default:
		return strconv.AppendFloat(dst, f, 'f', -1, bits)
	}
}

// A decimal is stored in groups of nine digits, counted outward from the point.
const groupDigits = 9

var groupBytes = [groupDigits + 1]int{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}

func decimalSize(precision, scale int) int {
	size := func(digits int) int { return digits/groupDigits*4 + groupBytes[digits%groupDigits] }
	return size(precision-scale) + size(scale)
}

func validDecimal(precision, scale int) bool { return precision > 0 && scale <= precision }

// appendDecimal prints a decimal of decimalSize bytes. Its first
// bit is set if it is positive; otherwise all its bits are inverted.
func appendDecimal(dst, data []byte, precision, scale int) []byte {
	var invert uint64
	if data[0]&0x80 == 0 {
		dst, invert = append(dst, '-'), math.MaxUint64
	}
	sign := uint64(0x80)
	group := func(digits int) {
		size := groupBytes[digits]
		value := (bigEndian(data[:size]) ^ invert ^ sign<<(8*size-8)) & (1<<(8*size) - 1)
		dst, data, sign = appendPadded(dst, value, digits), data[size:], 0
	}

	start := len(dst)
	for digits := precision - scale; digits > 0; {
		n := (digits-1)%groupDigits + 1
		group(n)
		digits -= n
	}
	dst = append(dst[:start], bytes.TrimLeft(dst[start:], "0")...)
	if len(dst) == start {
		dst = append(dst, '0')
	}
	if scale > 0 {
		dst = append(dst, '.')
	}
	for digits := scale; digits > 0; digits -= groupDigits {
		group(min(digits, groupDigits))
	}
	return dst
}

// appendPadded writes the last digits of n, with leading zeros.
func appendPadded(dst []byte, n uint64, digits int) []byte {
	dst = append(dst, "000000000"[:digits]...)
	for i := len(dst) - 1; i >= len(dst)-digits; i-- {
		dst[i], n = '0'+byte(n%10), n/10
	}
	return dst
}

// appendDocumentText appends MariaDB's JSON. With check_constraint_checks off it can be any text, which then becomes a string.
func appendDocumentText(dst, text []byte) []byte {
	if !json.Valid(text) {
		return cdc.AppendString(dst, text)
	}
	return cdc.AppendDocument(dst, text)
}

func appendUUID(dst, id []byte) []byte {
	separator := byte('"')
	for _, size := range [...]int{4, 2, 2, 2, 6} {
		dst = hex.AppendEncode(append(dst, separator), id[:size])
		id, separator = id[size:], '-'
	}
	return append(dst, '"')
}

// appendInet prints an INET4 or INET6 as MariaDB does. Unlike netip it shortens even a single
// zero group, and writes the end of an IPv4-compatible address in decimal.
func appendInet(dst, address []byte) []byte {
	dst = append(dst, '"')
	if len(address) == 4 {
		return append(netip.AddrFrom4([4]byte(address)).AppendTo(dst), '"')
	}
	gapStart, gapEnd := longestZeroRun(address)
	if gapStart == 0 && (gapEnd == 12 || gapEnd == 10 && bigEndian(address[10:12]) == 0xffff) {
		dst = append(dst, "::"...)
		if gapEnd == 10 {
			dst = append(dst, "ffff:"...)
		}
		return append(netip.AddrFrom4([4]byte(address[12:])).AppendTo(dst), '"')
	}
	for i := 0; i < 16; i += 2 {
		switch {
		case i == gapStart:
			dst = append(dst, "::"...)
		case i > gapStart && i < gapEnd:
		case i > 0 && i != gapEnd:
			dst = append(dst, ':')
			fallthrough
		default:
			dst = strconv.AppendUint(dst, bigEndian(address[i:i+2]), 16)
		}
	}
	return append(dst, '"')
}

// longestZeroRun finds the first longest run of zero groups in an IPv6 address, or -1, -1.
func longestZeroRun(address []byte) (start, end int) {
	start, end = -1, -1
	from := 0
	for i := 0; i < 16; i += 2 {
		if address[i]|address[i+1] != 0 {
			from = i + 2
		} else if i+2-from > end-start {
			start, end = from, i+2
		}
	}
	return start, end
}
