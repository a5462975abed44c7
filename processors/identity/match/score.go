package match

import (
	"math"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// decisive is the weight, in bits, of a finding that outranks all evidence.
const decisive = 1000

// For each person, how many others there are of each kind who could be mistaken for them.
const (
	twins           = 0.025 // same birth date and surname
	namesakeParents = 0.04  // same name, a generation apart
	namesakeCousins = 0.002 // same name, any age
	siblings        = 2     // same surname; spouses too
)

// relativesPresent multiplies those numbers. A sloppy source that lists people one by one is taken to be
// a list of unrelated people, in which relatives are rarer than among the bookings of family holidays.
var relativesPresent = rate{1, 0.2}

// comparison is the result of comparing two groups of records.
type comparison struct {
	score float64 // bits

	first, middle, last, birth, gender, loyalty evidence
	household                                   householdEvidence
	prior                                       float64 // the odds before any evidence
	relative                                    evidence
	override                                    Reason // set if something outranks the evidence
	confirmed                                   bool   // a reviewer has said that they are one person
}

// compare gives the odds that two groups are one person. It multiplies the ratios of the fields, as in the Fellegi-Sunter
// model of record linkage. That model knows only one alternative, that they are strangers. But a shared surname and
// address fit a twin or a spouse as well, so the odds are then lowered to allow for relatives.
func (s scorer) compare(a, b *groupValues, rulings *rulings) comparison {
	if a.mostCoTravellers > 0 || b.mostCoTravellers > 0 {
		s.sloppiness = min(s.sloppiness, 0.25) // among families, another name is likelier a relative than a mistake
	}
	v := comparison{
		birth:     s.births().weigh(a.birth, b.birth),
		loyalty:   noEvidence,
		household: s.household(a, b),
		prior:     1 / s.population(),
	}
	v.first, v.last = s.nameEvidence(a, b, v.household.ratio > s.population()/100)
	v.first, v.middle = s.givenNameEvidence(a, b, v.first)
	v.gender = s.genderEvidence(a, b, v.first)
	if len(a.loyaltyIDs) > 0 && len(b.loyaltyIDs) > 0 && !a.loyaltyIDs.intersects(b.loyaltyIDs) {
		v.loyalty = evidence{0.0005, different}
	}
	ratio := v.first.ratio * v.middle.ratio * v.last.ratio * v.birth.ratio * v.gender.ratio * v.loyalty.ratio
	v.relative = v.relatives(a, b, s.rate(relativesPresent))
	v.override = override(a, b, rulings)
	_, v.confirmed = rulings.between(a, b)
	v.score = math.Log2(ratio*v.household.ratio*v.prior*v.relative.ratio) + v.override.Bits
	return v
}

var genderWrong = rate{0.005, 0.03}

func (s scorer) genderEvidence(a, b *groupValues, first evidence) evidence {
	switch {
	case a.genders.intersects(b.genders):
		return evidence{1, same} // it adds nothing to what the first name says
	case isOneFirstName(a, b, first): // the name shows that one gender is a mistake, whoever they are
		return evidence{0.25, different}
	}
	return evidence{s.rate(genderWrong), different}
}

// relatives estimates how well each kind of relative would explain the evidence, if a share `present` of the usual number
// exists. It returns the factor, at most 1, by which that lowers the odds, and names the likeliest kind.
func (v *comparison) relatives(a, b *groupValues, present float64) evidence {
	otherName := 1.0
	if v.first.ratio > 1 && v.first.finding != formsOfOneName {
		otherName = 0.1 // parents avoid giving two children one name
	}
	if v.first.finding == same && v.middle.finding != different {
		otherName = 0
	}
	namesakes := namesakeCousins
	if generationApart(a.birth[0].value, b.birth[0].value) || v.birth.finding == defaultDate {
		namesakes += namesakeParents
	}
	family := max(v.last.ratio, 0.3*min(v.last.ratio*100, 1))
	// Strangers share both a name and a birth date more often than multiplying the two chances suggests, since names follow
	// fashion and the saint of the birthday. So against such a namesake, the names count for only half their bits.
	double := 0.0
	if v.first.ratio > 1 && v.last.ratio > 1 && v.birth.finding == same {
		double = math.Sqrt(v.first.ratio*v.last.ratio) * v.birth.ratio * v.gender.ratio / v.household.ratio
	}
	kinds := [...]evidence{
		{double, "could be strangers of one name and birth date"},
		{present * twins * otherName * family * v.birth.ratio, "could be twins"},
		{present * namesakes * v.first.ratio * v.last.ratio * v.gender.ratio, "could be relatives of one name"},
		{present * siblings * otherName * family, "could be siblings or spouses"},
		{1 + float64(max(a.mostCoTravellers, b.mostCoTravellers))/2, "could be travelling companions"},
	}
	var total float64
	var likeliest evidence
	for _, kind := range kinds {
		total += kind.ratio
		likeliest = stronger(likeliest, kind)
	}
	return evidence{1 / (1 + total*v.household.ratio*v.prior), likeliest.finding}
}

// override applies the rules that no evidence can outweigh, the strongest first.
func override(a, b *groupValues, rulings *rulings) Reason {
	rejected, confirmed := rulings.between(a, b)
	switch {
	case rejected:
		return Reason{"review", "rejected by a reviewer", -decisive}
	case a.loyaltyIDs.intersects(b.loyaltyIDs):
		return Reason{"loyalty id", same, 2 * decisive}
	case confirmed:
		return Reason{"review", "confirmed by a reviewer", decisive}
	case participantsOfOneOrder(a, b):
		return Reason{"order", "two participants of one order", -decisive}
	}
	return Reason{}
}

func participantsOfOneOrder(a, b *groupValues) bool {
	return a.participantOrders.intersects(b.participantOrders) || travelledTogether(a, b) || travelledTogether(b, a)
}

// travelledTogether reports whether a was a participant together with somebody who has b's first name and birth date. That
// record need not be in b: it may not have been merged into it yet.
func travelledTogether(a, b *groupValues) bool {
	for other := range a.coParticipants.common(b.ownHashes) {
		if !a.ownHashes.has(other) {
			return true
		}
	}
	return false
}

// reasons lists what spoke for and against, rounded to a tenth of a bit.
func (v *comparison) reasons() []Reason {
	reasons := make([]Reason, 0, 8)
	add := func(field string, e evidence) {
		if e.finding != "" {
			reasons = append(reasons, Reason{field, e.finding, tenths(math.Log2(e.ratio))})
		}
	}
	add("first name", v.first)
	add("second given name", v.middle)
	add("surname", v.last)
	add("birth date", v.birth)
	add("gender", v.gender)
	add("loyalty id", v.loyalty)
	add(v.household.field, v.household.evidence)
	add("prior", evidence{v.prior, "two customers taken at random"})
	if v.relative.ratio < 0.97 {
		add("relatives", v.relative)
	}
	if v.override.Field != "" {
		reasons = append(reasons, v.override)
	}
	return reasons
}

func tenths(bits float64) float64 { return math.Round(bits*10) / 10 }

// needsReview reports whether a merge goes to the review queue. Beyond the threshold, it asks 2 bits more of a pair that
// is not plainly alike or whose contacts differ.
func (v *comparison) needsReview(a, b *groupValues, t Thresholds) bool {
	const margin = 2
	switch {
	case v.override.Bits > 0:
		return !v.confirmed && v.contradictsLoyaltyID(a, b, t)
	case v.score < t.Merge || v.loyalty.finding == different:
		return true
	case v.birth.finding == oneDigit.finding && generationApart(a.birth[0].value, b.birth[0].value):
		return true // a mistyped decade, or a son born on his father's birthday
	}
	return v.score < t.Merge+margin && (v.household.finding == otherContacts || !plainlyAlike(a, b))
}

// contradictsLoyaltyID reports whether two groups with one loyalty id look like two people, as when
// the id was mistyped or a family shares a card. Another surname and address alone are no contradiction.
func (v *comparison) contradictsLoyaltyID(a, b *groupValues, t Thresholds) bool {
	mergesAnyway := v.score-v.override.Bits >= t.Review
	sameNameAndBirth := v.first.ratio > 1 && v.birth.finding == same
	return participantsOfOneOrder(a, b) || !mergesAnyway && !sameNameAndBirth
}

// plainlyAlike reports similar-sounding names with the same gender and year of birth.
func plainlyAlike(a, b *groupValues) bool {
	sound := func(key string) string { return person.Sound(person.Root(key)) }
	return a.genders.intersects(b.genders) && agree(a.birth, b.birth, person.Date.Year) &&
		agree(a.first, b.first, sound) && agree(a.last, b.last, sound)
}

func agree[T ~string | ~int32, K comparable](a, b variants[T], key func(T) K) bool {
	return slices.ContainsFunc(a, func(x variant[T]) bool {
		return slices.ContainsFunc(b, func(y variant[T]) bool { return key(x.value) == key(y.value) })
	})
}
