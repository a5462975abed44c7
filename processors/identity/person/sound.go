package person

import "strings"

// spellings maps letters to one spelling of their sound. Keys have no diacritics, so ż, ź and z
// are one letter already, as are ó and o; rz and u join them because they sound like ż and ó.
var spellings = strings.NewReplacer(
	"sch", "s", "tsch", "c", "sz", "s", "sh", "s", "cz", "c", "rz", "s", "zh", "s", "z", "s",
	"ch", "h", "kh", "h", "ck", "k", "dzk", "k", "ph", "f", "th", "t", "x", "ks", "q", "k",
	"w", "f", "v", "f", "b", "p", "d", "t", "g", "k", "u", "o", "y", "i", "j", "i", " ", "",
)

// nasals maps ą and ę that were written as they are heard to a and e, so that Dombrowski sounds like Dąbrowski.
var nasals = strings.NewReplacer(
	"omp", "ap", "ont", "at", "onk", "ak", "onc", "ac", "ons", "as",
	"emp", "ep", "ent", "et", "enk", "ek", "enc", "ec", "ens", "es",
)

// Sound gives a code that is equal for keys which a Polish speaker could write down for one
// spoken name: Rzepka and Żepka, Chmiel and Hmiel, Dąbrowski and Dombrovsky, Kozak and Kosak.
func Sound(key string) string {
	heard := nasals.Replace(spellings.Replace(key))
	code := make([]byte, 0, len(heard))
	for i := range len(heard) {
		if i == 0 || heard[i] != heard[i-1] {
			code = append(code, heard[i])
		}
	}
	return string(code)
}
