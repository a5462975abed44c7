package identity

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// undoState is what an answer has replaced. It is stored as JSON, and holds no personal values.
type undoState struct {
	// Before and After are the customers' ids.
	Before []int64 `json:"before,omitempty"`
	After  []int64 `json:"after,omitempty"`
	// Confirmations is set for a merge by hand. Each of these rows of identity_reviews ties one more customer to the first.
	Confirmations []int64 `json:"confirmations,omitempty"`
	// Overruled is set for a rejection or a split.
	Overruled []overruledReview `json:"overruled,omitempty"`
}

// overruledReview is a review or a confirmation whose two sides an answer has divided.
type overruledReview struct {
	ID        int64          `json:"id"`
	Confirmed bool           `json:"confirmed,omitempty"`
	Score     float64        `json:"score"`
	Reasons   []match.Reason `json:"reasons"`
	// Swapped says that its side A is the answer's side B.
	Swapped bool `json:"swapped,omitempty"`
}

// profilesOfAnswer is an SQL array of the profiles with one of the confirmations, or with a present member in the rejection.
// An imported row has no order id: identity_persons has that, or with person_columns the start of the person's id.
func profilesOfAnswer(confirmations, rejection string) string {
	return `ARRAY(
		SELECT profile FROM identity_reviews WHERE id = ANY(` + confirmations + `) AND confirmed
		UNION SELECT unnest(ARRAY(
			SELECT profile FROM identity_members WHERE person_id = r.person_id AND order_id = coalesce(
				nullif(r.order_id, ''), (SELECT order_id FROM identity_persons WHERE id = r.person_id), regexp_replace(r.person_id, ':[^:]*$', ''))))
		FROM identity_rejections r WHERE review = ` + rejection + ` ORDER BY 1)`
}

// Undo takes back an answer or a correction. The customers get back the ids that they had, and a review returns to the queue.
// Orders that have come since stay with the people they belong to, and ids that were issued since still lead to them.
//
// seen, if not zero, is the time of the answer that the user was shown. If the review has been answered anew since, Undo refuses.
func (c Corrector) Undo(ctx context.Context, id int64, seen time.Time) (Answer, error) {
	var state undoState
	locate := func(tx *storeTx) (numbers []int64, err error) {
		var inForce, answeredAnew bool
		state = undoState{}
		pgdb.Scan(tx.Queue(`
			SELECT `+answerInForce("$1")+`,
				coalesce((SELECT undo FROM identity_decisions WHERE answer = $1 AND kind <> $2 ORDER BY made DESC LIMIT 1), '{}'),
				EXISTS (SELECT FROM identity_decisions WHERE answer = $1 AND kind = $2 AND made > $3)`, id, string(Undone), seen), &inForce, &state, &answeredAnew)
		if err := tx.flush(ctx); err != nil {
			return nil, err
		}
		if !inForce {
			return nil, tx.whyNotInForce(ctx, id)
		}
		if answeredAnew && !seen.IsZero() {
			return nil, refuse("answer %d has been undone and given anew since you saw it; look at it again", id)
		}
		pgdb.Scan(tx.Queue(`SELECT `+profilesOfAnswer("$1", "$2"), append([]int64{id}, state.Confirmations...), id), &numbers)
		if err := tx.flush(ctx); err != nil || len(numbers) > 0 {
			return numbers, err
		}
		return nil, refuse("answer %d is about people who have no sold order now; it can be undone when they have one", id)
	}
	return c.apply(ctx, locate, func(ch *change) error {
		ch.entry = answerEntry{id: id, kind: Undone}
		at := slices.IndexFunc(ch.reviews, func(r storedReview) bool { return r.id == id && r.confirmed })
		switch {
		case at < 0:
			return ch.undoSeparation(ctx, state)
		case len(state.Confirmations) > 0:
			return ch.undoMerge(ctx, ch.evaluated[ch.reviews[at].profile], state)
		}
		ch.entry.link = ch.reviews[at].link
		ch.tx.Queue(`UPDATE identity_reviews SET confirmed = false WHERE id = $1`, id)
		return nil
	})
}

func (tx *storeTx) whyNotInForce(ctx context.Context, id int64) error {
	answers, err := tx.readAnswers(ctx, []int64{id})
	switch {
	case err != nil:
		return err
	case len(answers) == 0:
		return fmt.Errorf("answer %d: %w; `tailrace review list --answered` lists the answers and corrections", id, ErrNotFound)
	case answers[0].Undone != nil:
		return refuse("answer %d has already been undone, by %s", id, answers[0].Undone.By)
	}
	return refuse("answer %d no longer applies: a later correction has overruled it, or the records that it was about have changed", id)
}

