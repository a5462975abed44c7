package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Reviews, rejections, history and the anchors of customer ids name rows, but are about people. So when a member gets
// another row id, becomes absent or is back, they are rewritten. And where the person is still on another
// order, that member is named too, as a replacement: the absent one may be forgotten one day.

// rowName identifies a member. For an absent one, personID is absence.name and orderID is empty.
type rowName struct{ orderID, personID string }

func (m *member) name() rowName { return rowName{m.orderID, m.personID} }

// move says that a member of a profile goes by another name.
type move struct {
	profile  int64
	from, to rowName
	// lostData is the encoded person, if no row of this name has it any more: the member is absent, or was corrected.
	lostData string
	// doubtful says that an edit in force gave the row the names or birth date of lostData. Another member with those may be a stranger.
	doubtful bool
	// copied says that the old name stays valid too: the person is on a new order, and still absent from the old one.
	copied bool
}

// reassignment rewrites what names some members. It needs the locks of their profiles, and of those they were split from.
type reassignment struct {
	// moves are kept by family (see reunion.go) and old person id. familyOf gives each profile's family.
	moves    map[int64]map[string]move
	familyOf map[int64]int64
	byName   map[rowName]move
	// vacancies has an entry for the new person id of each move with lostData.
	vacancies map[string]*vacancies
	// edited holds the remaining members with an edit in force. One of them may have a moved member's data only by mistake.
	edited map[rowName]bool
}

func newReassignment() *reassignment {
	return &reassignment{moves: map[int64]map[string]move{}, familyOf: map[int64]int64{}, byName: map[rowName]move{}, vacancies: map[string]*vacancies{}}
}

func (r *reassignment) add(m move, partedFrom int64) {
	family := cmp.Or(partedFrom, m.profile)
	r.familyOf[m.profile], r.familyOf[family] = family, family
	if r.moves[family] == nil {
		r.moves[family] = map[string]move{}
	}
	r.moves[family][m.from.personID], r.byName[m.from] = m, m
}

// lostData lists by profile the encoded persons that the moved members no longer have.
func (r *reassignment) lostData() map[int64][]string {
	lost := map[int64][]string{}
	for _, m := range r.byName {
		if m.lostData != "" {
			lost[m.profile] = append(lost[m.profile], m.lostData)
		}
	}
	return lost
}

