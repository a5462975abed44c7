package identity

import (
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Decision is a step in a customer's history.
type Decision struct {
	Kind Kind `json:"kind"`
	Signature
	// Answer is the id of a person's answer or correction, and CanUndo says that this one is still in force.
	Answer  int64 `json:"answer_id,omitempty"`
	CanUndo bool  `json:"can_undo,omitempty"`
	// Text and Evidence speak of the records as they are now. There is no Evidence if a side has left the customer.
	Text     string        `json:"text"`
	Evidence []Observation `json:"evidence"`
	// Link has the figures as they were at the time.
	match.Link
}

// readHistory returns a list that the next flush fills with a profile's decisions, oldest first.
func (tx *storeTx) readHistory(number int64) *[]Decision {
	var d Decision
	history := []Decision{}
	latest := map[int64]int{} // the place of the last entry under each answer's id
	query := tx.Queue(`
		SELECT made, kind, link::json, coalesce(answer, 0), author, note, answer IS NOT NULL AND `+answerInForce("d.answer")+`
		FROM identity_decisions d WHERE profile = $1 ORDER BY made, id`, number)
	pgdb.Each(query, []any{&d.At, &d.Kind, &d.Link, &d.Answer, &d.By, &d.Note, &d.CanUndo}, func() error {
		entry := d
		d = Decision{}
		if at, seen := latest[entry.Answer]; seen && entry.Answer != 0 {
			if history[at].At.Equal(entry.At) { // two profiles that each had the entry have been joined
				// Each copy has followed only its own profile's persons to new row ids.
				history[at].A, history[at].B = union(history[at].A, entry.A), union(history[at].B, entry.B)
				return nil
			}
			history[at].CanUndo = false
		}
		entry.CanUndo = entry.CanUndo && entry.Kind != Undone
		latest[entry.Answer], history = len(history), append(history, entry)
		return nil
	})
	return &history
}

// union returns a, followed by the ids that only b has.
func union(a, b []string) []string {
	known := make(map[string]bool, len(a))
	for _, id := range a {
		known[id] = true
	}
	return append(a, slices.DeleteFunc(b, func(id string) bool { return known[id] })...)
}

// narrate puts a profile's decisions into words.
//
// An automatic merge names only the newest person of each side, though all their records were weighed. So the sides are
// rebuilt: records with identical data start as one group, as Stage1 attaches them, and each merge joins two groups.
func (e *explainer) narrate(p *profile, history []Decision) {
	comparer, groups := e.comparerWithin(p), newRecordGroups(p.Records)
	for i := range history {
		d := &history[i]
		a, b := groups.named(d.A), groups.named(d.B)
		switch d.Kind {
		case Merged, MergedForReview:
			a, b = groups.join(a, b)
		case MergedByHand: // it names all the records itself
			groups.join(a, b)
		}
		d.Text, d.Evidence = e.sentence(d, a, b), []Observation{}
		if len(a) > 0 && len(b) > 0 && d.Kind != Undone {
			d.Evidence = e.observe(a, b, comparer.Compare(a, b).Reasons)
		}
		d.A, d.B = shownIDs(d.A), shownIDs(d.B)
	}
}

var sentences = map[Kind]string{
	Merged:          "Joined %s with %s.",
	MergedForReview: "Joined %s with %s, and queued that for review.",
	MergedByHand:    "Joined %s with %s.",
	Confirmed:       "%s and %s are one person.",
	Detached:        "Parted %s from %s, as they no longer fitted together.",
	Rejected:        "Parted %s from %s.",
	SplitByHand:     "Parted %s from %s.",
}

// sentence describes one decision. It shows no data of a side that has left: it is another person's, or has been erased.
func (e *explainer) sentence(d *Decision, a, b []match.Record) string {
	const gone = "records that are no longer this customer's"
	if len(a) == 0 {
		a, b = b, a
	}
	switch {
	case d.Kind == Undone:
		return fmt.Sprintf("Took back answer %d.", d.Answer)
	case len(a) == 0:
		return "This was about " + gone + "."
	case len(b) == 0:
		return fmt.Sprintf(sentences[d.Kind], e.spellings(a), gone)
	case slices.Contains(d.Reasons, importedReason):
		return fmt.Sprintf("An imported verdict says that %s and %s are one person, whatever the evidence.", e.spellings(a), e.spellings(b))
	}
	return fmt.Sprintf(sentences[d.Kind], e.spellings(a), e.spellings(b))
}

// recordGroups is a profile's records, in the groups that its history has joined so far.
type recordGroups struct {
	records []match.Record
	// place finds a record by its person id. group has a number for each record, shared by those of one group.
	place map[string]int
	group []int
}

func newRecordGroups(records []match.Record) *recordGroups {
	g := &recordGroups{records: records, place: map[string]int{}, group: make([]int, len(records))}
	first := map[string]int{}
	for i := range records {
		data := records[i].Person.Encode()
		if _, seen := first[data]; !seen {
			first[data] = i
		}
		g.place[records[i].PersonID], g.group[i] = i, first[data]
	}
	return g
}

// named returns those of the persons who are still there.
func (g *recordGroups) named(ids []string) (records []match.Record) {
	for _, id := range ids {
		if at, present := g.place[id]; present {
			records = append(records, g.records[at])
		}
	}
	return records
}

// join makes one group of two sides, and returns the whole groups that they were in. If they were in one already, it returns them as they are.
func (g *recordGroups) join(a, b []match.Record) (wholeA, wholeB []match.Record) {
	groupsOf := func(side []match.Record) map[int]bool {
		groups := map[int]bool{}
		for i := range side {
			groups[g.group[g.place[side[i].PersonID]]] = true
		}
		return groups
	}
	ofA, ofB := groupsOf(a), groupsOf(b)
	if len(a) == 0 || len(b) == 0 || slices.ContainsFunc(g.group, func(group int) bool { return ofA[group] && ofB[group] }) {
		return a, b
	}
	joined := g.group[g.place[a[0].PersonID]]
	for i, group := range g.group {
		switch {
		case ofA[group]:
			wholeA, g.group[i] = append(wholeA, g.records[i]), joined
		case ofB[group]:
			wholeB, g.group[i] = append(wholeB, g.records[i]), joined
		}
	}
	return wholeA, wholeB
}

// shownIDs puts a word in place of the names of absent members.
func shownIDs(personIDs []string) (shown []string) {
	for _, id := range personIDs {
		if isAbsent(id) {
			shown = appendNew(shown, "(withdrawn)")
		} else {
			shown = append(shown, id)
		}
	}
	return shown
}
