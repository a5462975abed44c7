package person

import (
	"bytes"
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mozillazg/go-unidecode"
	"golang.org/x/text/unicode/norm"
)

const maxFieldBytes = 200

// tidy gives valid UTF-8 with single spaces and no invisible characters. Characters that are only
// another shape of ordinary ones become those (Unicode's NFKC): Ｙｕｋｉ is Yuki, ｹﾝ is ケン and ﬁ is fi.
func tidy(text string) string {
	if text == "" {
		return ""
	}
	text = strings.TrimSpace(text)
	text = text[:min(len(text), maxFieldBytes)]
	if !isOrdinary(text) {
		text = simplifyCharacters(text)
	}
	if strings.Contains(text, "  ") {
		text = strings.Join(strings.Fields(text), " ")
	}
	return strings.TrimSpace(text)
}

// isOrdinary reports whether text has only visible ASCII, spaces and Polish letters, which simplifyCharacters leaves as they are.
func isOrdinary(text string) bool {
	for _, r := range text {
		if (r < ' ' || r > '~') && !strings.ContainsRune("łóśżńęąźćŁÓŚŻŃĘĄŹĆ", r) {
			return false
		}
	}
	return true
}

func simplifyCharacters(text string) string {
	return norm.NFKC.String(strings.Map(func(r rune) rune {
		switch {
		case r >= ' ' && r <= '~':
			return r
		case unicode.IsSpace(r):
			return ' '
		case r == utf8.RuneError || !unicode.IsGraphic(r):
			return -1
		}
		return cmp.Or(spacingMarks[r], r)
	}, text))
}

// spacingMarks maps marks that were typed as characters of their own to what was meant. NFKC would put a space before each.
var spacingMarks = map[rune]rune{'´': '\'', '゛': '\u3099', '゜': '\u309a'}

// undecomposed gives the plain spelling of letters that Unicode does not split into a base letter and an accent.
var undecomposed = map[rune]string{
	'ł': "l", 'ß': "ss", 'ø': "o", 'đ': "d", 'ð': "d", 'þ': "th", 'æ': "ae", 'œ': "oe", 'ı': "i", 'ς': "σ",
}

// optionalMarks lists the scripts in which people often leave out accents or vowel points.
// In any other, a mark makes another letter: ケン is Ken and ゲン is Gen.
var optionalMarks = []*unicode.RangeTable{unicode.Latin, unicode.Greek, unicode.Cyrillic, unicode.Arabic, unicode.Hebrew, unicode.Common}

// Fold gives text in lower case, without the marks that people often leave out, and with hiragana for katakana.
func Fold(text string) string {
	text = strings.ToLower(text)
	if utf8.RuneCountInString(text) == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	base := ' ' // the character that a mark would belong to
	for _, r := range norm.NFD.String(text) {
		switch {
		case r < utf8.RuneSelf:
			out.WriteRune(r)
		case unicode.Is(unicode.Mn, r):
			if !unicode.In(base, optionalMarks...) && !unicode.Is(unicode.Variation_Selector, r) {
				out.WriteRune(r)
			}
			continue
		case undecomposed[r] != "":
			out.WriteString(undecomposed[r])
		case r >= 'ァ' && r <= 'ヶ':
			out.WriteRune(r - 'ァ' + 'ぁ')
		default:
			out.WriteRune(r)
		}
		base = r
	}
	return norm.NFC.String(out.String())
}

// Words gives the words of any text in the form in which names are compared.
func Words(text string) []string { return strings.Fields(words(tidy(text))) }

// IsAlphabetic reports whether a key is in a script that has a letter for each sound, so that a name which
// differs by one letter is most often mistyped. In Chinese, Japanese, Korean, Arabic or Hindi it is another name.
func IsAlphabetic(key string) bool {
	return !strings.ContainsFunc(key, func(r rune) bool {
		return r >= utf8.RuneSelf && !unicode.In(r, unicode.Latin, unicode.Greek, unicode.Armenian, unicode.Georgian)
	})
}

// words gives the key of a text: its letters and digits after Fold, with a space between words.
// An apostrophe does not end a word: O'Brien is also written OBrien.
// Cyrillic is spelled in Latin letters. Other scripts are not, since many Chinese names share one Latin spelling.
func words(text string) string {
	var buffer [64]byte
	key := buffer[:0]
	for _, r := range text {
		if int(r) >= len(latinKeys) {
			return anyWords(text)
		}
		if letters := latinKeys[r]; letters != " " || len(key) > 0 && key[len(key)-1] != ' ' {
			key = append(key, letters...)
		}
	}
	if key = bytes.TrimSuffix(key, []byte(" ")); string(key) == text {
		return text
	}
	return string(key)
}

// latinKeys holds what anyWords makes of each character up to the end of Latin Extended-A, when it stands inside a word.
// Looking that up is several times as fast.
var latinKeys = func() (keys [0x180]string) {
	for r := range rune(len(keys)) {
		key := anyWords("a" + string(r) + "a")
		keys[r] = key[1 : len(key)-1]
	}
	return keys
}()

// anyWords is words for text in any script.
func anyWords(text string) string {
	if strings.ContainsFunc(text, isCyrillic) {
		text = unidecode.Unidecode(text)
	}
	text = strings.Map(func(r rune) rune {
		switch {
		case isAlphanumeric(r), r >= utf8.RuneSelf && unicode.IsMark(r):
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
	if strings.ContainsFunc(text, isCapital) && !hasCapitalPair(text) {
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
	}, strings.ToLower(text))
}

func isCapital(r rune) bool { return unicode.ToLower(r) != r }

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