// apply rewrites everything that names a moved member. remaining holds the members of each profile that has a move with lostData.
func (r *reassignment) apply(ctx context.Context, tx *storeTx, remaining map[int64][]member) error {
	if len(r.moves) == 0 {
		return nil
	}
	var offshoot, family int64
	pgdb.Each(tx.Queue(`SELECT profile, parted_from FROM identity_profiles WHERE parted_from = ANY($1)`, sortedKeys(r.moves)), []any{&offshoot, &family}, func() error {
		r.familyOf[offshoot] = family
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var reviews []storedReview
	profiles := sortedKeys(r.familyOf)
	tx.readReviews(profiles, func(review storedReview) { reviews = append(reviews, review) })
	ids, rejections, history := tx.readIDs(profiles), tx.readRejections(r.findVacancies(remaining)), r.readHistory(tx, profiles)
	r.readEdited(tx, remaining)
	if err := tx.flush(ctx); err != nil {
		return err
	}
	r.rewriteReviews(tx, reviews)
	r.rewriteRejections(tx, *rejections)
	r.rewriteAnchors(tx, ids, reviews)
	r.rewriteImports(tx)
	if len(history.ids) > 0 {
		tx.Queue(`
			UPDATE identity_decisions t SET link = n.link FROM unnest($2::bigint[], $3::text[]) n (id, link)
			WHERE t.profile = ANY($1) AND t.id = n.id`, history.profiles, history.ids, history.links)
	}
	return nil
}

func (r *reassignment) readEdited(tx *storeTx, remaining map[int64][]member) {
	var (
		orders []string
		name   rowName
	)
	for _, members := range remaining {
		orders = append(orders, columnsOf(members).orderIDs...)
	}
	if len(orders) == 0 {
		return
	}
	r.edited = map[rowName]bool{}
	query := tx.Queue(`SELECT order_id, person_id FROM identity_edits WHERE order_id = ANY($1) AND replaced <> 0 AND NOT undone`, orders)
	pgdb.Each(query, []any{&name.orderID, &name.personID}, func() error {
		r.edited[name] = true
		return nil
	})
}

// findVacancies returns the person ids whose rejections matter.
func (r *reassignment) findVacancies(remaining map[int64][]member) (personIDs []string) {
	byProfile := map[int64]*vacancies{}
	for number, members := range remaining {
		byProfile[number] = &vacancies{lostData: map[string]string{}, remaining: members}
		for i := range members {
			personIDs = append(personIDs, members[i].personID)
		}
	}
	for _, m := range r.byName {
		personIDs = append(personIDs, m.from.personID)
		if v := byProfile[m.profile]; m.lostData != "" {
			v.lostData[m.to.personID], r.vacancies[m.to.personID] = m.lostData, v
		}
	}
	return personIDs
}

// rename returns one side of a profile's link with its members' new person ids.
func (r *reassignment) rename(profile int64, side []string) []string {
	moves, renamed := r.moves[r.familyOf[profile]], make([]string, 0, len(side))
	for _, id := range side {
		m, moved := moves[id]
		if !moved || m.copied {
			renamed = appendNew(renamed, id)
		}
		if moved {
			renamed = appendNew(renamed, m.to.personID)
		}
	}
	return renamed
}

func appendNew(ids []string, id string) []string {
	if slices.Contains(ids, id) {
		return ids
	}
	return append(ids, id)
}

func sameSides(a, b match.Link) bool { return slices.Equal(a.A, b.A) && slices.Equal(a.B, b.B) }

// rewrittenHistory holds changed rows of identity_decisions, column by column.
type rewrittenHistory struct {
	profiles, ids []int64
	links         []string
}

// readHistory returns what the next flush fills with the decisions that name a moved member.
func (r *reassignment) readHistory(tx *storeTx, profiles []int64) *rewrittenHistory {
	var (
		history     rewrittenHistory
		profile, id int64
		stored      []byte
	)
	pgdb.Each(tx.Queue(`SELECT profile, id, link FROM identity_decisions WHERE profile = ANY($1)`, profiles), []any{&profile, &id, &stored}, func() error {
		var before match.Link
		if err := json.Unmarshal(stored, &before); err != nil {
			return err
		}
		link := before
		if link.A, link.B = r.rename(profile, link.A), r.rename(profile, link.B); !sameSides(link, before) {
			history.profiles, history.ids, history.links = append(history.profiles, profile), append(history.ids, id), append(history.links, encodeLink(link))
		}
		return nil
	})
	return &history
}

func (r *reassignment) rewriteReviews(tx *storeTx, reviews []storedReview) {
	for _, review := range reviews {
		link := review.link
		a, b := r.rename(review.profile, link.A), r.rename(review.profile, link.B)
		link.A = r.fill(a, b)
		link.B = r.fill(b, slices.Concat(a, link.A))
		if !sameSides(link, review.link) {
			tx.Queue(`UPDATE identity_reviews SET link = $2 WHERE id = $1`, review.id, link)
		}
	}
}

// fill puts replacements on one side of a review: in place of a corrected member, and beside absent ones if nobody else is left.
func (r *reassignment) fill(side, opposite []string) []string {
	var filled []string
	for _, id := range side {
		v := r.vacancies[id]
		replacement := v.replacement(id, opposite)
		switch {
		case replacement == nil:
			filled = appendNew(filled, id)
		case !isAbsent(id):
			filled = appendNew(filled, replacement.personID)
		default:
			filled = append(filled, id)
			if !slices.ContainsFunc(v.remaining, func(m member) bool { return slices.Contains(side, m.personID) }) {
				filled = appendNew(filled, replacement.personID)
			}
		}
	}
	return filled
}

func (r *reassignment) rewriteRejections(tx *storeTx, rows []rejection) {
	var obsolete, fresh []rejection
	sides := map[rejectionSide][]string{}
	inAnyOrder := map[string]move{}
	for name, m := range r.byName {
		inAnyOrder[name.personID] = m
	}
	for _, row := range rows {
		m, moved := r.byName[row.rowName]
		if row.orderID == "" {
			m, moved = inAnyOrder[row.personID]
		}
		if moved && !m.copied {
			obsolete = append(obsolete, row)
		}
		if moved {
			row.rowName = m.to
			fresh = append(fresh, row)
		}
		sides[row.rejectionSide] = append(sides[row.rejectionSide], row.personID)
	}
	for side, ids := range sides {
		for _, id := range ids {
			if m := r.vacancies[id].replacementInRejection(id, sides[rejectionSide{side.review, !side.a}]); m != nil {
				fresh = append(fresh, rejection{m.name(), side})
			}
		}
	}
	tx.deleteRejections(obsolete)
	tx.insertRejections(fresh)
}

// rewriteAnchors takes no replacement from the other side of a review, since a rejection would then send the id to a stranger.
func (r *reassignment) rewriteAnchors(tx *storeTx, ids map[int64][]issuedID, reviews []storedReview) {
	var changed []issuedID
	opposite := r.oppositeOfVacant(reviews)
	for number, issued := range ids {
		for _, id := range issued {
			m, moved := r.moves[r.familyOf[number]][id.anchor]
			if !moved {
				continue
			}
			id.anchor = m.to.personID
			if replacement := r.vacancies[id.anchor].replacement(id.anchor, opposite[id.anchor]); replacement != nil && !m.doubtful && !r.edited[replacement.name()] {
				id.anchor = replacement.personID
			}
			changed = append(changed, id)
		}
	}
	tx.updateIDs(changed)
}

// oppositeOfVacant lists, for each member that has left or was corrected, the persons on the other side of its reviews.
func (r *reassignment) oppositeOfVacant(reviews []storedReview) map[string][]string {
	opposite := map[string][]string{}
	for _, review := range reviews {
		sides := [2][]string{r.rename(review.profile, review.link.A), r.rename(review.profile, review.link.B)}
		for i, side := range sides {
			for _, id := range side {
				if r.vacancies[id] != nil {
					opposite[id] = append(opposite[id], sides[1-i]...)
				}
			}
		}
	}
	return opposite
}

// vacancies is a profile whose members have left or were corrected. A nil one has no replacements.
type vacancies struct {
	// lostData maps those members' person ids to the data that they had.
	lostData  map[string]string
	remaining []member
}

// replacement finds a remaining member with the data that a vacant one had, or else with the name and
// birth date. Nobody on the opposite side qualifies, nor a namesake with the data of one who is.
func (v *vacancies) replacement(id string, opposite []string) *member {
	if v == nil {
		return nil
	}
	data, theirs := v.lostData[id], v.dataOf(opposite)
	at := slices.IndexFunc(v.remaining, func(m member) bool { return m.person == data && !slices.Contains(opposite, m.personID) })
	if at < 0 {
		at = slices.IndexFunc(v.remaining, func(m member) bool { return !theirs[m.person] && !renamed(data, m.person) })
	}
	if at < 0 {
		return nil
	}
	return &v.remaining[at]
}

// dataOf collects the data that the given persons have, or had, in this profile.
func (v *vacancies) dataOf(ids []string) map[string]bool {
	data := map[string]bool{}
	for _, id := range ids {
		if old, vacant := v.lostData[id]; vacant {
			data[old] = true
		}
	}
	for _, m := range v.remaining {
		if slices.Contains(ids, m.personID) {
			data[m.person] = true
		}
	}
	return data
}

// replacementInRejection also accepts a member under another name, once the opposite side has been split off.
func (v *vacancies) replacementInRejection(id string, opposite []string) *member {
	if found := v.replacement(id, opposite); v == nil || found != nil || len(v.dataOf(opposite)) > 0 {
		return found
	}
	for i := range v.remaining {
		if _, vacant := v.lostData[v.remaining[i].personID]; !vacant {
			return &v.remaining[i]
		}
	}
	return nil
}
