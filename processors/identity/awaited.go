package identity

import (
	"context"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// An imported verdict of "same" is about two persons whom matching may never compare, and who may not have arrived yet.
// It waits in identity_awaited. A round that evaluates one of them takes the other's profile as a candidate, and gives the
// verdict to the matcher. Once both are in one profile, the verdict becomes a confirmed review like any other.

// awaitedPair is a verdict of "same" whose two persons are both members.
type awaitedPair struct {
	review int64
	a, b   string
}

// selectAwaited finds the profile of each person of the verdicts that name one of some persons. Members are
// indexed by order. A person whose order is not known has it in identity_persons, or at the start of its id.
const selectAwaited = `
	SELECT review, order_id, person_id, coalesce((
		SELECT min(profile) FROM identity_members m WHERE m.person_id = w.person_id AND m.order_id = coalesce(
			nullif(w.order_id, ''), (SELECT order_id FROM identity_persons WHERE id = w.person_id), regexp_replace(w.person_id, ':[^:]*$', ''))), 0)
	FROM identity_awaited w WHERE review = ANY(ARRAY(SELECT review FROM identity_awaited WHERE person_id = ANY($1)))`

// readAwaited finds the awaited pairs of the evaluated profiles, and reads their other profiles as candidates.
func (r *round) readAwaited(ctx context.Context, tx *storeTx) error {
	if !r.anyAwaited {
		return nil
	}
	var (
		persons []string
		review  int64
		m       member
	)
	unstored := map[string]*member{}
	for _, p := range r.evaluated {
		for i := range p.Records {
			persons = append(persons, p.Records[i].PersonID)
		}
		for i := range p.unstored {
			unstored[p.unstored[i].personID] = &p.unstored[i]
		}
	}
	present := map[int64][]member{}
	pgdb.Each(tx.Queue(selectAwaited, persons), []any{&review, &m.orderID, &m.personID, &m.profile}, func() error {
		if newcomer := unstored[m.personID]; newcomer != nil && (m.orderID == "" || m.orderID == newcomer.orderID) {
			m.profile = newcomer.profile
		}
		if m.profile != 0 {
			present[review] = append(present[review], m)
		}
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return err
	}

	concerned := map[int64]bool{}
	for _, review := range sortedKeys(present) {
		if pair := present[review]; len(pair) == 2 {
			r.awaited = append(r.awaited, awaitedPair{review, pair[0].personID, pair[1].personID})
			concerned[pair[0].profile], concerned[pair[1].profile] = true, true
		}
	}
	var unread []int64
	for _, number := range sortedKeys(concerned) {
		if need := r.needs[number]; r.evaluated[number] != nil {
			need.newData = true // the verdict is new to the matcher, even if the members are not
			r.needs[number] = need
		} else if r.candidates[number] == nil && !r.comesLater(number) {
			unread = append(unread, number)
		}
	}
	if len(concerned) == 0 {
		return nil
	}
	tx.readWhole(sortedKeys(concerned), r.evaluated) // a person of the pair may be archived
	tx.readWhole(sortedKeys(concerned), r.candidates)
	tx.readVersions(unread, "", r.candidates)
	tx.readMembers(unread, r.candidates)
	return tx.flush(ctx)
}

func (r *round) awaitedRulings() (rulings []match.Ruling) {
	for _, pair := range r.awaited {
		rulings = append(rulings, match.Ruling{Same: true, A: []string{pair.a}, B: []string{pair.b}})
	}
	return rulings
}

// confirmAwaited turns each pair that is now in one profile into a confirmed review. That also answers an
// open review which has the two on its opposite sides. Call it after profiles and reviews are written.
func (o *outcome) confirmAwaited(tx *storeTx) {
	if len(o.awaited) == 0 {
		return
	}
	var decisions []decision
	profileOf := map[string]int64{}
	for _, p := range o.results {
		for i := range p.Records {
			profileOf[p.Records[i].PersonID] = p.ID
		}
	}
	for _, pair := range o.awaited {
		number := profileOf[pair.a]
		if number == 0 || number != profileOf[pair.b] {
			continue
		}
		link := match.Link{A: []string{pair.a}, B: []string{pair.b}, Reasons: []match.Reason{importedReason}}
		tx.Queue(`DELETE FROM identity_awaited WHERE review = $1`, pair.review)
		tx.Queue(`
			UPDATE identity_reviews SET confirmed = true
			WHERE profile = $1 AND (link->'a' ? $2 AND link->'b' ? $3 OR link->'a' ? $3 AND link->'b' ? $2)`, number, pair.a, pair.b)
		tx.Queue(`INSERT INTO identity_reviews (id, profile, confirmed, link) OVERRIDING SYSTEM VALUE VALUES ($1, $2, true, $3) ON CONFLICT DO NOTHING`, pair.review, number, link)
		tx.markArchivesStale([]int64{number}) // the archive was chosen without this review
		decisions = append(decisions, decision{number, Confirmed, link})
	}
	tx.recordDecisions(decisions)
}
