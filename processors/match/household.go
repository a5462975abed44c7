package match

import (
	"slices"

	"github.com/hbollon/go-edlib"
)

// tie is the best evidence that two groups belong to one household. A family shares its contact
// details, address and fellow travellers all at once, so they count once: added up, they would
// outvote the names and merge the family.
type tie struct {
	field string
	evidence
}

var contactFields = [contactKinds]string{"e-mail", "phone", "address"}

func (s scales) household(a, b *dossier) tie {
	if a.orders.meets(b.orders) {
		return tie{"order", evidence{s.population(), "both are on one order"}}
	}
	best := tie{"place", s.place(a, b)}
	consider := func(field string, e evidence) {
		if e.ratio > max(best.ratio, 1) {
			best = tie{field, e}
		}
	}
	for kind, field := range contactFields {
		for term := range a.contacts[kind].common(b.contacts[kind]) {
			consider(field, s.sharedContact(term))
		}
	}
	if a.fellows.meets(b.fellows) {
		consider("fellow travellers", evidence{s.population() / 4, "some in common"})
	}
	if best.ratio > 1 {
		return best
	}
	return tie{"household", unlike(a, b, best.evidence)}
}

// largeFamily is the most customers that share a contact of their own.
const largeFamily = 15

// sharedContact fades from a family's contact to a travel agent's, which proves nothing.
func (s scales) sharedContact(term Term) evidence {
	count := s.count(term)
	ratio := s.population() / count / (1 + count*count/(largeFamily*largeFamily))
	if count > largeFamily {
		return evidence{ratio / 2, "same, but many customers have it"}
	}
	return evidence{ratio / 2, same}
}

// unlike counts what both groups have and do not share. People do change all of it, but they
// seldom go back and forth between two homes.
func unlike(a, b *dossier, place evidence) evidence {
	bothOwn := func(kind int) bool {
		return a.own[kind].known && b.own[kind].known && !a.contacts[kind].meets(b.contacts[kind])
	}
	ratio := place.ratio
	if a.party > 0 && !a.own[byAddress].known || b.party > 0 && !b.own[byAddress].known {
		ratio = max(ratio, 0.5) // the address may be a companion's
	}
	if bothOwn(byAddress) && a.own[byAddress].overlaps(b.own[byAddress]) {
		ratio *= 0.2
	}
	for _, kind := range [...]int{byEmail, byPhone} {
		if bothOwn(kind) {
			ratio *= 0.3
		}
	}
	if a.party > 0 && b.party > 0 {
		ratio *= 0.25
	}
	if ratio == 1 {
		return noEvidence
	}
	return evidence{ratio, "nothing in common"}
}

var (
	moved        = rate{0.15, 0.1}
	postalSlip   = rate{0.02, 0.15}
	streetsAlike = evidence{50, "same street"}
)

// place weighs an address that is not the same in every part.
func (s scales) place(a, b *dossier) evidence {
	postal := field[string]{compare: s.comparePostalCodes, changes: true}.weigh(a.postal, b.postal)
	city := field[string]{compare: s.compareCities, changes: true}.weigh(a.city, b.city)
	var area evidence
	switch {
	case postal.finding == "" || city.finding == "":
		area = evidence{postal.ratio * city.ratio, postal.finding + city.finding}
	case postal.ratio > 1 && city.ratio > 1: // a postal code all but names its town
		area = stronger(postal, city)
		area.ratio *= min(postal.ratio, city.ratio, 4)
	default:
		area = stronger(postal, city)
		area.ratio *= 0.5
	}
	if !sameStreet(a, b) {
		return area
	}
	street := streetsAlike
	if a.houses.meets(b.houses) {
		street = evidence{street.ratio * 20, "same street and house"}
	}
	// The whole address has a count of its own, which knows an agent's office.
	for term := range a.contacts[byAddress].common(b.contacts[byAddress]) {
		street.ratio = min(street.ratio, max(s.sharedContact(term).ratio/area.ratio, 1))
	}
	return evidence{min(area.ratio*street.ratio, s.population()/4), street.finding}
}

func (s scales) comparePostalCodes(a, b string) evidence {
	if a == b {
		return evidence{0.7 / s.share(postalTerm(a)), "same postal code"}
	}
	if edlib.OSADamerauLevenshteinDistance(a, b) == 1 {
		const neighbours = 40
		share := max(s.share(postalTerm(a)), s.share(postalTerm(b)))
		return evidence{s.rate(moved) + s.rate(postalSlip)/min(neighbours*share, 0.005), "postal codes one typing error apart"}
	}
	return evidence{s.rate(moved), "different postal codes"}
}

func (s scales) compareCities(a, b string) evidence {
	if e := s.compareWords(a, b, cityTerm); e.ratio > 1 {
		return evidence{0.7 * e.ratio, "same town"}
	}
	return evidence{s.rate(moved), "different towns"}
}

func sameStreet(a, b *dossier) bool {
	return slices.ContainsFunc(a.street.compared(), func(x variant[string]) bool {
		return slices.ContainsFunc(b.street.compared(), func(y variant[string]) bool {
			return x.value == y.value || edlib.OSADamerauLevenshteinDistance(x.value, y.value) <= len(x.value+y.value)/8
		})
	})
}
