package cdc

import (
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// plain is true for the bytes that need no escaping in a JSON string.
var plain = func() (table [256]bool) {
	for b := ' '; b < utf8.RuneSelf; b++ {
		table[b] = b != '"' && b != '\\'
	}
	return table
}()

// special tests eight bytes at once. Its result is zero if all are plain. Otherwise its lowest bit that is set lies in the first byte that is not.
func special[T string | []byte](eight T) uint64 {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	w := binary.LittleEndian.Uint64([]byte(eight))
	// A byte's high bit is set if it is not ASCII. The first subtraction sets it for a control character or
	// a quote, which has changed places with the space, and the second for a backslash.
	return (w | ((w ^ ones*(' '^'"')) - ones*'!') | ((w ^ ones*'\\') - ones)) & highBits
}

// skipPlain returns the index of the first byte from i on that is not plain, or the text's length.
func skipPlain[T string | []byte](text T, i int) int {
	for start := i; i+8 <= len(text); i += 8 {
		if found := special(text[i : i+8]); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
		for ; i-start >= 64 && i+40 <= len(text); i += 32 { // a long run is likely to go on
			if next := text[i+8 : i+40]; special(next[:8])|special(next[8:16])|special(next[16:24])|special(next[24:]) != 0 {
				start = i
				break
			}
		}
	}
	for i < len(text) && plain[text[i]] {
		i++
	}
	return i
}

// AppendString appends text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
// It exists because encoding/json allocates for every value.
func AppendString[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	copied := 0
	for i := 0; i < len(text); {
		b := text[i]
		if plain[b] {
			i = skipPlain(text, i+1)
			continue
		}
		if b >= utf8.RuneSelf {
			if _, size := utf8.DecodeRune([]byte(text[i:min(i+utf8.UTFMax, len(text))])); size > 1 {
				i += size
				continue
			}
		}
		dst = append(dst, text[copied:i]...)
		switch {
		case b >= utf8.RuneSelf:
			dst = utf8.AppendRune(dst, utf8.RuneError)
		case b == '"' || b == '\\':
			dst = append(dst, '\\', b)
		case b == '\n':
			dst = append(dst, '\\', 'n')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[b>>4], hex[b&0xf])
		}
		i++
		copied = i
	}
	return append(append(dst, text[copied:]...), '"')
}

// AppendBinary appends data as a JSON string in base64.
func AppendBinary(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// AppendDocument appends valid JSON without the white space between its tokens, so that an
// event stays on one line. Unlike json.Compact it does not parse, and has no limit on nesting.
func AppendDocument[T string | []byte](dst []byte, document T) []byte {
	inString := false
	for i := 0; i < len(document); i++ {
		switch b := document[i]; {
		case inString && b == '\\' && i+1 < len(document):
			i++
			dst = append(dst, b, document[i])
		case inString || b > ' ':
			inString = inString != (b == '"')
			dst = append(dst, b)
		}
	}
	return dst
}
