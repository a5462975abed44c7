package person

import (
	"slices"
	"strings"
)

var (
	titles    = set("pan pani mr mrs ms miss dr prof mgr inz ks sir")
	particles = set("van von der den de del della di da dos du la le el al bin ibn ter vel zd jr sr junior senior")
)

// setNames fills in the names and their keys. If the first name is on no list of given names but the
// surname is, as in "Kowalska Anna", the two were probably typed into each other's field.
func (p *Person) setNames(first, last string) {
	p.FirstName, p.Keys.First, p.Keys.Middle = givenNames(first, p.Gender)
	p.LastName, p.Keys.Last = surname(last)
	if p.Keys.First == "" || IsGivenName(p.Keys.First) {
		return
	}
	if lead, _, _ := strings.Cut(words(last), " "); !IsGivenName(lead) {
		return
	}
	var swapped Person
	swapped.FirstName, p.Keys.First, p.Keys.Middle = givenNames(last, p.Gender)
	swapped.LastName, p.Keys.Last = surname(first)
	// The guess is wrong for a real Tarquin James. Swapping his keys does no harm, since it is done to all
	// his records. The names that are shown are swapped only if the ending confirms which is the surname.
	if hasSurnameEnding(p.Keys.Last) {
		p.FirstName, p.LastName = swapped.FirstName, swapped.LastName
	}
}

var surnameEndings = strings.Fields("ski cki zki icz czyk czak czuk iak iuk wak enko")

func hasSurnameEnding(key string) bool {
	return slices.ContainsFunc(surnameEndings, func(ending string) bool { return strings.HasSuffix(key, ending) })
}

// Swapped reports whether the names, as they are shown, seem to stand in each other's place.
func (p Person) Swapped() bool {
	return IsGivenName(p.Keys.First) && !strings.HasPrefix(words(p.FirstName), p.Keys.First)
}

// givenNames gives the text to show, and the keys of the first given name and of the others.
// A diminutive is replaced by its formal name when only one name can be meant.
func givenNames(text string, gender Gender) (display, first, middle string) {
	if title, rest, ok := strings.Cut(text, " "); ok && titles[words(title)] {
		text = rest
	}
	key := words(text)
	if isPlaceholder(key) {
		return "", "", ""
	}
	first, middle, _ = strings.Cut(key, " ")
	display = properCase(text)
	if formal := given().formal[genderedName{first, gender}]; formal != "" {
		first = Fold(formal)
		if end := strings.IndexAny(display, " -,"); end >= 0 {
			formal += display[end:]
		}
		display = formal
	}
	return display, first, middle
}

var spacedHyphens = strings.NewReplacer(" - ", "-", " -", "-", "- ", "-")

// surname gives the text to show, and a key without particles such as "van" and with masculine endings.
func surname(text string) (display, key string) {
	key = words(text)
	if isPlaceholder(key) && text != "Null" { // a real surname, unlike NULL
		return "", ""
	}
	if !strings.Contains(key, " ") {
		return properCase(text), Masculine(key)
	}
	var parts []string
	for part := range strings.FieldsSeq(key) {
		if !particles[part] {
			parts = append(parts, Masculine(part))
		}
	}
	if len(parts) > 0 {
		key = strings.Join(parts, " ")
	}
	return properCase(spacedHyphens.Replace(text)), key
}

// Masculine gives the form of a folded surname that a family shares: kowalski for kowalska.
func Masculine(key string) string {
	if strings.HasSuffix(key, "ska") || strings.HasSuffix(key, "cka") || strings.HasSuffix(key, "zka") {
		return key[:len(key)-1] + "i"
	}
	return key
}
