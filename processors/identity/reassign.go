package identity

import (
	"context"
	"maps"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Rejections, reviews and customer ids name person rows but are about people. When a row is removed,
// or edited into somebody else, what names it passes to an heir: another row of the same person.

// estate is a profile that members have left.
type estate struct {
	// departed maps their person ids to the data that they had.
	departed  map[string]string
	remaining []member
}

// heir finds a remaining member with the data that a departed one had, or else with the name and
// birth date. Nobody on the opposite side qualifies, nor a namesake with the data of one who is.
func (e *estate) heir(id string, opposite []string) (string, bool) {
	data, departed := e.departed[id]
	if !departed {
		return "", false
	}
	theirs := e.dataOf(opposite)
	at := slices.IndexFunc(e.remaining, func(m member) bool { return m.person == data && !slices.Contains(opposite, m.personID) })
	if at < 0 {
		at = slices.IndexFunc(e.remaining, func(m member) bool { return !theirs[m.person] && !renamed(data, m.person) })
	}
	if at < 0 {
		return "", false
	}
	return e.remaining[at].personID, true
}

// dataOf collects the data that the given persons have, or had, in this profile.
func (e *estate) dataOf(ids []string) map[string]bool {
	data := map[string]bool{}
	for _, id := range ids {
		if old, departed := e.departed[id]; departed {
			data[old] = true
		}
	}
	for _, m := range e.remaining {
		if slices.Contains(ids, m.personID) {
			data[m.person] = true
		}
	}
	return data
}

// heirToRejection also accepts a member under another name, once the opposite side has been split off.
func (e *estate) heirToRejection(id string, opposite []string) (string, bool) {
	if heir, found := e.heir(id, opposite); found || len(e.dataOf(opposite)) > 0 {
		return heir, found
	}
	for _, m := range e.remaining {
		if _, departed := e.departed[m.personID]; !departed {
			return m.personID, true
		}
	}
	return "", false
}

// substitute puts heirs in place of the departed on one side of a review.
func (e *estate) substitute(side, opposite []string) []string {
	var ids []string
	for _, id := range side {
		if heir, found := e.heir(id, opposite); found {
			id = heir
		}
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// rejectionSide is one side of a rejected review.
type rejectionSide struct {
	review int64
	a      bool
}

// bequeath takes members as they were before they left. It must follow the writing of members, under their profiles' locks.
func (tx *storeTx) bequeath(ctx context.Context, departed []member) error {
	estates, estateOf := map[int64]*estate{}, map[string]*estate{}
	for _, m := range departed {
		if estates[m.profile] == nil {
			estates[m.profile] = &estate{departed: map[string]string{}}
		}
		estates[m.profile].departed[m.personID], estateOf[m.personID] = m.person, estates[m.profile]
	}
	profiles := sortedKeys(estates)

	var m member
	query := tx.Queue(`SELECT profile, person_id, person FROM identity_members WHERE profile = ANY($1)`, profiles)
	pgdb.Each(query, []any{&m.profile, &m.personID, &m.person}, func() error {
		estates[m.profile].remaining = append(estates[m.profile].remaining, m)
		return nil
	})
	var reviews []storedReview
	tx.readReviews(profiles, func(review storedReview) { reviews = append(reviews, review) })
	ids, rejections := tx.readIDs(profiles), tx.readRejections(profiles, slices.Collect(maps.Keys(estateOf)))
	if err := tx.flush(ctx); err != nil {
		return err
	}

	tx.bequeathRejections(rejections, estateOf)
	tx.bequeathReviews(reviews, estates)
	tx.bequeathAnchors(ids, estates)
	return nil
}

// readRejections returns a map that the next flush fills with the profiles' members, and the other persons, on each side.
func (tx *storeTx) readRejections(profiles []int64, others []string) map[rejectionSide][]string {
	var (
		side rejectionSide
		id   string
	)
	sides := map[rejectionSide][]string{}
	pgdb.Each(tx.Queue(`
		SELECT review, side_a, person_id FROM identity_rejections
		WHERE person_id = ANY(ARRAY(SELECT person_id FROM identity_members WHERE profile = ANY($1)) || $2::text[])`, profiles, others),
		[]any{&side.review, &side.a, &id}, func() error {
			sides[side] = append(sides[side], id)
			return nil
		})
	return sides
}

// bequeathRejections leaves the departed their own too: a cancelled order may be sold again, and a new name may be a correction.
func (tx *storeTx) bequeathRejections(sides map[rejectionSide][]string, estateOf map[string]*estate) {
	for side, ids := range sides {
		for _, id := range ids {
			if estateOf[id] == nil {
				continue
			}
			if heir, found := estateOf[id].heirToRejection(id, sides[rejectionSide{side.review, !side.a}]); found {
				tx.Queue(`INSERT INTO identity_rejections (person_id, review, side_a) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, heir, side.review, side.a)
			}
		}
	}
}

func (tx *storeTx) bequeathReviews(reviews []storedReview, estates map[int64]*estate) {
	for _, review := range reviews {
		e, link := estates[review.profile], review.link
		link.A = e.substitute(link.A, link.B)
		link.B = e.substitute(link.B, slices.Concat(link.A, review.link.A))
		if !slices.Equal(link.A, review.link.A) || !slices.Equal(link.B, review.link.B) {
			tx.Queue(`UPDATE identity_reviews SET link = $2 WHERE id = $1`, review.id, link)
		}
	}
}

func (tx *storeTx) bequeathAnchors(ids map[int64][]issuedID, estates map[int64]*estate) {
	var changed []issuedID
	for number, e := range estates {
		for _, id := range ids[number] {
			if heir, found := e.heir(id.anchor, nil); found {
				changed = append(changed, issuedID{id.customer, number, heir})
			}
		}
	}
	tx.updateIDs(changed)
}

// holdRejections provides for an heir who comes later, as when a person's only order is cancelled and
// booked anew. The rejections of the unsold persons keep their fingerprints, and those of any other
// persons of the orders lose them: what the source has deleted is not to be recognised.
func (tx *storeTx) holdRejections(orders []string, unsold []member) {
	tx.Queue(`UPDATE identity_rejections SET order_id = NULL, fingerprint = NULL WHERE order_id = ANY($1)`, orders)
	if len(unsold) > 0 {
		c := columnsOf(unsold)
		tx.Queue(`
			UPDATE identity_rejections r SET order_id = u.order_id, fingerprint = u.fingerprint
			FROM unnest($1::text[], $2::text[], $3::bigint[]) u (person_id, order_id, fingerprint)
			WHERE r.person_id = ANY($1) AND r.person_id = u.person_id`, c.personIDs, c.orderIDs, c.fingerprints)
	}
}

// resumeRejections gives members the rejections that are held for their data.
func (tx *storeTx) resumeRejections(members []member) {
	if len(members) > 0 {
		c := columnsOf(members)
		tx.Queue(`
			INSERT INTO identity_rejections (person_id, review, side_a)
			SELECT m.person_id, review, side_a FROM identity_rejections r JOIN unnest($1::text[], $2::bigint[]) m (person_id, fingerprint) USING (fingerprint)
			WHERE r.fingerprint = ANY($2) ON CONFLICT DO NOTHING`, c.personIDs, c.fingerprints)
	}
}
