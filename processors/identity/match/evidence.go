package match

import (
	"cmp"
	"math"
)

// evidence is what one field says about two groups. Its ratio is how many times likelier their values are if they are one
// person than if they are strangers: above 1 speaks for a merge. Its finding says why, in words that are stored and shown.
type evidence struct {
	ratio   float64
	finding string
}

var noEvidence = evidence{ratio: 1}

const (
	same      = "same"
	different = "different"
)

func stronger(a, b evidence) evidence {
	if b.ratio > a.ratio {
		return b
	}
	return a
}

// rate is how often something happens between two records of one person, in a source that is
// typed with ordinary care and in a sloppy one. The figures are estimates, not fitted to data.
type rate struct{ careful, sloppy float64 }

// scorer weighs evidence, knowing how common each value is in the source and how carelessly the source is typed.
type scorer struct {
	*termFrequencies
	sloppiness float64
}

// rate interpolates between the careful and the sloppy figure.
func (s scorer) rate(r rate) float64 {
	if s.sloppiness == 0 {
		return r.careful
	}
	return r.careful * math.Pow(r.sloppy/r.careful, s.sloppiness)
}

// population is the number of people that a record could belong to: the customers so far, and an allowance for those yet
// to come. Without it, a new store would merge pairs that a full one keeps apart.
func (s scorer) population() float64 { return s.customers + s.rate(rate{100_000, 10_000}) }

// field says how to weigh the values of one field.
type field[T cmp.Ordered] struct {
	compare func(a, b T) evidence
	// plausible says which of two spellings is likelier to be the true one, such as Maria rather than Marua. It may be nil.
	plausible func(T) float64
	// changes is set where several values can each have been true, as surnames and towns can.
	changes bool
}

// weigh compares each value of one group with each of the other, and averages the results by their trust. If nine of a
// customer's records say Maria and one says Marua, a match with Marua counts for little.
func (f field[T]) weigh(a, b variants[T]) evidence {
	if len(a) == 0 || len(b) == 0 {
		return noEvidence
	}
	if len(a) == 1 && len(b) == 1 && a[0].value == b[0].value { // by far the commonest case
		return f.compare(a[0].value, b[0].value)
	}
	a, b = a.compared(), b.compared()
	trustA, trustB := f.trust(a), f.trust(b)
	var total float64
	var best evidence
	for i := range a {
		for j := range b {
			e := f.compare(a[i].value, b[j].value)
			e.ratio *= trustA[i] * trustB[j]
			if repeats := min(a[i].support, b[j].support); repeats > 1 && !f.changes && isMistake(e.finding) {
				e.ratio /= float64(repeats * repeats) // one person is unlikely to make the same typo on several orders
			}
			total += e.ratio
			best = stronger(best, e)
		}
	}
	if f.changes {
		return best
	}
	return evidence{total, best.finding}
}

func isMistake(finding string) bool {
	return finding != same && finding != formsOfOneName && finding != defaultDate
}

// trust gives, for each of a group's values, the chance that it is the true one. Each order that has it makes it eight
// times likelier.
func (f field[T]) trust(t variants[T]) (trust [maxCompared]float64) {
	const bitsPerOrder, ofFormerValue = 3, 0.25
	if len(t) == 1 {
		return [maxCompared]float64{1}
	}
	var total float64
	for i, v := range t {
		trust[i] = float64(int(1) << (bitsPerOrder * v.support))
		if f.plausible != nil {
			trust[i] *= f.plausible(v.value)
		}
		total += trust[i]
	}
	for i := range t {
		trust[i] /= total
		if f.changes {
			trust[i] = max(trust[i], ofFormerValue)
		}
	}
	return trust
}
