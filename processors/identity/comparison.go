package identity

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// Comparison is two people side by side, with what speaks for and against their being one.
type Comparison struct {
	A Side `json:"a"`
	B Side `json:"b"`
	// Conclusion says in words why they are in the review queue, or apart.
	Conclusion string        `json:"conclusion"`
	Evidence   []Observation `json:"evidence"`
	// Score and Reasons are the figures behind that, in bits.
	Score   float64        `json:"score"`
	Reasons []match.Reason `json:"reasons"`
	// KeptApartBy is the id of the answer that separates two customers, if one does.
	KeptApartBy int64 `json:"kept_apart_by,omitempty"`
	// Version changes when a record on either side does: see Corrector.
	Version string `json:"version"`
}

// Side is one of the two people: how they look as a customer, and where they appear. In a review, the id is 0.
type Side struct {
	Summary     analytics.Customer `json:"summary"`
	Appearances []Appearance       `json:"appearances"`
}

func (e *explainer) comparison(comparer match.Comparer, a, b []match.Record) Comparison {
	side := func(records []match.Record) Side {
		return Side{customerOf(0, match.Profile{Records: records}.Summary()), e.appearances(records)}
	}
	link := comparer.Compare(a, b)
	return Comparison{A: side(a), B: side(b), Evidence: e.observe(a, b, link.Reasons), Score: link.Score, Reasons: link.Reasons, Version: versionOf(a, b)}
}

// doubts names the fields that speak against one person, and who else the two might be.
func (c *Comparison) doubts() string {
	var fields, alike, sentences []string
	for _, o := range c.Evidence {
		if o.Weighs == Against {
			fields = append(fields, o.Field)
		} else if o.Weighs == Neither && slices.Contains(coreFields, o.Field) && !strings.HasPrefix(o.Text, bothHave) {
			alike = append(alike, o.Field)
		}
	}
	if len(alike) > 0 {
		sentences = append(sentences, "Alike but not the same: "+strings.Join(alike, ", ")+".")
	}
	if len(fields) > 0 {
		sentences = append(sentences, "What speaks for two people: "+strings.Join(fields, ", ")+".")
	}
	linked := slices.ContainsFunc(c.Evidence, func(o Observation) bool {
		return o.Weighs == For && !slices.Contains(coreFields, o.Field)
	})
	if !linked {
		sentences = append(sentences, "No contact, address or fellow traveller links them.")
	}
	if others, weighed := reasonFor(c.Reasons, "relatives"); weighed && others.Bits <= -1 {
		sentences = append(sentences, "They "+others.Finding+".")
	}
	return strings.Join(sentences, " ")
}

func (c *Comparison) weightOf(field string) Weight {
	if at := slices.IndexFunc(c.Evidence, func(o Observation) bool { return o.Field == field }); at >= 0 {
		return c.Evidence[at].Weighs
	}
	return Neither
}

// whyInQueue takes the comparison of a review's sides as they are, and the link that merged them.
func whyInQueue(c Comparison, merged match.Link, thresholds match.Thresholds) string {
	var why string
	switch {
	case slices.Contains(merged.Reasons, importedReason):
		why = "An imported verdict joined them, and that verdict has been taken back."
	case c.weightOf("loyalty id") == For && merged.Score >= thresholds.Merge:
		why = "They have the same loyalty id, which always joins two customers. But they look like two people, so the id may be mistyped or shared."
	case c.weightOf("loyalty id") == Against:
		why = "They look like one person, but each has a loyalty id of their own."
	case merged.Score < thresholds.Merge:
		why = "They are more likely one person than two, but the evidence was too thin to be sure."
	case generationsApart(c):
		why = "Their birth years are a generation apart. That is a typing error, or else a parent and a child of one name."
	default:
		why = "Much speaks for one person. But when the names, the gender, the year of birth or all contacts differ, a merge goes unchecked only on still stronger evidence."
	}
	return strings.TrimSpace(why + " " + c.doubts())
}

func generationsApart(c Comparison) bool {
	const generation = 15 * 365 * 24 * time.Hour
	return parseTime(c.A.Summary.BirthDate).Sub(parseTime(c.B.Summary.BirthDate)).Abs() >= generation
}

