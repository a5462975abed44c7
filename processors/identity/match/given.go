package match

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// firstNameShare is the share of other customers with a first name. A name on the lists counts as fairly common even in an
// empty store.
func (s scorer) firstNameShare(key string) float64 {
	share := s.shareOfOthers(firstNameTerm(key))
	if person.IsGivenName(key) {
		share += 2e-4 + 20/(s.customers+2000)
	}
	return share
}

// firstNames says how to weigh the first names of people of one gender, or of any if that is empty.
func (s scorer) firstNames(gender person.Gender) field[string] {
	const unheardOf = 1e-7
	return field[string]{
		compare:   func(a, b string) evidence { return s.compareFirstNames(a, b, gender) },
		plausible: func(key string) float64 { return s.firstNameShare(key) + unheardOf },
	}
}

func (s scorer) firstNameFrequency(key string) float64 {
	return max(s.firstNameShare(key), s.share(firstNameTerm(key)), 5e-5)
}

func (s scorer) compareFirstNames(a, b string, gender person.Gender) evidence {
	if a == b {
		return evidence{1 / s.firstNameFrequency(a), same}
	}
	best := evidence{s.rate(firstNameReplaced), different}
	shareA, shareB := s.firstNameShare(a), s.firstNameShare(b)
	if person.SameName(a, b) {
		return stronger(best, s.weighTypo(otherForm, shareA, shareB))
	}
	if k, ok := typoBetween(a, b); ok {
		if k == oneError && contradicts(a, gender) != contradicts(b, gender) {
			return stronger(best, s.weighTypo(k, max(shareA, shareB), 0)) // a man named Ada is a mistyped Adam
		}
		e := s.weighTypo(k, shareA, shareB)
		if k != misheard && person.IsGivenName(a) && person.IsGivenName(b) || !person.IsAlphabetic(a) || !person.IsAlphabetic(b) {
			e = evidence{min(e.ratio, s.rate(k.rate)/2), similarNames} // twins often have such names
		}
		return stronger(best, e)
	}
	if person.MistypedForm(a, b) {
		return stronger(best, s.weighTypo(mistypedForm, shareA, shareB))
	}
	return best
}

// contradicts reports whether a name is on the lists only for the other gender.
func contradicts(name string, gender person.Gender) bool {
	ofName := person.GenderOfName(name)
	return gender != "" && ofName != "" && ofName != gender
}

// firstNameEvidence weighs the first given names. One group may use the second given name of the other: Maria for Anna
// Maria.
func (s scorer) firstNameEvidence(a, b *groupValues) evidence {
	var gender person.Gender
	if len(a.genders) == 1 && slices.Equal(a.genders, b.genders) {
		gender = a.genders[0]
	}
	best := s.firstNames(gender).weigh(a.first, b.first)
	for _, pair := range [...][2]*groupValues{{a, b}, {b, a}} {
		name := pair[0].first[0].value
		if slices.ContainsFunc(pair[1].middle, func(v variant[string]) bool { return v.value == name }) {
			best = stronger(best, evidence{s.rate(goesByMiddleName) * 10 / s.firstNameFrequency(name), "the other's second given name"})
		}
	}
	return best
}

// givenNameEvidence weighs the first and the further given names, given what the first names alone say.
// It corrects that for two kinds of twins, whose names would otherwise pass for one.
func (s scorer) givenNameEvidence(a, b *groupValues, asTyped evidence) (first, further evidence) {
	first, further = asTyped, s.furtherNameEvidence(a, b)
	if further.finding == different {
		// Jean-Pierre and Jean-Luc, or Thi Lan and Thi Huong. What they have in common proves nothing.
		first.ratio = min(first.ratio, 1)
	}
	if replaced := s.rate(firstNameReplaced); first.ratio > replaced && mayBeBrotherAndSister(a, b, first) {
		first = evidence{replaced, namesOfTwoGenders}
	}
	return first, further
}

// mayBeBrotherAndSister reports whether two groups differ in both gender and first name, like Roberto and Roberta.
// That is much likelier for twins than for one person, unless one of the names is plainly a mistake.
func mayBeBrotherAndSister(a, b *groupValues, first evidence) bool {
	if a.genders.intersects(b.genders) || first.finding == swappedWithSurname || isOneFirstName(a, b, first) {
		return false
	}
	man, woman := a.first[0].value, b.first[0].value
	if a.genders.has(person.Female) {
		man, woman = woman, man
	}
	_, oneTypo := typoBetween(man, woman)
	onlyOneIsAName := person.IsGivenName(man) != person.IsGivenName(woman)
	return !oneTypo || !onlyOneIsAName || differInGenderEnding(man, woman)
}

