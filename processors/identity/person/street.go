package person

import (
	"regexp"
	"strings"
	"unicode"
)

// streetKinds maps the ways to write a kind of Polish street to the usual one.
var streetKinds = map[string]string{
	"ul": "ul.", "ulica": "ul.", "al": "al.", "aleja": "al.", "aleje": "al.",
	"os": "os.", "osiedle": "os.", "pl": "pl.", "plac": "pl.",
}

// streetFillers are the words of an address that do not tell one street or flat from another.
var streetFillers = set(`m lok lokal mieszk mieszkania mieszkanie nr apt apartment flat unit go
	street st road rd avenue ave lane ln drive dr place pl court ct crescent close way strasse str rue via calle`)

var romanNumerals = strings.NewReplacer(" Ii ", " II ", " Iii ", " III ", " Iv ", " IV ", " Xxiii ", " XXIII ")

// JoinStreet makes one Raw.Street of an address that is kept in several columns: "Prusa", "24" and "51" give "Prusa 24/51".
func JoinStreet(parts []string) string {
	if len(parts) == 1 {
		return parts[0]
	}
	var joined string
	afterHouse := false
	for _, part := range parts {
		part = tidy(part)
		if isPlaceholder(words(part)) {
			continue
		}
		isNumber := unicode.IsDigit(rune(part[0]))
		switch {
		case joined == "":
		case afterHouse && isNumber:
			joined += "/"
		default:
			joined += " "
		}
		joined += part
		afterHouse = houseAtEnd.MatchString(joined)
	}
	return joined
}

// houseAtEnd matches "Prusa 24" and "Prusa 24 a", but not "3 Maja".
var houseAtEnd = regexp.MustCompile(`\d ?\pL?$`)

// street reduces "ul. B. Prusa 24 m. 51" and "Prusa 24/51" alike to "prusa" and "24/51".
// The last word stands for the street, as titles and given names before it are often left out.
func street(text string) (display, name, house string) {
	key := words(text)
	if isPlaceholder(key) {
		return "", "", ""
	}
	kind := ""
	if end := strings.IndexAny(text, ". "); end > 0 {
		if usual, ok := streetKinds[strings.ToLower(text[:end])]; ok {
			kind, text = usual+" ", strings.TrimLeft(text[end:], ". ")
			_, key, _ = strings.Cut(key, " ")
		}
	}
	name, house = streetAndHouse(key)
	display = properCase(text)
	if strings.Contains(display, " I") || strings.Contains(display, " X") { // asking first is much faster
		display = romanNumerals.Replace(display + " ")
	}
	return strings.TrimSpace(kind + display), name, house
}

// streetAndHouse finds the house number after the street's name or, as in "12 High Street", before it.
func streetAndHouse(key string) (name, house string) {
	before, after := make([]string, 0, 4), make([]string, 0, 4)
	for token := range strings.FieldsSeq(spaceAroundNumbers(key)) {
		switch {
		case unicode.IsDigit(rune(token[0])):
			after = append(after, token)
		case streetFillers[token]:
		case len(token) == 1 && len(after) > 0:
			after[len(after)-1] += token
		default:
			name, before, after = token, append(before, after...), after[:0]
		}
	}
	if len(after) == 0 {
		after = before
	}
	return name, strings.Join(after, "/")
}

func spaceAroundNumbers(key string) string {
	var out strings.Builder
	out.Grow(len(key) + 4)
	inNumber := false
	for _, r := range key {
		if unicode.IsDigit(r) != inNumber {
			inNumber = !inNumber
			out.WriteByte(' ')
		}
		out.WriteRune(r)
	}
	return out.String()
}
