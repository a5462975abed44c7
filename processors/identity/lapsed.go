package identity

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// A confirmation is about the names and birth dates that the reviewer saw. It lapses when they are edited, and holds again when
// they are back. A rollback revives it. Where none is possible, Stage2 revives it before matching the rows.
//
// A merge may also be made and confirmed while a row has wrong names. The row leaves that confirmation when the right ones are back.

// endConfirmations lets the confirmations of members lapse whose name or birth date has changed, since the reviewer saw other data.
func (tx *storeTx) endConfirmations(renamed []member) {
	c := columnsOf(renamed)
	tx.Queue(`
		UPDATE identity_reviews SET (suspended, lapsed_at) = (true, now())
		WHERE profile = ANY($1) AND confirmed AND lapsed_at IS NULL AND ((link->'a') || (link->'b')) ?| $2`, c.profiles, c.personIDs)
}

// misnamedRow is a row that has had wrong names or a wrong birth date in a profile, from a moment until now.
type misnamedRow struct {
	profile  int64
	personID string
	since    time.Time
}

// firstRenaming returns the first of a row's edits that changed its names or birth date, or nil.
func firstRenaming(edits []editEntry) *editEntry {
	if at := slices.IndexFunc(edits, func(e editEntry) bool { return e.oldName != 0 }); at >= 0 {
		return &edits[at]
	}
	return nil
}

// noteNamesBack is for a row that has the names and birth date which it had before some edits. It reports whether it had others until this change.
func (b *stage1Batch) noteNamesBack(c *memberChange, edits []editEntry) bool {
	first := firstRenaming(edits)
	if first == nil || !renamed(c.before.person, c.after.person) {
		return false
	}
	b.edits.misnamed = append(b.edits.misnamed, misnamedRow{c.before.profile, c.after.personID, first.at})
	return true
}

// askForRevival has Stage2 match a profile anew, with the confirmations that hold again.
func (b *stage1Batch) askForRevival(profile int64, change *orderChange) {
	b.work = append(b.work, workItem{origin: change.from, stage: Stage2, key: profileKey(profile), reason: namesRestored})
}

// dropFromConfirmations takes the rows out of the confirmations of merges that were made meanwhile, and deletes those that this leaves without a side.
func (tx *storeTx) dropFromConfirmations(rows []misnamedRow) {
	if len(rows) == 0 {
		return
	}
	profiles, persons, times := make([]int64, len(rows)), make([]string, len(rows)), make([]time.Time, len(rows))
	for i, row := range rows {
		profiles[i], persons[i], times[i] = row.profile, row.personID, row.since
	}
	tx.Queue(`
		UPDATE identity_reviews t SET link = link || jsonb_build_object('a', (link->'a') - persons, 'b', (link->'b') - persons) FROM (
			SELECT r.id, array_agg(person) AS persons FROM unnest($1::bigint[], $2::text[], $3::timestamptz[]) n (profile, person, since),
			LATERAL (SELECT id FROM identity_reviews r WHERE r.profile = n.profile AND confirmed AND made > since OFFSET 0) r GROUP BY r.id) given
		WHERE t.profile = ANY($1) AND t.id = given.id`, profiles, persons, times)
	tx.Queue(`DELETE FROM identity_reviews WHERE profile = ANY($1) AND confirmed AND '[]' IN (link->'a', link->'b')`, profiles)
}

// reviveConfirmations is for a tangle that is matched anew. If another transaction has one of its profiles, the rest wait for it.
func (r *round) reviveConfirmations(tx *storeTx, tangle []int64, h *editHistory) {
	if !slices.ContainsFunc(tangle, func(number int64) bool { return len(h.lapsed[number]) > 0 }) {
		return
	}
	if slices.ContainsFunc(tangle, func(number int64) bool { return r.evaluated[number] == nil }) {
		r.postponeAll(tangle)
		return
	}
	var ids []int64
	for _, review := range r.confirmationsToRevive(tangle, h) {
		ids = append(ids, review.id)
	}
	for _, number := range tangle {
		r.revived[number] = len(ids) > 0
	}
	tx.Queue(`UPDATE identity_reviews SET lapsed_at = NULL WHERE id = ANY($1)`, ids)
}

// reasonAfterSplit is why the parts of a profile are matched again. One of them may be a side of a revived confirmation,
// and its other side is found only by reading the tangle.
func (r *round) reasonAfterSplit(profile int64) reason {
	if r.revived[profile] {
		return namesRestored
	}
	return newData
}

// confirmationsToRevive returns a tangle's lapsed confirmations whose members all have the names and birth dates that the reviewer saw.
func (r *round) confirmationsToRevive(tangle []int64, h *editHistory) (lapsed []storedReview) {
	entries, present := map[string][]editEntry{}, map[string]*match.Record{}
	for _, number := range tangle {
		lapsed = append(lapsed, h.lapsed[number]...)
		for _, e := range h.entries[number] {
			entries[e.personID] = append(entries[e.personID], e)
		}
		records := r.evaluated[number].Records
		for i := range records {
			present[records[i].PersonID] = &records[i]
		}
	}
	return slices.DeleteFunc(lapsed, func(review storedReview) bool {
		return slices.ContainsFunc(slices.Concat(review.link.A, review.link.B), func(id string) bool {
			return r.key.isRenamedSince(review.lapsedAt.Time, entries[id], present[id])
		})
	})
}

// isRenamedSince reports whether a member has other names or another birth date than before a moment. now is nil for an absent one.
func (k hashKey) isRenamedSince(moment time.Time, entries []editEntry, now *match.Record) bool {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e editEntry) bool { return e.at.Before(moment) || now == nil && e.undone })
	first := firstRenaming(entries)
	if first == nil || now == nil {
		return first != nil
	}
	m := memberOf(now)
	return first.oldName != k.fullName(&m)
}