// isOneFirstName reports whether two groups of different genders have the same
// first name, or a name and a diminutive that only one gender uses: Katarzyna and Kasia.
func isOneFirstName(a, b *groupValues, first evidence) bool {
	return first.finding == same || usesDiminutiveOf(a, b) || usesDiminutiveOf(b, a)
}

// usesDiminutiveOf reports whether a's usual first name is a diminutive of one of b's. It goes by the gender
// of that name, if only one gender bears it, since the gender that was entered with it may be the wrong one.
func usesDiminutiveOf(a, b *groupValues) bool {
	return slices.ContainsFunc(b.first.compared(), func(formal variant[string]) bool {
		return person.IsDiminutiveOf(a.first[0].value, formal.value, cmp.Or(person.GenderOfName(formal.value), b.genders[0]))
	})
}

// differInGenderEnding reports whether two names differ only in endings
// that can mark a gender: Amir and Amir-a, Robert-o and Robert-a, Franc-is and Franc-es.
func differInGenderEnding(man, woman string) bool {
	stem := func(name string) string { return genderEnding.ReplaceAllString(name, "") }
	return stem(man) == stem(woman) || strings.HasPrefix(woman, man)
}

var genderEnding = regexp.MustCompile(`[aeiouy]+s?$`)

// furtherNameEvidence weighs the given names after the first. It says nothing unless both groups have some.
func (s scorer) furtherNameEvidence(a, b *groupValues) evidence {
	further := field[string]{compare: s.compareFurtherNames}.weigh(furtherNames(a, b), furtherNames(b, a))
	if further.finding == different && differOnlyInSpacing(a, b) {
		return evidence{4, "alike"}
	}
	return further
}

// differOnlyInSpacing reports whether two groups have given names with the same letters, but a space typed too early or too late:
// Jan Maria and JanM aria.
func differOnlyInSpacing(a, b *groupValues) bool {
	spellings := func(g *groupValues) (all []string) {
		for _, first := range g.first {
			for _, middle := range g.middle {
				all = append(all, first.value+strings.ReplaceAll(middle.value, " ", ""))
			}
		}
		return all
	}
	ofB := spellings(b)
	return slices.ContainsFunc(spellings(a), func(letters string) bool { return slices.Contains(ofB, letters) })
}

// furtherNames also finds a second name that was written without a space, such as jun in Minjun when the other is Min-seo.
func furtherNames(g, other *groupValues) variants[string] {
	if len(g.middle) > 0 || len(other.middle) == 0 {
		return g.middle
	}
	name, start := g.first[0].value, other.first[0].value
	if rest, ok := strings.CutPrefix(name, start); ok && len(rest) > 2 && !person.IsGivenName(name) && !person.SameName(name, start) {
		return variants[string]{{value: rest, support: 1}}
	}
	return nil
}

// compareFurtherNames allows one side to leave out a name that the other has: Anna Maria and Anna Maria Zofia.
func (s scorer) compareFurtherNames(a, b string) evidence {
	if strings.ReplaceAll(a, " ", "") == strings.ReplaceAll(b, " ", "") {
		return evidence{20, same}
	}
	namesA, namesB := strings.Fields(a), strings.Fields(b)
	if len(namesA) > len(namesB) {
		namesA, namesB = namesB, namesA
	}
	for _, name := range namesA {
		if !slices.ContainsFunc(namesB, func(other string) bool { return isSameFurtherName(name, other) }) {
			return evidence{s.rate(firstNameReplaced), different}
		}
	}
	return evidence{4, "alike"}
}

// isSameFurtherName accepts a typing error only in a long name. Short ones are often a letter apart: Lan and Lam, Ming and Ling.
func isSameFurtherName(a, b string) bool {
	const longName = 6
	if a == b || person.SameName(a, b) {
		return true
	}
	k, found := typoBetween(a, b)
	switch {
	case !found || !person.IsAlphabetic(a+b):
		return false
	case k == initial:
		return true
	case k != misheard && k != oneError:
		return false
	case person.IsGivenName(a) && person.IsGivenName(b): // Maria and Marta
		return k == misheard
	case person.IsGivenName(a) || person.IsGivenName(b): // Maria and Mraia
		return max(len(a), len(b)) >= longName-1
	}
	return min(len(a), len(b)) >= longName
}

// differInFurtherNames reports whether two persons have given names after the first, and different ones.
func differInFurtherNames(a, b *person.Keys) bool {
	return a.Middle != "" && b.Middle != "" && scorer{}.compareFurtherNames(a.Middle, b.Middle).finding == different
}