// Compare says why two customers are apart.
func (s Customers) Compare(ctx context.Context, a, b int64) (c Comparison, err error) {
	err = s.read(ctx, func(tx *storeTx) error {
		numbers, err := tx.profilesOf(ctx, a, b)
		if err != nil {
			return err
		}
		e, err := s.explain(ctx, tx, numbers)
		if err != nil {
			return err
		}
		first, second := e.evaluated[numbers[0]], e.evaluated[numbers[1]]
		if first == second {
			return refuse("%d and %d are one customer, whose id is %d; its history says why (`tailrace customer show %[3]d`)", a, b, first.customer)
		}
		c = e.compareCustomers(match.NewComparer(e.batch), first, second)
		if c.KeptApartBy == 0 {
			return nil
		}
		answers, err := tx.readAnswers(ctx, []int64{c.KeptApartBy})
		for _, answer := range answers {
			c.Conclusion += fmt.Sprintf(" It was given by %s on %s", cmp.Or(answer.By, "a reviewer"), answer.At.UTC().Format(time.DateOnly))
			if answer.Note != "" {
				c.Conclusion += ", with the note “" + answer.Note + "”"
			}
			c.Conclusion += "."
		}
		return err
	})
	return c, err
}

func (e *explainer) compareCustomers(comparer match.Comparer, a, b *profile) Comparison {
	c := e.comparison(comparer, a.Records, b.Records)
	c.A.Summary.ID, c.B.Summary.ID, c.KeptApartBy = a.customer, b.customer, e.rejectionBetween(a, b, 0)
	shareKey := slices.ContainsFunc(a.keys, func(key match.Key) bool { return slices.Contains(b.keys, key) })
	switch {
	case c.KeptApartBy != 0:
		c.Conclusion = fmt.Sprintf("Answer %d says that they are two people, and that outranks all evidence.", c.KeptApartBy)
	case travelTogether(c):
		c.Conclusion = "They have been two participants of one order, so they count as two people."
	case c.Score < e.batch.Thresholds.Review:
		c.Conclusion = strings.TrimSpace("The evidence is too weak to take them for one person. " + c.doubts())
	case !shareKey:
		c.Conclusion = "The evidence would be enough, but they were never compared: the search for duplicates does not lead from one to the other."
	default:
		c.Conclusion = "By today's figures the evidence is enough. They will be compared again when either has a new order."
	}
	return c
}

func travelTogether(c Comparison) bool {
	return slices.ContainsFunc(c.Reasons, func(r match.Reason) bool { return r.Field == "order" && r.Bits < 0 })
}

const (
	// nearMissMargin is how many bits below the threshold for merging a pair is still worth showing.
	nearMissMargin = 8
	maxNearMisses  = 5
)

// NearMisses returns the customers who most resemble one, the most
// similar first. It leaves out those who are known to be other people.
func (s Customers) NearMisses(ctx context.Context, id int64) (near []Comparison, err error) {
	near = []Comparison{}
	err = s.read(ctx, func(tx *storeTx) error {
		numbers, err := tx.profilesOf(ctx, id)
		if err != nil {
			return err
		}
		r := s.newRound()
		tx.readProfiles(numbers, "", r.evaluated)
		if err := tx.flush(ctx); err != nil {
			return err
		}
		r.keysOf = map[int64][]match.Key{numbers[0]: r.evaluated[numbers[0]].keys}
		holders, err := r.readHolders(ctx, tx)
		if err != nil {
			return err
		}
		for _, others := range holders {
			numbers = append(numbers, others...)
		}
		e, err := s.explain(ctx, tx, numbers)
		if err == nil {
			near = e.nearMisses(e.evaluated[numbers[0]])
		}
		return err
	})
	return near, err
}

func (e *explainer) nearMisses(p *profile) []Comparison {
	comparer, scores := match.NewComparer(e.batch), map[*profile]float64{}
	var others []*profile
	for _, number := range sortedKeys(e.evaluated) {
		if other := e.evaluated[number]; other != p && other.shown() && len(other.Records) > 0 {
			if scores[other] = comparer.Compare(p.Records, other.Records).Score; scores[other] >= e.batch.Thresholds.Review-nearMissMargin {
				others = append(others, other)
			}
		}
	}
	slices.SortStableFunc(others, func(a, b *profile) int { return cmp.Compare(scores[b], scores[a]) })
	near := []Comparison{}
	for _, other := range others[:min(len(others), maxNearMisses)] {
		near = append(near, e.compareCustomers(comparer, p, other))
	}
	return near
}
