package person

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mozillazg/go-unidecode"
	"golang.org/x/text/unicode/norm"
)

const maxFieldBytes = 200

// tidy gives valid, composed UTF-8 with single spaces and no invisible characters.
func tidy(text string) string {
	text = strings.TrimSpace(text)
	text = text[:min(len(text), maxFieldBytes)]
	text = strings.Map(func(r rune) rune {
		switch {
		case r >= ' ' && r <= '~':
			return r
		case unicode.IsSpace(r):
			return ' '
		case r == utf8.RuneError || !unicode.IsGraphic(r):
			return -1
		}
		return r
	}, text)
	if strings.Contains(text, "  ") {
		text = strings.Join(strings.Fields(text), " ")
	}
	return norm.NFC.String(strings.TrimSpace(text))
}

// undecomposed spells the letters that Unicode does not split into a base and an accent.
var undecomposed = map[rune]string{
	'ł': "l", 'ß': "ss", 'ø': "o", 'đ': "d", 'ð': "d", 'þ': "th", 'æ': "ae", 'œ': "oe", 'ı': "i",
}

// Fold gives text in lower case without diacritics.
func Fold(text string) string {
	text = strings.ToLower(text)
	if utf8.RuneCountInString(text) == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	for _, r := range norm.NFD.String(text) {
		if r < utf8.RuneSelf {
			out.WriteRune(r)
		} else if plain, ok := undecomposed[r]; ok {
			out.WriteString(plain)
		} else if !unicode.Is(unicode.Mn, r) {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// words folds text and keeps its letters and digits, with a space between words.
// An apostrophe does not end a word: O'Brien is also written OBrien.
// Cyrillic is spelled in Latin letters. Other scripts are not: different Chinese names would become one.
func words(text string) string {
	if strings.ContainsFunc(text, isCyrillic) {
		text = unidecode.Unidecode(text)
	}
	text = strings.Map(func(r rune) rune {
		switch {
		case isAlphanumeric(r):
			return r
		case r == '\'' || r == '’' || r == '`':
			return -1
		}
		return ' '
	}, Fold(text))
	if strings.Contains(text, "  ") {
		return strings.Join(strings.Fields(text), " ")
	}
	return strings.TrimSpace(text)
}

func isCyrillic(r rune) bool { return r > unicode.MaxLatin1 && unicode.Is(unicode.Cyrillic, r) }

func isAlphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

func keepOnly(text string, wanted func(rune) bool) string {
	return strings.Map(func(r rune) rune {
		if wanted(r) {
			return r
		}
		return -1
	}, text)
}

// properCase capitalises each word of text typed in one case. Mixed case that starts with a
// capital, as in McDonald, was typed with care and stays.
func properCase(text string) string {
	lower := strings.ToLower(text)
	if text != lower && !hasCapitalPair(text) {
		return text
	}
	startsWord := true
	return strings.Map(func(r rune) rune {
		capital := startsWord
		startsWord = !unicode.IsLetter(r)
		if capital {
			return unicode.ToTitle(r)
		}
		return r
	}, lower)
}

func hasCapitalPair(text string) bool {
	afterCapital := false
	for _, r := range text {
		capital := unicode.IsUpper(r)
		if capital && afterCapital {
			return true
		}
		afterCapital = capital
	}
	return false
}

// isPlaceholder reports whether a key is what people type into a field that they cannot leave empty.
func isPlaceholder(key string) bool {
	switch key {
	case "", "brak", "brak danych", "brak adresu", "b d", "n a", "n n", "nn", "n d", "null", "none", "unknown",
		"nieznany", "nieznana", "nieznane", "nie dotyczy", "nie podano", "tba", "tbd":
		return true
	}
	return strings.Trim(key, "0 ") == "" || len(key) > 1 && strings.Trim(key, "x ") == ""
}

func set(list string) map[string]bool {
	members := map[string]bool{}
	for word := range strings.FieldsSeq(list) {
		members[word] = true
	}
	return members
}
