package person

import (
	"cmp"
	_ "embed"
	"slices"
	"strings"
	"sync"

	"github.com/hbollon/go-edlib"

	"github.com/tailrace/tailrace/internal/lib/names"
)

var (
	//go:embed given-female.txt
	givenFemale string
	//go:embed given-male.txt
	givenMale string
)

// dictionary is what is known about given names, by key.
type dictionary struct {
	known    map[string]bool
	standFor map[string][]string // the keys of the formal names that a name may stand for
	forms    map[string][]string // the reverse of standFor
	formal   map[usage]string    // the name to show for a diminutive; empty if several are possible
}

// usage is a name as borne by one gender: Pati is Patrycja for a woman and Patryk for a man.
type usage struct {
	key    string
	gender Gender
}

var given = sync.OnceValue(func() *dictionary {
	d := &dictionary{known: map[string]bool{}, standFor: map[string][]string{}, forms: map[string][]string{}, formal: map[usage]string{}}
	d.add(givenFemale, Female)
	d.add(givenMale, Male)
	for _, name := range append(names.FirstFemale.Read(), names.FirstMale.Read()...) {
		d.known[Fold(name.Text)] = true
	}
	return d
})

func (d *dictionary) add(table string, gender Gender) {
	for line := range strings.Lines(table) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		formal, forms, _ := strings.Cut(line, ":")
		d.known[Fold(formal)] = true
		diminutives, others, _ := strings.Cut(Fold(forms), "|")
		for key := range strings.FieldsSeq(diminutives + others) {
			d.known[key] = true
			d.standFor[key] = append(d.standFor[key], Fold(formal))
			d.forms[Fold(formal)] = append(d.forms[Fold(formal)], key)
		}
		for key := range strings.FieldsSeq(diminutives) {
			if other, taken := d.formal[usage{key, gender}]; taken && other != formal {
				d.formal[usage{key, gender}] = ""
			} else {
				d.formal[usage{key, gender}] = formal
			}
		}
	}
}

// IsGivenName reports whether a key is an established given name, and so unlikely to be a typing error.
func IsGivenName(key string) bool { return given().known[key] }

// IsDiminutive reports whether a key is only ever a familiar form of other names.
func IsDiminutive(key string, gender Gender) bool {
	_, listed := given().formal[usage{key, gender}]
	return listed
}

// Shown returns the key of the name that is shown for a key: katarzyna for kasia, but ola for ola.
func Shown(key string, gender Gender) string {
	return cmp.Or(Fold(given().formal[usage{key, gender}]), key)
}

// Root is the formal name that a key most often stands for, or else the key itself.
func Root(key string) string {
	for range 2 { // Jack stands for John, and John for Jan
		if formal := given().standFor[key]; len(formal) > 0 {
			key = formal[0]
		}
	}
	return key
}

// SameName reports whether two different keys may be forms of one given name: Ola and Olga,
// Bill and Will, or by rule Klemensik and Klemens.
func SameName(a, b string) bool {
	d := given()
	formalA, formalB := d.standFor[a], d.standFor[b]
	return slices.Contains(formalA, b) || slices.Contains(formalB, a) ||
		slices.ContainsFunc(formalA, func(formal string) bool { return slices.Contains(formalB, formal) }) ||
		d.derives(a, b) || d.derives(b, a)
}

// MistypedForm reports whether one key is a typing error away from a form of the other: Kaisa and Katarzyna.
func MistypedForm(a, b string) bool {
	d := given()
	if d.known[a] {
		a, b = b, a
	}
	return !d.known[a] && slices.ContainsFunc(slices.Concat(d.forms[b], d.standFor[b]), func(form string) bool {
		return edlib.OSADamerauLevenshteinDistance(a, form) == 1
	})
}

var diminutiveEndings = strings.Fields(`eczek eczka uszek uszka enka unia usia uska ulka unio usio siek
	czek czka utka cia cio ciu sia sio siu zia zio nia ula ek ik yk us as ka ko`)

// derives reports whether short, which no list has, is the start of a name or of one of that
// name's diminutives, plus a Polish diminutive ending.
func (d *dictionary) derives(short, name string) bool {
	const shortestStem = 3
	if d.known[short] {
		return false
	}
	for _, ending := range diminutiveEndings {
		stem, ok := strings.CutSuffix(short, ending)
		if !ok || len(stem) < shortestStem {
			continue
		}
		if strings.HasPrefix(name, stem) {
			return true
		}
		for _, base := range []string{"", "a", "ia", "ek"} {
			if slices.Contains(d.standFor[stem+base], name) {
				return true
			}
		}
	}
	return false
}
