package cdc

import (
	"encoding/base64"
	"encoding/binary"
	"unicode/utf8"
)

// plain is true for the bytes that need no escaping in a JSON string.
var plain = func() (table [256]bool) {
	for b := ' '; b < utf8.RuneSelf; b++ {
		table[b] = b != '"' && b != '\\'
	}
	return table
}()

// allPlain tests eight bytes at once, which makes long texts several times quicker.
func allPlain[T string | []byte](eight T) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	w := binary.LittleEndian.Uint64([]byte(eight))
	// A byte's high bit is set if it is not ASCII. Each subtraction sets it too, for a control character, a quote or a backslash.
	return (w|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&highBits == 0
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
			i++
			for i-copied >= 8 && i+8 <= len(text) && allPlain(text[i:i+8]) {
				i += 8
			}
			continue
		}
		if b >= utf8.RuneSelf {
			if _, size := utf8.DecodeRuneInString(string(text[i:min(i+utf8.UTFMax, len(text))])); size > 1 {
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
