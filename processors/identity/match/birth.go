package match

import (
	"math/bits"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Birth dates are taken to be spread evenly over this many years.
const (
	birthYears = 60
	birthDays  = birthYears * 365
)

const defaultDate = "one is the first of January, which may mean unknown"

var (
	dayMonthSwapped = typo{finding: "day and month swapped", rate: rate{0.003, 0.01}, ways: 1}
	oneDigit        = typo{finding: "one digit differs", rate: rate{0.01, 0.15}, ways: 40}
	digitsSwapped   = typo{finding: "two digits swapped", rate: rate{0.001, 0.01}, ways: 3}
	onePart         = typo{finding: "only the day, the month or the year differs", rate: rate{0.001, 0.02}, ways: 80}
	twoDigits       = typo{finding: "two digits differ", rate: rate{0.0002, 0.03}, ways: 600}

	// birthReplaced is how often one person has two birth dates that no typing error explains.
	birthReplaced = rate{0.0005, 0.06}
)

func (s scorer) births() field[person.Date] {
	return field[person.Date]{compare: s.compareBirths}
}

// compareBirths weighs two birth dates. Different ones may be a typing error, or a first of January in place of an unknown
// date.
func (s scorer) compareBirths(a, b person.Date) evidence {
	if a == b {
		if term := birthTerm(a); term != 0 {
			return evidence{1 / max(s.share(term), 4.0/birthDays), same}
		}
		return evidence{birthDays, same}
	}
	best := evidence{s.rate(birthReplaced), different}
	if k, ok := dateTypo(a, b); ok {
		best = evidence{best.ratio + s.rate(k.rate)/k.ways*birthDays, k.finding}
		if birthTerm(a) != 0 && birthTerm(b) != 0 { // agreeing on a made-up birthday proves little
			best.ratio /= 1 + 30*min(s.inventedShare(a), s.inventedShare(b))
		}
	}
	return stronger(best, stronger(s.weighDefaultDate(a, b), s.weighDefaultDate(b, a)))
}

// weighDefaultDate weighs the chance that a is a first of January which was entered because the real date, b, was not
// known.
func (s scorer) weighDefaultDate(a, b person.Date) evidence {
	switch {
	case birthTerm(a) == 0:
		return evidence{}
	case a.Year() == b.Year():
		return evidence{s.inventedShare(a) * birthYears / 2, defaultDate}
	case a.Year()%10 == 0:
		return evidence{s.inventedShare(a), defaultDate}
	}
	return evidence{}
}

// inventedShare estimates which share of the customers with this first of January were not really born on it. If 200 have
// the date and an ordinary day has 10, most of them were not.
func (s scorer) inventedShare(birth person.Date) float64 {
	born := 1 + 2*s.customers/birthDays
	return max(1-born/s.count(birthTerm(birth)), 0.1)
}

// dateTypo finds the typing error, if any, that turns one of two different dates into the other.
func dateTypo(a, b person.Date) (typo, bool) {
	const day, month, year = 0b11, 0b1100, 0b1111_0000
	var differing uint
	var digitSum person.Date
	for x, y, place := a, b, uint(1); x != y; x, y, place = x/10, y/10, place<<1 {
		if x%10 != y%10 {
			differing |= place
			digitSum += x%10 - y%10
		}
	}
	count := bits.OnesCount(differing)
	withinPart := differing&^day == 0 || differing&^month == 0 || differing&^year == 0
	switch {
	case a.Year() == b.Year() && a.Month() == b.Day() && a.Day() == b.Month():
		return dayMonthSwapped, true
	case count == 1:
		return oneDigit, true
	case count == 2 && digitSum == 0 && differing&(differing>>1) != 0:
		return digitsSwapped, true
	case withinPart:
		return onePart, true
	}
	return twoDigits, count == 2
}

// generationApart reports whether one could be the other's parent or grandparent.
func generationApart(a, b person.Date) bool {
	gap := max(a.Year()-b.Year(), b.Year()-a.Year())
	return gap >= 16 && gap <= 75
}
