package match

// Accuracy compares a clustering with the truth, pair by pair. Its zero value is ready to use.
type Accuracy[Truth, Customer comparable] struct {
	True    int64 // pairs of records of one individual
	Found   int64 // pairs of records of one customer
	Correct int64 // pairs that are both

	byTruth    map[Truth]int64
	byCustomer map[Customer]int64
	byBoth     map[labels[Truth, Customer]]int64
}

type labels[Truth, Customer comparable] struct {
	truth    Truth
	customer Customer
}

// Add counts one record: who it really is, and which customer it was given to.
func (a *Accuracy[Truth, Customer]) Add(truth Truth, customer Customer) {
	if a.byBoth == nil {
		a.byTruth, a.byCustomer, a.byBoth = map[Truth]int64{}, map[Customer]int64{}, map[labels[Truth, Customer]]int64{}
	}
	a.True += increment(a.byTruth, truth)
	a.Found += increment(a.byCustomer, customer)
	a.Correct += increment(a.byBoth, labels[Truth, Customer]{truth, customer})
}

// increment returns the count before, which is the number of new pairs.
func increment[K comparable](counts map[K]int64, key K) int64 {
	counts[key]++
	return counts[key] - 1
}

// False is the number of pairs that were merged wrongly.
func (a *Accuracy[Truth, Customer]) False() int64 { return a.Found - a.Correct }

// Missed is the number of pairs that should have been merged and were not.
func (a *Accuracy[Truth, Customer]) Missed() int64 { return a.True - a.Correct }

// Precision is the share of merged pairs that are right; 1 if there are none.
func (a *Accuracy[Truth, Customer]) Precision() float64 { return shareOf(a.Correct, a.Found) }

// Recall is the share of true pairs that were merged; 1 if there are none.
func (a *Accuracy[Truth, Customer]) Recall() float64 { return shareOf(a.Correct, a.True) }

// F1 is the harmonic mean of precision and recall.
func (a *Accuracy[Truth, Customer]) F1() float64 { return shareOf(2*a.Correct, a.True+a.Found) }

func shareOf(part, whole int64) float64 {
	if whole == 0 {
		return 1
	}
	return float64(part) / float64(whole)
}
