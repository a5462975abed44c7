package match

import (
	"cmp"
	"math"
)

// evidence is what a field says: how many times likelier its two values are for one person than
// for two strangers.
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
// typed with ordinary care and in a sloppy one. The figures are judgements, not fitted to data.
type rate struct{ careful, sloppy float64 }

// scorer weigh evidence for one source.
type scorer struct {
	*termFrequencies
	sloppiness float64
}

func (s scorer) rate(r rate) float64 {
	if s.sloppiness == 0 {
		return r.careful
	}
	return r.careful * math.Pow(r.sloppy/r.careful, s.sloppiness)
}

// population is the number of people that a record could belong to. A young store has met only
// a few of them; without allowing for the rest it would merge what an older one would not.
func (s scorer) population() float64 { return s.customers + s.rate(rate{100_000, 10_000}) }

// field says how to weigh the values of one field.
type field[T cmp.Ordered] struct {
	compare func(a, b T) evidence
	// plausible is how likely a value is before any record is seen; nil if all are alike.
	plausible func(T) float64
	// changes is set where several values can each have been true, as surnames and towns can.
	changes bool
}

// weigh averages the evidence over every pair of values, by the chance that each is its group's
// true one. So a stray typing error in a group is no bridge to somebody else.
func (f field[T]) weigh(a, b variants[T]) evidence {
	if len(a) == 0 || len(b) == 0 {
		return noEvidence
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
				e.ratio /= float64(repeats * repeats) // the same typo, made again and again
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

func (f field[T]) trust(t variants[T]) (trust [maxCompared]float64) {
	const perOrder, ofFormerValue = 8, 0.25
	if len(t) == 1 {
		return [maxCompared]float64{1}
	}
	var total float64
	for i, v := range t {
		trust[i] = math.Pow(perOrder, float64(v.support))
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