// undoMerge divides a profile into the customers that were merged by hand.
func (ch *change) undoMerge(ctx context.Context, p *profile, state undoState) error {
	sides, former := [][]string{nil}, []int64{state.Before[0]}
	for _, review := range ch.reviews {
		if at := slices.Index(state.Confirmations, review.id); at >= 0 && review.profile == p.ID {
			sides[0] = append(sides[0], review.link.A...)
			sides, former = append(sides, review.link.B), append(former, state.Before[at+1])
			ch.rejections = append(ch.rejections, match.Ruling{A: review.link.A, B: review.link.B}) // by which absent members find their group
		}
	}
	groups := ch.comparerWithin(p, ch.confirmationsByProfile(state.Confirmations...)[p.ID]...).Divide(p.Records, sides)
	if at := slices.IndexFunc(groups, func(group []match.Record) bool { return len(group) == 0 }); at >= 0 {
		return refuse("the former customer %d has no sold order now, so there is nothing to part; undo the merge when they have one again", former[at])
	}
	ch.entry.link = match.Link{A: personIDs(groups[0]), B: personIDs(slices.Concat(groups[1:]...))}
	ch.restoring = slices.Equal(state.After, []int64{p.customer})
	ch.restoreIDs(p, groups, former)
	ch.tx.Queue(`DELETE FROM identity_reviews WHERE id = ANY($1)`, state.Confirmations)
	ch.reviews = slices.DeleteFunc(ch.reviews, func(r storedReview) bool { return slices.Contains(state.Confirmations, r.id) })
	return ch.divide(ctx, p, groups)
}

// restoreIDs has each group of a divided profile get its former id, unless a split has since taken that id to another profile.
func (ch *change) restoreIDs(p *profile, groups [][]match.Record, former []int64) {
	issued := ch.ids[p.ID]
	if slices.Contains(former[1:], p.customer) {
		p.customer = 0 // the first group needs another id, and gets a new one unless its own is there
	}
	ch.restoredIDs = map[string]int64{}
	for i, records := range groups {
		at := slices.IndexFunc(issued, func(id issuedID) bool { return id.customer == former[i] })
		if at < 0 {
			continue
		}
		anchor := anchorOf(match.Profile{Records: records})
		if !personSet(records)[issued[at].anchor] {
			issued[at].anchor = anchor
			ch.tx.updateIDs(issued[at : at+1])
		}
		if ch.restoredIDs[anchor] = former[i]; i == 0 {
			p.customer = former[i]
		}
	}
}

// undoSeparation lifts a rejection or a split, and joins its sides again. They stay
// apart if one of them has no sold order now, or if another answer separates them too.
func (ch *change) undoSeparation(ctx context.Context, state undoState) error {
	id := ch.entry.id
	ch.tx.Queue(`DELETE FROM identity_rejections WHERE review = $1`, id)
	a, sideA := ch.mainProfileOn(rejectionSide{id, true})
	b, sideB := ch.mainProfileOn(rejectionSide{id, false})
	if a == nil || b == nil || a == b || ch.rejectionBetween(a, b, id) != 0 {
		return nil
	}
	ch.entry.link = match.Link{A: sideA, B: sideB}
	for _, review := range state.Overruled {
		link := match.Link{A: sideA, B: sideB, Score: review.Score, Review: !review.Confirmed, Reasons: review.Reasons}
		if review.Swapped {
			link.A, link.B = link.B, link.A
		}
		ch.addReview(storedReview{id: review.ID, profile: a.ID, confirmed: review.Confirmed, link: link})
	}
	ch.restoring = slices.Contains(state.After, a.customer) && slices.Contains(state.After, b.customer)
	// The side that kept the id has it still, or else has been given a newer one in its place.
	keptID := func(p *profile) bool {
		return slices.ContainsFunc(ch.ids[p.ID], func(id issuedID) bool { return slices.Contains(state.Before, id.customer) })
	}
	restored := olderID(a.customer, b.customer)
	if keptID(a) {
		restored = a.customer
	} else if keptID(b) {
		restored = b.customer
	}
	return ch.join(ctx, []*profile{a, b}, restored)
}

// mainProfileOn returns the profile with the most present members on one side of a rejection, and
// the members that it has there. Namesakes who have only inherited the rejection are in other profiles.
func (ch *change) mainProfileOn(side rejectionSide) (main *profile, persons []string) {
	named := map[string]bool{}
	for _, row := range ch.rejected {
		named[row.personID] = named[row.personID] || row.rejectionSide == side
	}
	for _, p := range ch.profiles {
		on := slices.DeleteFunc(personIDs(p.Records), func(id string) bool { return !named[id] })
		if len(on) > 0 && p.shown() && (main == nil || cmp.Or(len(on)-len(persons), cmp.Compare(main.customer, p.customer)) > 0) {
			main, persons = p, on
		}
	}
	return main, persons
}
