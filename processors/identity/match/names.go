package match

import (
	"strings"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Findings about first names.
const (
	formsOfOneName     = "forms of one name"
	similarNames       = "similar, but two different names"
	namesOfTwoGenders  = "similar, but one is a woman's and one a man's"
	swappedWithSurname = "swapped with the surname"
)

var (
	firstNameReplaced = rate{0.001, 0.08}
	surnameReplaced   = rate{0.002, 0.08}
	namesSwapped      = rate{0.005, 0.05}
	goesByMiddleName  = rate{0.003, 0.02}
)

// surnames says how to weigh surnames, given the chance that the person has changed theirs.
func (s scorer) surnames(changed float64) field[string] {
	return field[string]{
		changes:   true,
		plausible: func(key string) float64 { return s.share(surnameTerm(surnameParts(key)[0])) },
		compare: func(a, b string) evidence {
			return stronger(evidence{changed + s.rate(surnameReplaced), different}, s.compareSurnames(a, b))
		},
	}
}

// compareSurnames lets one half of a double surname stand for the whole: Nowak and Nowak-Lis.
func (s scorer) compareSurnames(a, b string) evidence {
	partsA, partsB := surnameParts(a), surnameParts(b)
	if partsA[1] == "" && partsB[1] == "" {
		return s.compareWords(a, b, surnameTerm)
	}
	var best evidence
	for _, partA := range partsA {
		for _, partB := range partsB {
			if partA != "" && partB != "" {
				best = stronger(best, s.compareWords(partA, partB, surnameTerm))
			}
		}
	}
	if a == b {
		return evidence{best.ratio * 4, same}
	}
	best = evidence{best.ratio / 2, "one part in common"}
	// A space may itself be the typing error.
	a, b = strings.ReplaceAll(a, " ", ""), strings.ReplaceAll(b, " ", "")
	return stronger(best, s.compareWords(a, b, surnameTerm))
}

// marriageChance is the chance that a surname changed between the two groups' orders. Within one household it grows with
// the years between them. Elsewhere it does not: time alone should not join strangers of one first name and birth date.
func marriageChance(a, b *groupValues, oneHousehold bool) float64 {
	const mostYears, secondsPerYear = 4, 365.25 * 24 * 3600
	if !a.genders.has(person.Female) || !b.genders.has(person.Female) {
		return 0
	}
	years := 1.0
	if oneHousehold {
		years = min(years+float64(a.period.gap(b.period))/secondsPerYear, mostYears)
	}
	latest := max(a.newest.OrderedAt.Year(), b.newest.OrderedAt.Year())
	switch age := latest - a.birth[0].value.Year(); {
	case age < 0 || age > 110: // the orders have no usable date
		return 0.02
	case age < 18:
		return 0.002
	case age < 50:
		return 0.03 * years
	}
	return 0.008 * years
}

// nameEvidence weighs the first names and the surnames. If neither agree, it tries each group's first name against the
// other's surname.
func (s scorer) nameEvidence(a, b *groupValues, oneHousehold bool) (first, last evidence) {
	first, last = s.firstNameEvidence(a, b), s.surnames(marriageChance(a, b, oneHousehold)).weigh(a.last, b.last)
	if first.ratio > 1 || last.ratio > 1 {
		return first, last
	}
	crosswise := field[string]{compare: s.compareCrosswise}
	one, other := crosswise.weigh(a.first, b.last), crosswise.weigh(b.first, a.last)
	if ratio := one.ratio * other.ratio * s.rate(namesSwapped); ratio > first.ratio*last.ratio {
		// The two ratios are multiplied later, so how they are divided matters only to the rules about first names. Give those the
		// weaker.
		weaker := min(one.ratio, other.ratio)
		return evidence{weaker, swappedWithSurname}, evidence{ratio / weaker, "swapped with the first name"}
	}
	return first, last
}

// compareCrosswise weighs one group's first name against the other's surname.
func (s scorer) compareCrosswise(first, last string) evidence {
	first, last = person.Masculine(first), surnameParts(last)[0]
	commonerUse := func(word string) Term {
		if s.count(firstNameTerm(word)) > s.count(surnameTerm(word)) {
			return firstNameTerm(word)
		}
		return surnameTerm(word)
	}
	if first != last && person.SameName(first, last) {
		last = first
	}
	return stronger(evidence{s.rate(firstNameReplaced), different}, s.compareWords(first, last, commonerUse))
}
