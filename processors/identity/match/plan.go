package match

// Batch is everything that Decide needs to know.
type Batch struct {
	Evaluate   []Profile // the customers to refresh and to compare with their candidates
	Candidates []Profile // other customers that share a key with one of Evaluate; each once
	// Counts says how many customers have each of Terms; a term left out counts
	// as unseen. Customers says how many were counted in all. Both may lag or be approximate.
	// They are best, and cheapest, when a customer is counted only once it has been evaluated.
	Counts    map[Term]int
	Customers int
	// Counted says that Counts and Customers already cover all the profiles above, so Decide need not count them.
	Counted    bool
	Rulings    []Ruling // all that name a person of the profiles above
	Thresholds Thresholds
}

// Ruling is a reviewer's answer about a Link, whose A and B it copies. Ids of persons that are
// gone do no harm. To undo a merge, store the rejection and evaluate the customer: Decide
// detaches one side. Drop a confirmation when a person in it changes name or birth date.
type Ruling struct {
	Same bool     // true confirms, false rejects
	A, B []string // person ids
}

// Thresholds are in bits: a score of n means odds of 2^n to 1 that two profiles are one person.
type Thresholds struct {
	Review float64 // from here on, merge and queue for review
	Merge  float64 // from here on, merge without review; at least Review
}

// DefaultThresholds lean towards keeping people apart, as a wrong merge is the worse mistake.
func DefaultThresholds() Thresholds { return Thresholds{Review: 1, Merge: 5} }

// Plan is what to change. A customer is in at most one Split or Merge; all others stay as they are.
// Some of the results must be evaluated again, which may give another plan. That always comes to an end.
type Plan struct {
	Splits []Split
	Merges []Merge
}

// Split takes records out of a customer of Batch.Evaluate. The customer keeps its id and the records
// in Kept. It and every detached group, which becomes a new customer, must be evaluated again.
type Split struct {
	Kept     Profile
	Detached []Detachment
}

// Detachment is a group of records that no longer fits its customer.
type Detachment struct {
	Records []Record
	Link    Link // A is what stays, B what leaves
}

// Merge replaces two or more customers by a new one.
type Merge struct {
	Customers []int64  // sorted
	Records   []Record // all of theirs
	Links     []Link   // the steps that joined them: one fewer than Customers
	Again     bool     // the new customer must be evaluated again
}

// Link is one decision about two groups of records. It holds ids but no personal values, and
// can be stored as JSON.
type Link struct {
	// A and B are person ids from each side, newest first. A link for review lists up to
	// MaxSide of each; any other only the newest.
	A       []string `json:"a"`
	B       []string `json:"b"`
	Score   float64  `json:"score"`
	Review  bool     `json:"review,omitempty"` // queue this link for review
	Reasons []Reason `json:"reasons"`
}

// MaxSide bounds Link.A and Link.B.
const MaxSide = 200

// Reason is what one field contributed. The reasons of a link add up to its score.
type Reason struct {
	Field   string  `json:"field"`   // "first name"
	Finding string  `json:"finding"` // "one typing error"
	Bits    float64 `json:"bits"`    // above zero speaks for one person
}
