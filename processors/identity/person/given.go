package person

import (
	"cmp"
	_ "embed"
	"iter"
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

// dictionary holds the lists of given names. Its maps go by key, such as "malgorzata".
type dictionary struct {
	known    map[string]bool
	genders  map[string]Gender       // empty for a name of both
	standFor map[string][]string     // from a name to the formal names that it may stand for: ola to aleksandra and olga
	forms    map[string][]string     // the reverse of standFor
	formal   map[genderedName]string // the name to show for a diminutive; empty if several are possible
}

// genderedName is a name together with a gender, which can change its meaning: Pati is Patrycja for a woman and Patryk for a man.
type genderedName struct {
	key    string
	gender Gender
}

var given = sync.OnceValue(func() *dictionary {
	d := &dictionary{
		known: map[string]bool{}, genders: map[string]Gender{},
		standFor: map[string][]string{}, forms: map[string][]string{}, formal: map[genderedName]string{},
	}
	d.add(givenFemale, Female)
	d.add(givenMale, Male)
	for gender, list := range map[Gender]names.List{Female: names.FirstFemale, Male: names.FirstMale} {
		for _, name := range list.Read() {
			d.addName(Fold(name.Text), gender)
		}
	}
	return d
})

func (d *dictionary) addName(key string, gender Gender) {
	if d.known[key] && d.genders[key] != gender {
		gender = ""
	}
	d.known[key], d.genders[key] = true, gender
}

func (d *dictionary) add(table string, gender Gender) {
	for line := range strings.Lines(table) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		formal, forms, _ := strings.Cut(line, ":")
		d.addName(Fold(formal), gender)
		diminutives, others, _ := strings.Cut(Fold(forms), "|")
		for key := range strings.FieldsSeq(diminutives + others) {
			d.addName(key, gender)
			d.standFor[key] = append(d.standFor[key], Fold(formal))
			d.forms[Fold(formal)] = append(d.forms[Fold(formal)], key)
		}
		for key := range strings.FieldsSeq(diminutives) {
			if other, taken := d.formal[genderedName{key, gender}]; taken && other != formal {
				d.formal[genderedName{key, gender}] = ""
			} else {
				d.formal[genderedName{key, gender}] = formal
			}
		}
	}
}

// IsGivenName reports whether a key is an established given name, and so unlikely to be a typing error.
func IsGivenName(key string) bool { return given().known[key] }

// IsDiminutive reports whether a key is only ever a familiar form of other names.
func IsDiminutive(key string, gender Gender) bool {
	_, listed := given().formal[genderedName{key, gender}]
	return listed
}

// IsDiminutiveOf reports whether a key is a diminutive that stands for a formal name of that gender,
// though perhaps for others too: marysia for maria, and for marianna.
func IsDiminutiveOf(key, formal string, gender Gender) bool {
	return IsDiminutive(key, gender) && slices.Contains(given().standFor[key], formal)
}

// Formal returns the key of the one formal name that a diminutive stands for: katarzyna for kasia.
// Any other key is returned as it is, and so is ola, which stands for two names.
func Formal(key string, gender Gender) string {
	return cmp.Or(Fold(given().formal[genderedName{key, gender}]), key)
}

// Root returns the formal name that a key most often stands for, or else the key itself. All forms of a name should have one root.
func Root(key string) string {
	for range 2 { // Jack stands for John, and John for Jan
		if formal := given().standFor[key]; len(formal) > 0 {
			key = formal[0]
		}
	}
	return key
}

// Roots yields a key's Root and, for a diminutive with several sources, theirs too: aleksandra and olga for ola.
func Roots(key string, gender Gender) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(Root(key)) || !IsDiminutive(key, gender) {
			return
		}
		for _, formal := range given().standFor[key][1:] {
			if !yield(Root(formal)) {
				return
			}
		}
	}
}

// GenderOfName returns the gender of those who bear a given name. It is empty if both genders do, or the name is on no list.
func GenderOfName(key string) Gender { return given().genders[key] }

// Forms lists the other names that the lists treat as forms of a key:
// aleksandra and olga for ola, and ola, sandra and others for aleksandra.
func Forms(key string) []string {
	d := given()
	forms := slices.Concat(d.standFor[key], d.forms[key])
	for _, formal := range d.standFor[key] {
		forms = append(forms, d.forms[formal]...)
	}
	if !d.known[key] {
		for formal := range d.forms {
			if d.isUnlistedDiminutive(key, formal) {
				forms = append(forms, formal)
			}
		}
	}
	slices.Sort(forms)
	return slices.DeleteFunc(slices.Compact(forms), func(form string) bool { return form == key })
}

// SameName reports whether two different keys may be forms of one given name. The lists say so
// of Ola and Olga, or Bill and Will. The ending says so of Klemensik and Klemens.
func SameName(a, b string) bool {
	d := given()
	formalA, formalB := d.standFor[a], d.standFor[b]
	return slices.Contains(formalA, b) || slices.Contains(formalB, a) ||
		slices.ContainsFunc(formalA, func(formal string) bool { return slices.Contains(formalB, formal) }) ||
		d.isUnlistedDiminutive(a, b) || d.isUnlistedDiminutive(b, a)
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

// isUnlistedDiminutive reports whether short is on no list, but is made as Polish diminutives are: the start of the
// name (Sylwi-unia) or of one of its listed diminutives (Gosi-unia), followed by a diminutive ending.
func (d *dictionary) isUnlistedDiminutive(short, name string) bool {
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
