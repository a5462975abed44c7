package identity

import (
	"context"
	"maps"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// change is the transaction of one answer, correction or undo.
type change struct {
	*inspection
	tx *storeTx
	// profiles are the locked ones, in the order in which the request named them.
	profiles []*profile
	// entry is what goes into the history.
	entry answerEntry
	// restoring says that the profiles go back to a state that Stage2 has evaluated before, so that it need not do so again.
	restoring bool

	// results are the profiles that a merge or a split has left, and work is what that made pending.
	results []profile
	work    workList
}

func (ch *change) addReview(review storedReview) {
	ch.reviews = append(ch.reviews, review)
	ch.tx.Queue(`INSERT INTO identity_reviews (id, profile, confirmed, link) OVERRIDING SYSTEM VALUE VALUES ($1, $2, $3, $4)`,
		review.id, review.profile, review.confirmed, review.link)
}

// join merges profiles. They get the given id, which must be one of theirs, or for 0 the id that any merge would give.
func (ch *change) join(ctx context.Context, profiles []*profile, id int64) error {
	var merge match.Merge
	for _, p := range profiles {
		merge.Customers, merge.Records = append(merge.Customers, p.ID), append(merge.Records, p.Records...)
	}
	ch.restoredIDs = map[string]int64{anchorOf(match.Profile{Records: merge.Records}): id}
	return ch.regroup(ctx, match.Plan{Merges: []match.Merge{merge}})
}

// separate splits a profile in two, and stores the entry's sides as a rejection. The first group keeps the profile.
func (ch *change) separate(ctx context.Context, p *profile, groups [][]match.Record) error {
	orderOf := map[string]string{}
	for i := range p.Records {
		orderOf[p.Records[i].PersonID] = p.Records[i].OrderID
	}
	var rows []rejection
	for i, side := range [][]string{ch.entry.link.A, ch.entry.link.B} {
		for _, id := range side {
			rows = append(rows, rejection{rowName{orderOf[id], id}, rejectionSide{ch.entry.id, i == 0}})
		}
	}
	ch.tx.insertRejections(rows)
	ch.rejections = append(ch.rejections, rulingsOf(rows)...)
	return ch.divide(ctx, p, groups)
}

// divide splits a profile into groups, of which the first keeps the profile.
func (ch *change) divide(ctx context.Context, p *profile, groups [][]match.Record) error {
	ch.confineReviews(p, groups)
	split := match.Split{Kept: match.Profile{ID: p.ID, Records: groups[0]}}
	for _, records := range groups[1:] {
		split.Detached = append(split.Detached, match.Detachment{Records: records})
	}
	if err := ch.regroup(ctx, match.Plan{Splits: []match.Split{split}}); err != nil {
		return err
	}
	ch.divideHistory(p.ID)
	return nil
}

// confineReviews leaves each review of a profile with the persons of one group. A review or confirmation of
// which the split divides the two sides is deleted, and noted in the entry so that an undo can put it back.
func (ch *change) confineReviews(p *profile, groups [][]match.Record) {
	groupOf := map[string]int64{}
	for i, records := range groups {
		for _, id := range personIDs(records) {
			groupOf[id] = int64(i + 1)
		}
	}
	var remaining []storedReview
	for _, review := range ch.reviews {
		home, link := commonProfile(review.link, groupOf), review.link
		elsewhere := func(id string) bool { return groupOf[id] != 0 && groupOf[id] != home }
		switch {
		case review.profile != p.ID || review.suspended:
		case home == 0:
			ch.tx.Queue(`DELETE FROM identity_reviews WHERE id = $1`, review.id)
			ch.entry.undo.Overruled = append(ch.entry.undo.Overruled, overruledReview{
				ID: review.id, Confirmed: review.confirmed, Score: link.Score, Reasons: link.Reasons,
				Swapped: slices.ContainsFunc(link.B, func(id string) bool { return slices.Contains(ch.entry.link.A, id) }),
			})
			continue
		case slices.ContainsFunc(slices.Concat(link.A, link.B), elsewhere):
			review.link.A, review.link.B = slices.DeleteFunc(slices.Clone(link.A), elsewhere), slices.DeleteFunc(slices.Clone(link.B), elsewhere)
			ch.tx.Queue(`UPDATE identity_reviews SET link = $2 WHERE id = $1`, review.id, review.link)
		}
		remaining = append(remaining, review)
	}
	ch.reviews = remaining
}

// divideHistory gives each new profile the entries that name only its persons, and a copy of the answers that name others too.
func (ch *change) divideHistory(from int64) {
	const names = `((link::jsonb->'a') || (link::jsonb->'b')) ?| `
	var stayed []string
	for _, p := range ch.results {
		if p.ID == from {
			stayed = personIDs(p.Records)
		}
	}
	for _, p := range ch.results {
		if p.ID == from {
			continue
		}
		ch.tx.Queue(`UPDATE identity_decisions SET profile = $2 WHERE profile = $1 AND `+names+`$3 AND NOT `+names+`$4`, from, p.ID, personIDs(p.Records), stayed)
		ch.tx.Queue(`
			INSERT INTO identity_decisions (profile, made, kind, link, answer, author, note, undo, note_key)
			SELECT $2, made, kind, link, answer, author, note, undo, `+newNoteKey+` FROM identity_decisions
			WHERE profile = $1 AND answer IS NOT NULL AND `+names+`$3`, from, p.ID, personIDs(p.Records))
	}
}

// regroup writes a plan for the locked profiles as a round of Stage2 would.
func (ch *change) regroup(ctx context.Context, plan match.Plan) error {
	ch.keysOf, ch.byHand = map[int64][]match.Key{}, true
	concerned := map[int64]bool{}
	for _, merge := range plan.Merges {
		for _, number := range merge.Customers {
			concerned[number] = true
		}
	}
	for _, split := range plan.Splits {
		concerned[split.Kept.ID] = true
	}
	maps.DeleteFunc(ch.evaluated, func(number int64, _ *profile) bool { return !concerned[number] })
	maps.DeleteFunc(ch.ids, func(number int64, _ []issuedID) bool { return !concerned[number] })
	var keys []string
	for number, p := range ch.evaluated {
		ch.keysOf[number], keys = p.Keys(), append(keys, profileKey(number))
	}
	ch.tx.peek(Stage2, keys, &ch.pending)
	if err := ch.readCandidates(ctx, ch.tx); err != nil {
		return err
	}
	if err := ch.lockCandidates(ctx, ch.tx, roundPlan{Plan: plan}); err != nil {
		return err
	}

	o := ch.outcomeOf(roundPlan{Plan: plan})
	o.decisions = nil // the entry takes their place
	switch {
	case ch.restoring && len(ch.pending) == 0:
		o.work = slices.DeleteFunc(o.work, func(item workItem) bool { return item.stage == Stage2 })
	case ch.entry.kind == Undone:
		for _, p := range o.results {
			o.work.add(Stage2, profileKey(p.ID), origin{})
		}
	}
	if ch.entry.kind == Undone {
		o.resendAll()
	}
	if err := ch.finish(ctx, ch.tx, o); err != nil {
		return err
	}
	ch.results, ch.work = o.saved, o.work
	return nil
}

// resendAll sends analytics every id and order of the results, since a retired id may be a present one again.
func (o *outcome) resendAll() {
	var ids []issuedID
	for number := range o.evaluated {
		ids = append(ids, o.ids[number]...)
	}
	o.work.resend(ids, ordersOf(o.results...), origin{})
}
