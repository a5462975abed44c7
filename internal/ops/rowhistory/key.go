package rowhistory

import (
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
)

// Key is a row's key as a person typed it. The text alone does not say whether `Kos, Jan`
// is one value or two, so a Key keeps every reading of it, and the rows decide.
type Key struct{ readings []reading }

// reading holds either the values of all the key's columns in order, or some values with their columns' names.
type reading []term

type term struct{ column, value string }

var (
	// listItem matches one item of `7, 'a, b'` or `order_id = 7 AND line = 2`, with the separator after it.
	listItem    = regexp.MustCompile(`(?is)((?:'[^']*'|"[^"]*"|.)+?)(?:[,;]|\sand\s|$)`)
	namedValue  = regexp.MustCompile(`(?s)^([^=:]+)[=:](.*)$`)
	decimal     = regexp.MustCompile(`^(?:\+|(-))?0*(\d+?)(?:(\.\d*[1-9])0*|\.0*)?$`)
	uuid        = regexp.MustCompile(`^\{?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\}?$`)
	dateAndTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[t ]([\d:.]+)(?:z|\+00|\+00:00)?$`)
)

// ParseKey reads forms such as 7, #7, 'abc', (7, 2), 7/2, order_id=7 and {"order_id":7,"line":2}.
func ParseKey(typed string) Key {
	text := strings.TrimSpace(typed)
	readings := []reading{{{value: typed}}, {{value: unquote(strings.TrimPrefix(text, "#"))}}}
	if strings.HasPrefix(text, "{") && gjson.Valid(text) {
		readings = append(readings, readingOf(cdc.Row(text)))
	}
	var items []string
	for _, match := range listItem.FindAllStringSubmatch(strings.Trim(text, "()[]"), -1) {
		items = append(items, match[1])
	}
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == '\t' || r == '/' || r == '|' })
	readings = append(readings, inOrder(items), byName(items), byName([]string{text}), inOrder(words), byName(words))
	for _, r := range readings {
		readings = append(readings, r.asBinary())
	}

	var key Key
	for _, r := range readings {
		if len(r) > 0 && !slices.ContainsFunc(key.readings, func(kept reading) bool { return slices.Equal(kept, r) }) {
			key.readings = append(key.readings, r)
		}
	}
	return key
}

// readingOf returns the values of an event's key.
func readingOf(key cdc.Row) (r reading) {
	for column, value := range key.All() {
		r = append(r, term{column, textOf(value)})
	}
	return r
}

func textOf(value gjson.Result) string {
	if value.Type == gjson.String {
		return value.Str
	}
	return value.Raw
}

func inOrder(items []string) (r reading) {
	for _, item := range items {
		r = append(r, term{value: unquote(item)})
	}
	return r
}

// byName returns nothing unless every item has a name.
func byName(items []string) (r reading) {
	for _, item := range items {
		match := namedValue.FindStringSubmatch(item)
		if match == nil {
			return nil
		}
		r = append(r, term{unquote(match[1]), unquote(match[2])})
	}
	return r
}

func unquote(text string) string {
	text = strings.TrimSpace(text)
	if len(text) >= 2 && text[0] == text[len(text)-1] && strings.ContainsAny(text[:1], "'\"`") {
		return strings.ReplaceAll(text[1:len(text)-1], text[:1]+text[:1], text[:1])
	}
	return text
}

// asBinary spells in base64, as events do, the values that look like bytes: 0x1f2e, \x1f2e or a UUID.
func (r reading) asBinary() reading {
	r = slices.Clone(r)
	for i, t := range r {
		digits := simplify(t.value)
		if strings.HasPrefix(digits, "0x") || strings.HasPrefix(digits, `\x`) {
			digits = digits[2:]
		} else if len(digits) != 32 {
			continue
		}
		if bytes, err := hex.DecodeString(digits); err == nil {
			r[i].value = base64.StdEncoding.EncodeToString(bytes)
		}
	}
	return r
}

// simplify removes the differences that people do not mean: letter case, padding,
// zeros around a number, the hyphens of a UUID, and the T and Z of a time.
func simplify(value string) string {
	value = strings.ToLower(strings.TrimSpace(value))
	switch {
	case !strings.HasPrefix(value, "0") && !strings.ContainsAny(value, "+-."): // most keys, and no pattern below changes them
		return value
	case decimal.MatchString(value):
		return decimal.ReplaceAllString(value, "$1$2$3")
	case uuid.MatchString(value):
		return strings.ReplaceAll(strings.Trim(value, "{}"), "-", "")
	}
	return dateAndTime.ReplaceAllString(value, "$1 $2")
}

// likeness is how well a typed key fits a row's.
type likeness int

const (
	unlike likeness = iota
	alike           // equal once simplified
	exact
)

func (k Key) compare(key cdc.Row) (best likeness) {
	actual := readingOf(key)
	for _, r := range k.readings {
		best = max(best, r.compare(actual))
	}
	return best
}

func (r reading) compare(actual reading) likeness {
	if r[0].column == "" && len(r) != len(actual) {
		return unlike
	}
	result := exact
	for i, t := range r {
		if t.column != "" {
			i = slices.IndexFunc(actual, func(a term) bool { return strings.EqualFold(a.column, t.column) })
		}
		switch {
		case i >= 0 && actual[i].value == t.value:
		case i >= 0 && simplify(actual[i].value) == simplify(t.value):
			result = alike
		default:
			return unlike
		}
	}
	return result
}
