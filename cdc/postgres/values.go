package postgres

import (
	"bytes"
	"encoding/hex"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
)

// encoder appends the JSON for a value that PostgreSQL printed under sessionSettings.
// The log and the snapshot both deliver that text, which is why they agree.
type encoder func(dst, text []byte) []byte

// scalarEncoder returns the encoder for a type that is neither an array nor a domain.
func scalarEncoder(oid uint32) encoder {
	switch oid {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		return appendInteger
	case pgtype.Float4OID, pgtype.Float8OID:
		return appendFloat
	case pgtype.BoolOID:
		return appendBool
	case pgtype.ByteaOID:
		return appendBytea
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		return appendTimestamp
	case pgtype.JSONOID, pgtype.JSONBOID:
		return cdc.AppendDocument[[]byte]
	}
	return cdc.AppendString[[]byte]
}

func appendInteger(dst, text []byte) []byte { return append(dst, text...) }

func appendFloat(dst, text []byte) []byte {
	if bytes.ContainsAny(text, "NI") { // NaN, Infinity, -Infinity
		return cdc.AppendString(dst, text)
	}
	return append(dst, text...)
}

func appendBool(dst, text []byte) []byte {
	if string(text) == "t" {
		return append(dst, "true"...)
	}
	return append(dst, "false"...)
}

func appendBytea(dst, text []byte) []byte {
	data, _ := hex.AppendDecode(nil, bytes.TrimPrefix(text, []byte(`\x`)))
	return cdc.AppendBinary(dst, data)
}

// appendTimestamp leaves infinity and times before the common era as they are printed.
func appendTimestamp(dst, text []byte) []byte {
	date, clock, ok := bytes.Cut(text, []byte(" "))
	if !ok || bytes.HasSuffix(clock, []byte("BC")) {
		return cdc.AppendString(dst, text)
	}
	clock, zoned := bytes.CutSuffix(clock, []byte("+00"))
	dst = append(append(append(append(dst, '"'), date...), 'T'), clock...)
	if zoned {
		dst = append(dst, 'Z')
	}
	return append(dst, '"')
}

// arrayEncoder writes {{1,2},{3,NULL}} as [[1,2],[3,null]]. Lower bounds, as in [0:1]={1,2}, are dropped.
func arrayEncoder(element encoder, delimiter byte) encoder {
	return func(dst, text []byte) []byte {
		text = text[max(bytes.IndexByte(text, '{'), 0):]
		var unquoted []byte
		for len(text) > 0 {
			switch text[0] {
			case '{':
				dst, text = append(dst, '['), text[1:]
			case '}':
				dst, text = append(dst, ']'), text[1:]
			case delimiter:
				dst, text = append(dst, ','), text[1:]
			case '"':
				unquoted, text = cutQuoted(unquoted[:0], text[1:])
				dst = element(dst, unquoted)
			default:
				end := 1
				for end < len(text) && text[end] != delimiter && text[end] != '}' {
					end++
				}
				if string(text[:end]) == "NULL" {
					dst = append(dst, "null"...)
				} else {
					dst = element(dst, text[:end])
				}
				text = text[end:]
			}
		}
		return dst
	}
}

// cutQuoted appends the unescaped text before the closing quote, and returns what follows that.
func cutQuoted(dst, text []byte) (unquoted, rest []byte) {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			return dst, text[i+1:]
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		dst = append(dst, text[i])
	}
	return dst, nil
}
