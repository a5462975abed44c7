package match

import (
	"math"
	"slices"

	"github.com/hbollon/go-edlib"
)

// householdEvidence is the one strongest sign that two groups live or travel together. The signs are not added up: a
// family shares its e-mail, phone, address and co-travellers all at once, and together they would outweigh the names and
// merge the family.
type householdEvidence struct {
	field string
	evidence
}

var contactFields = [contactKinds]string{"e-mail", "phone", "address"}

func (s scorer) household(a, b *groupValues) householdEvidence {
	if a.orders.intersects(b.orders) {
		return householdEvidence{"order", evidence{s.population(), "both are on one order"}}
	}
	best := weighUnshared(a, b, s.place(a, b))
	consider := func(field string, e evidence) {
		if e.ratio > max(best.ratio, 1) {
			best = householdEvidence{field, e}
		}
	}
	for kind, field := range contactFields {
		for term := range a.contacts[kind].common(b.contacts[kind]) {
			consider(field, s.sharedContact(term))
		}
	}
	if a.coTravellers.intersects(b.coTravellers) {
		consider("fellow travellers", evidence{s.population() / 4, "some in common"})
	}
	return best
}

// largeFamily is the most customers that share a contact of their own.
const largeFamily = 15

// sharedContact weighs a contact that both groups have. The more customers have it, the less it proves: on hundreds, it is
// a travel agent's.
func (s scorer) sharedContact(term Term) evidence {
	count := s.count(term)
	ratio := s.population() / count / (1 + count*count/(largeFamily*largeFamily))
	if count > largeFamily {
		return evidence{ratio / 2, "same, but many customers have it"}
	}
	return evidence{ratio / 2, same}
}

const otherContacts = "nothing in common, and each has contacts of their own"

// weighUnshared weighs two groups that share no order, contact or co-traveller. It starts from what their places say, and
// lowers that for each kind of detail in which they differ. People do move and change their contacts, so it lowers it most
// if both used their different contacts during the same period.
func weighUnshared(a, b *groupValues, place evidence) householdEvidence {
	ratio := place.ratio
	if a.mostCoTravellers > 0 && !a.own[byAddress].known || b.mostCoTravellers > 0 && !b.own[byAddress].known {
		ratio = max(ratio, 0.5) // the address may be a companion's
	}
	if a.mostCoTravellers > 0 && b.mostCoTravellers > 0 {
		ratio *= 0.25
	}
	differing, atOnce := false, false
	for kind := range contactKinds {
		if a.own[kind].known && b.own[kind].known && !a.contacts[kind].intersects(b.contacts[kind]) {
			differing, atOnce = true, atOnce || a.own[kind].overlaps(b.own[kind])
			if kind != byAddress { // the evidence of the place includes the address already
				ratio *= 0.3
			}
		}
	}
	if differing && (a.mostCoTravellers > 0 || b.mostCoTravellers > 0) { // each further order was an even chance to share something
		ratio /= math.Exp2(float64(min(len(a.orders), len(b.orders), maxSupport) - 1))
	}
	if atOnce {
		ratio *= 0.2
	}
	switch {
	case ratio == 1:
		return householdEvidence{"household", noEvidence}
	case place.ratio > 1:
		return householdEvidence{"place", evidence{ratio, place.finding}}
	case differing:
		return householdEvidence{"household", evidence{ratio, otherContacts}}
	}
	return householdEvidence{"household", evidence{ratio, "nothing in common"}}
}

var (
	moved      = rate{0.15, 0.1}
	postalTypo = rate{0.02, 0.15}
)

const otherPostalCodes = "different postal codes"

// place weighs an address that is not the same in every detail.
func (s scorer) place(a, b *groupValues) evidence {
	postal := field[string]{compare: s.comparePostalCodes, changes: true}.weigh(a.postal, b.postal)
	city := field[string]{compare: s.compareCities, changes: true}.weigh(a.city, b.city)
	var area evidence
	switch {
	case postal.finding == "" || city.finding == "":
		area = evidence{postal.ratio * city.ratio, postal.finding + city.finding}
	case postal.ratio > 1 && city.ratio > 1: // a postal code nearly implies its town, so both together prove little more than one
		area = stronger(postal, city)
		area.ratio *= min(postal.ratio, city.ratio, 4)
	default:
		area = stronger(postal, city)
		area.ratio *= 0.5
	}
	var street evidence
	switch alike := sameStreet(a, b); {
	case alike && a.houses.intersects(b.houses):
		street = evidence{1000, "same street and house"}
	case alike && area.ratio > 1 && postal.finding != otherPostalCodes: // every town has its Polna, and a city's streets are long
		street = evidence{10, "same street"}
	case len(a.street) > 0 && len(b.street) > 0 && area.ratio > 1:
		return evidence{area.ratio * s.rate(moved), area.finding + ", but another street"}
	default:
		return area
	}
	// If many customers have this very address, it may be a travel agent's office, and proves no more than any shared contact.
	for term := range a.contacts[byAddress].common(b.contacts[byAddress]) {
		street.ratio = min(street.ratio, max(s.sharedContact(term).ratio/area.ratio, 1))
	}
	return evidence{min(area.ratio*street.ratio, s.population()/4), street.finding}
}

func (s scorer) comparePostalCodes(a, b string) evidence {
	if a == b {
		return evidence{0.7 / s.share(postalTerm(a)), "same postal code"}
	}
	if edlib.OSADamerauLevenshteinDistance(a, b) == 1 {
		const neighbours = 40
		share := max(s.share(postalTerm(a)), s.share(postalTerm(b)))
		return evidence{s.rate(moved) + s.rate(postalTypo)/min(neighbours*share, 0.005), "postal codes one typing error apart"}
	}
	return evidence{s.rate(moved), otherPostalCodes}
}

func (s scorer) compareCities(a, b string) evidence {
	if e := s.compareWords(a, b, cityTerm); e.ratio > 1 {
		return evidence{0.7 * e.ratio, "same town"}
	}
	return evidence{s.rate(moved), "different towns"}
}

func sameStreet(a, b *groupValues) bool {
	return slices.ContainsFunc(a.street.compared(), func(x variant[string]) bool {
		return slices.ContainsFunc(b.street.compared(), func(y variant[string]) bool {
			return x.value == y.value || edlib.OSADamerauLevenshteinDistance(x.value, y.value) <= (len(x.value)+len(y.value))/8
		})
	})
}
