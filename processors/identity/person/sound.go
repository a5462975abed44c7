package person

import "slices"

// spellings maps letters to one spelling of their sound. Keys have no diacritics, so ż, ź and z
// are one letter already, as are ó and o; rz and u join them because they sound like ż and ó.
var spellings = newRespeller(
	"sch", "s", "tsch", "c", "sz", "s", "sh", "s", "cz", "c", "rz", "s", "zh", "s", "z", "s",
	"ch", "h", "kh", "h", "ck", "k", "dzk", "k", "ph", "f", "th", "t", "x", "ks", "q", "k",
	"w", "f", "v", "f", "b", "p", "d", "t", "g", "k", "u", "o", "y", "i", "j", "i", " ", "",
)

// nasals maps ą and ę that were written as they are heard to a and e, so that Dombrowski sounds like Dąbrowski.
var nasals = newRespeller(
	"omp", "ap", "ont", "at", "onk", "ak", "onc", "ac", "ons", "as",
	"emp", "ep", "ent", "et", "enk", "ek", "enc", "ec", "ens", "es",
)

// Sound gives a code that is equal for keys which a Polish speaker could write down for one
// spoken name: Rzepka and Żepka, Chmiel and Hmiel, Dąbrowski and Dombrovsky, Kozak and Kosak.
func Sound(key string) string {
	var once, twice [64]byte
	return string(slices.Compact(nasals.respell(twice[:0], spellings.respell(once[:0], []byte(key)))))
}

// respeller does what a strings.Replacer does, several times as fast on a short word. It lists its rules by their first letter.
type respeller [256][]respelling

type respelling struct{ from, to string }

// newRespeller takes each spelling and its replacement in turns. Where several apply, the first wins.
func newRespeller(rules ...string) *respeller {
	var r respeller
	for rule := range slices.Chunk(rules, 2) {
		first := rule[0][0]
		r[first] = append(r[first], respelling{rule[0], rule[1]})
	}
	return &r
}

// respell appends the word, in its new spelling, to out.
func (r *respeller) respell(out, word []byte) []byte {
letters:
	for len(word) > 0 {
		for _, rule := range r[word[0]] {
			if n := len(rule.from); n <= len(word) && string(word[:n]) == rule.from {
				out, word = append(out, rule.to...), word[n:]
				continue letters
			}
		}
		out, word = append(out, word[0]), word[1:]
	}
	return out
}
