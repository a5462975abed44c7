package pgtable

import (
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// cell is a value in the form that PostgreSQL parses. The zero cell is NULL.
type cell struct {
	text  string
	valid bool
	// unchanged stands in place of a value that the source's log left out.
	unchanged bool
}

func cellOf(text string) cell { return cell{text: text, valid: true} }

// toCell converts an event's value, which is not SQL's NULL, from a source's column of one type
// for a table's column of another. It reports false if that column would refuse or change the value.
func toCell(value gjson.Result, from, to Type) (cell, bool) {
	if element, isArray := from.element(); isArray && value.IsArray() {
		toElement, toArray := to.element()
		literal, ok := appendArray(nil, value, element, toElement)
		return cellOf(string(literal)), ok && (toArray || to == Text)
	}

	text := value.Raw
	if value.Type == gjson.String && !from.isJSON() {
		text = value.Str
	}
	switch from {
	case JSON, JSONB:
		return cellOf(text), to == JSON || to == Text || to == JSONB && fitsJSONB(text)
	case Bytea:
		if data, err := base64.StdEncoding.DecodeString(text); err == nil && value.Type == gjson.String {
			return cellOf(`\x` + hex.EncodeToString(data)), to == Bytea || to == Text
		}
	case Date, Timestamp, TimestampTZ:
		if isImpossibleDate(text) {
			return cell{}, true
		}
	}
	if to == Text {
		return cellOf(strings.ReplaceAll(text, "\x00", "")), true // no text in PostgreSQL can hold NUL
	}
	return cellOf(text), to.holds(text) || to == from && !to.isOurs()
}

// appendArray writes a JSON array as an array literal. An event spells a two-dimensional array of
// documents like a list of documents that are arrays. The second is far more common, so it is assumed.
func appendArray(dst []byte, array gjson.Result, from, to Type) (literal []byte, ok bool) {
	dst, ok = append(dst, '{'), true
	separator := byte(',')
	if to == "box" { // the only built-in type that has another
		separator = ';'
	}
	for i, value := range array.Array() {
		if i > 0 {
			dst = append(dst, separator)
		}
		element, fits := cell{}, true
		if value.IsArray() && !from.isJSON() {
			dst, fits = appendArray(dst, value, from, to)
		} else {
			if value.Type != gjson.Null {
				element, fits = toCell(value, from, to)
			}
			dst = appendElement(dst, element)
		}
		ok = ok && fits
	}
	return append(dst, '}'), ok
}

// needsQuotes marks the bytes that have a meaning in an array literal.
var needsQuotes = [256]bool{'"': true, '\\': true, '{': true, '}': true, ',': true, ' ': true, '\t': true, '\n': true, '\r': true, '\v': true, '\f': true}

// appendElement writes one element of an array literal, as PostgreSQL would print it.
func appendElement(dst []byte, element cell) []byte {
	if !element.valid {
		return append(dst, "NULL"...)
	}
	text := element.text
	plain := text != "" && !strings.EqualFold(text, "NULL")
	for i := 0; plain && i < len(text); i++ {
		plain = !needsQuotes[text[i]]
	}
	if plain {
		return append(dst, text...)
	}
	dst = append(dst, '"')
	for i := range len(text) {
		if text[i] == '"' || text[i] == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, text[i])
	}
	return append(dst, '"')
}

const (
	datePattern  = `\d{4,7}-\d\d-\d\d`
	clockPattern = `\d\d:\d\d:\d\d(\.\d{1,6})?`
)

// spellings match values as events spell them. PostgreSQL accepts much more, and silently
// drops what the type has no place for: it takes 2027-06-08T22:15:00 for a date, and 007 for a number.
var spellings = map[Type]*regexp.Regexp{
	Numeric:     regexp.MustCompile(`^(-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d{1,3})?|NaN|-?Infinity)$`),
	Boolean:     regexp.MustCompile(`^(true|false)$`),
	Date:        regexp.MustCompile(`^(` + datePattern + `( BC)?|-?infinity)$`),
	Timestamp:   regexp.MustCompile(`^(` + datePattern + `([T ]` + clockPattern + `)?( BC)?|-?infinity)$`),
	TimestampTZ: regexp.MustCompile(`^(` + datePattern + `[T ]` + clockPattern + `(Z|\+00( BC)?)|-?infinity)$`),
	Time:        regexp.MustCompile(`^` + clockPattern + `$`),
	Interval:    regexp.MustCompile(`^(([-+]?\d+ (year|mon|day)s? ?)+|([-+]?\d+ (year|mon|day)s? )*[-+]?\d*` + clockPattern + `|-?infinity)$`),
	UUID:        regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`),
}

// holds reports whether a column of the type gives the value back unchanged.
func (t Type) holds(text string) bool {
	switch t {
	case Text:
		return true
	case Bigint:
		number, err := strconv.ParseInt(text, 10, 64)
		var buffer [20]byte
		return err == nil && string(strconv.AppendInt(buffer[:0], number, 10)) == text
	case Double:
		return Numeric.holds(text) && fitsDouble(text)
	}
	spelling, known := spellings[t]
	return known && spelling.MatchString(text)
}

// fitsDouble reports whether the nearest double has all the digits of a number.
func fitsDouble(text string) bool {
	number, err := strconv.ParseFloat(text, 64)
	digits := significantDigits(text)
	// PostgreSQL sometimes prints more digits than Go's shortest form has: 9.999999999999999e+22 for 1e+23.
	return err == nil && (len(digits) <= 15 ||
		digits == significantDigits(strconv.FormatFloat(number, 'e', -1, 64)) ||
		digits == significantDigits(strconv.FormatFloat(number, 'e', len(digits)-1, 64)))
}

func significantDigits(number string) string {
	mantissa, _, _ := strings.Cut(number, "e")
	return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
}

// escapes matches the escapes in a JSON document. Its group captures those that jsonb refuses: NUL, and half a surrogate pair.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\u0000|\\ud[89a-f])|\\.`)

func fitsJSONB(document string) bool {
	if !strings.Contains(document, `\u`) {
		return true
	}
	for _, match := range escapes.FindAllStringSubmatchIndex(document, -1) {
		if match[2] >= 0 {
			return false
		}
	}
	return true
}

// isImpossibleDate finds what MySQL stores and no calendar has, such as 0000-00-00 and 2024-02-31.
// Dates before the common era come from PostgreSQL, and have other leap years: 0001-02-29 BC exists.
func isImpossibleDate(text string) bool {
	if len(text) < len(time.DateOnly) || text[4] != '-' || strings.HasSuffix(text, "BC") {
		return false
	}
	date := text[:len(time.DateOnly)]
	if year, month, day := date[:4], date[5:7], date[8:]; year != "0000" && month != "00" && month <= "12" && day != "00" && day <= "28" {
		return false
	}
	day, err := time.Parse(time.DateOnly, date)
	return (err != nil || day.Year() == 0) && Date.holds(date)
}
