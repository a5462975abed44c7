package match

import (
	"strings"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// typo is one way in which a name or a date can be entered wrongly.
type typo struct {
	finding string
	rate    rate
	ways    float64 // how many different words it can turn one word into
	chance  float64 // that a stranger's word is this similar by accident
}

var (
	otherForm    = typo{formsOfOneName, rate{0.03, 0.08}, 1, 1e-5}
	misheard     = typo{"sound alike", rate{0.01, 0.03}, 4, 2e-5}
	oneError     = typo{"one typing error", rate{0.02, 0.15}, 60, 1e-4}
	twoErrors    = typo{"two typing errors", rate{0.001, 0.05}, 1500, 5e-4}
	threeErrors  = typo{"three typing errors", rate{0.0001, 0.015}, 20_000, 1e-3}
	shortened    = typo{"one is the start of the other", rate{0.002, 0.02}, 10, 5e-4}
	initial      = typo{"an initial", rate{0.002, 0.02}, 1, 1e-2}
	mistypedForm = typo{"a mistyped form of the name", rate{0.002, 0.02}, 200, 2e-4}
)

// typoBetween finds the likeliest typo that turns one of two different words into the other.
func typoBetween(a, b string) (typo, bool) {
	short, long := utf8.RuneCountInString(a), utf8.RuneCountInString(b)
	if short > long {
		a, b, short, long = b, a, long, short
	}
	edits := long - short
	if edits <= 3 {
		edits = edlib.OSADamerauLevenshteinDistance(a, b)
	}
	switch {
	case edits <= long/2+1 && person.Sound(a) == person.Sound(b):
		return misheard, true
	case edits == 1 && long >= 3:
		return oneError, true
	case short >= 3 && strings.HasPrefix(b, a):
		return shortened, true
	case edits == 2 && long >= 5:
		return twoErrors, true
	case edits == 3 && long >= 8:
		return threeErrors, true
	case len(a) == 1 && a[0] == b[0]:
		return initial, true
	}
	return typo{}, false
}

// weighTypo weighs two words that are a typo apart, given the share of other customers who have each. If many have both,
// the difference is probably real: Marta is not a misspelt Maria.
func (s scorer) weighTypo(k typo, shareA, shareB float64) evidence {
	rate := s.rate(k.rate)
	amongStrangers := max(rate*max(shareA, shareB), k.ways*min(shareA, shareB)) + k.chance
	return evidence{rate / amongStrangers, k.finding}
}

// compareWords weighs two surnames or towns. Its ratio is 0 if no typo explains their difference.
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
