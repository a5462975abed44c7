package person

import (
	"strings"
)

var (
	titles    = set("pan pani mr mrs ms miss dr prof mgr inz ks sir")
	particles = set("van von der den de del della di da dos du la le el al bin ibn ter vel zd jr sr junior senior")
)

// givenNames shows a diminutive as its formal name when only one name can be meant.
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
	if formal, ok := formalName(first, gender); ok {
		first = Fold(formal)
		if end := strings.IndexAny(display, " -,"); end >= 0 {
			formal += display[end:]
		}
		display = formal
	}
	return display, first, middle
}

func surname(text string) (display, key string) {
	key = words(text)
	if isPlaceholder(key) {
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
	return properCase(strings.NewReplacer(" - ", "-", " -", "-", "- ", "-").Replace(text)), key
}

// Masculine gives the form of a folded surname that a family shares: kowalski for kowalska.
func Masculine(key string) string {
	if strings.HasSuffix(key, "ska") || strings.HasSuffix(key, "cka") || strings.HasSuffix(key, "zka") {
		return key[:len(key)-1] + "i"
	}
	return key
}

func formalName(key string, _ Gender) (string, bool) {
	formal, ok := map[string]string{"janek": "Jan", "kasia": "Katarzyna"}[key]
	return formal, ok
}
