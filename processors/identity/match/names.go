package match

import (
	"slices"
	"strings"

	"github.com/hbollon/go-edlib"

	"github.com/tailrace/tailrace/processors/identity/person"
)

const formsOfOneName = "forms of one name"

// typo is a way in which a word comes out wrong.
type typo struct {
	finding string
	rate    rate
	ways    float64 // how many results it can have for one word
	chance  float64 // that a stranger's word is as close by accident
}

var (
	otherForm   = typo{formsOfOneName, rate{0.03, 0.08}, 1, 1e-5}
	misheard    = typo{"sound alike", rate{0.01, 0.03}, 4, 2e-5}
	oneError    = typo{"one typing error", rate{0.02, 0.15}, 60, 1e-4}
	twoErrors   = typo{"two typing errors", rate{0.001, 0.05}, 1500, 5e-4}
	threeErrors = typo{"three typing errors", rate{0.0001, 0.015}, 20_000, 1e-3}
	shortened   = typo{"one is the start of the other", rate{0.002, 0.02}, 10, 5e-4}
	initial     = typo{"an initial", rate{0.002, 0.02}, 1, 1e-2}

	firstNameReplaced = rate{0.001, 0.08}
	surnameReplaced   = rate{0.002, 0.08}
	namesSwapped      = rate{0.005, 0.05}
	goesByMiddleName  = rate{0.003, 0.02}
)

// typoBetween finds the likeliest typo that turns one of two different words into the other.
func typoBetween(a, b string) (typo, bool) {
	if len(a) > len(b) {
		a, b = b, a
	}
	edits := len(b) - len(a)
	if edits <= 3 {
		edits = edlib.OSADamerauLevenshteinDistance(a, b)
	}
	switch {
	case edits <= len(b)/2+1 && person.Sound(a) == person.Sound(b):
		return misheard, true
	case edits == 1 && len(b) >= 3:
		return oneError, true
	case len(a) >= 3 && strings.HasPrefix(b, a):
		return shortened, true
	case edits == 2 && len(b) >= 5:
		return twoErrors, true
	case edits == 3 && len(b) >= 8:
		return threeErrors, true
	case len(a) == 1 && a[0] == b[0]:
		return initial, true
	}
	return typo{}, false
}

// weighTypo takes the shares of other customers who bear each word. Strangers show the typo when
// one mistypes the commoner word, or really bears the rarer: Marta is no misspelt Maria.
func (s scorer) weighTypo(k typo, shareA, shareB float64) evidence {
	rate := s.rate(k.rate)
	amongStrangers := max(rate*max(shareA, shareB), k.ways*min(shareA, shareB)) + k.chance
	return evidence{rate / amongStrangers, k.finding}
}

// firstNameShare allows for established names being common, even before any has been counted.
func (s scorer) firstNameShare(key string) float64 {
	share := s.shareOfOthers(firstNameTerm(key))
	if person.IsGivenName(key) {
		share += 2e-4 + 20/(s.customers+2000)
	}
	return share
}

func (s scorer) firstNames() field[string] {
	const unheardOf = 1e-7
	return field[string]{compare: s.compareFirstNames, plausible: func(key string) float64 { return s.firstNameShare(key) + unheardOf }}
}

func (s scorer) firstNameFrequency(key string) float64 {
	return max(s.firstNameShare(key), s.share(firstNameTerm(key)), 5e-5)
}

func (s scorer) compareFirstNames(a, b string) evidence {
	if a == b {
		return evidence{1 / s.firstNameFrequency(a), same}
	}
	best := evidence{s.rate(firstNameReplaced), different}
	shareA, shareB := s.firstNameShare(a), s.firstNameShare(b)
	if person.SameName(a, b) {
		return stronger(best, s.weighTypo(otherForm, shareA, shareB))
	}
	if k, ok := typoBetween(a, b); ok {
		e := s.weighTypo(k, shareA, shareB)
		if k != misheard && person.IsGivenName(a) && person.IsGivenName(b) {
			e = evidence{min(e.ratio, s.rate(k.rate)/2), "similar, but two different names"} // as twins' often are
		}
		return stronger(best, e)
	}
	if person.MistypedForm(a, b) {
		return stronger(best, s.weighTypo(mistypedForm, shareA, shareB))
	}
	return best
}

var mistypedForm = typo{"a mistyped form of the name", rate{0.002, 0.02}, 200, 2e-4}

// firstNameEvidence also tries whether one of the two goes by a second given name.
func (s scorer) firstNameEvidence(a, b *groupValues) evidence {
	best := s.firstNames().weigh(a.first, b.first)
	for _, pair := range [...][2]*groupValues{{a, b}, {b, a}} {
		name := pair[0].first[0].value
		if slices.ContainsFunc(pair[1].middle, func(v variant[string]) bool { return v.value == name }) {
			best = stronger(best, evidence{s.rate(goesByMiddleName) * 10 / s.firstNameFrequency(name), "the other's second given name"})
		}
	}
	return best
}

var middleNames = field[string]{compare: func(a, b string) evidence {
	if a == b {
		return evidence{20, same}
	}
	if _, ok := typoBetween(a, b); ok || person.SameName(a, b) {
		return evidence{4, "alike"}
	}
	return evidence{0.05, different}
}}

// surnames takes the chance that the person has changed theirs.
func (s scorer) surnames(changed float64) field[string] {
	return field[string]{
		changes:   true,
		plausible: func(key string) float64 { return s.share(surnameTerm(surnameParts(key)[0])) },
		compare: func(a, b string) evidence {
			return stronger(evidence{changed + s.rate(surnameReplaced), different}, s.compareSurnames(a, b))
		},
	}
}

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

// compareWords gives no ratio at all for words that are unlike.
func (s scorer) compareWords(a, b string, term func(string) Term) evidence {
	if a == b {
		return evidence{1 / s.share(term(a)), same}
	}
	if k, ok := typoBetween(a, b); ok {
		e := s.weighTypo(k, s.shareOfOthers(term(a)), s.shareOfOthers(term(b)))
		e.ratio = min(e.ratio, 1/max(s.share(term(a)), s.share(term(b))))
		return e
	}
	return evidence{}
}

// marriageChance is the chance that a surname changed between the two groups' orders.
func marriageChance(a, b *groupValues) float64 {
	if !a.genders.has(person.Female) || !b.genders.has(person.Female) {
		return 0
	}
	latest := max(a.newest.OrderedAt.Year(), b.newest.OrderedAt.Year())
	switch age := latest - a.birth[0].value.Year(); {
	case age < 0 || age > 110: // the orders have no usable date
		return 0.02
	case age < 18:
		return 0.002
	case age < 50:
		return 0.03
	}
	return 0.008
}

// nameEvidence weighs the names as they stand and, if they disagree, crosswise.
func (s scorer) nameEvidence(a, b *groupValues) (first, last evidence) {
	first, last = s.firstNameEvidence(a, b), s.surnames(marriageChance(a, b)).weigh(a.last, b.last)
	if first.ratio > 1 || last.ratio > 1 {
		return first, last
	}
	crosswise := field[string]{compare: s.compareCrosswise}
	one, other := crosswise.weigh(a.first, b.last), crosswise.weigh(b.first, a.last)
	if ratio := one.ratio * other.ratio * s.rate(namesSwapped); ratio > first.ratio*last.ratio {
		// Nothing says which word is the first name, so the weaker of the two takes its part.
		weaker := min(one.ratio, other.ratio)
		return evidence{weaker, "swapped with the surname"}, evidence{ratio / weaker, "swapped with the first name"}
	}
	return first, last
}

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
