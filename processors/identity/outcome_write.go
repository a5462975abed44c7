package identity

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// write queues all of an outcome but its pending work and its counts of terms.
func (o *outcome) write(tx *storeTx) {
	o.forgetImports(tx)
	o.writeAbsent(tx)
	o.logRegrouped(tx)
	o.writeNewcomers(tx)
	o.writeRollbacks(tx)
	o.writeMoves(tx)
	o.writeArchives(tx)
	o.writeProfiles(tx)
	o.writeKeys(tx)
	o.searchEntries.write(tx)
	tx.recordDecisions(o.decisions)
	if len(o.staleReviews) > 0 {
		tx.Queue(`DELETE FROM identity_reviews WHERE id = ANY($1)`, o.staleReviews)
	}
	tx.reassign("identity_reviews", "id", o.movedReviews)
	for _, review := range o.changedReviews {
		tx.Queue(`UPDATE identity_reviews SET (profile, suspended, link, lapsed_at) = ($2, $3, $4, $5) WHERE id = $1`,
			review.id, review.profile, review.suspended, review.link, review.lapsedAt)
	}
	for number, p := range o.partings {
		tx.setParting(number, p)
	}
	o.confirmAwaited(tx)
}

func (o *outcome) writeAbsent(tx *storeTx) {
	tx.deleteAbsent(o.obsoleteAbsent)
	tx.insertAbsent(o.movedAbsent)
	tx.reassign("identity_absent", "profile", o.absorbed)
	if len(o.forgotten) > 0 {
		tx.Queue(`DELETE FROM identity_rejections WHERE person_id = ANY($1)`, slices.Collect(maps.Keys(o.forgotten)))
	}
	if len(o.evaluatedOnly) > 0 { // only a member who is absent now will ever be compared with that time
		tx.Queue(`UPDATE identity_profiles SET evaluated_at = $2 WHERE profile = ANY($1) AND EXISTS (SELECT FROM identity_absent WHERE profile > 0)`, o.evaluatedOnly, o.readAt)
	}
}

// reassign gives the rows whose column has a left value the profile on its right.
func (tx *storeTx) reassign(table, column string, moves pairs) {
	if len(moves.left) > 0 {
		tx.Queue(`
			UPDATE `+table+` t SET profile = m.profile FROM unnest($1::bigint[], $2::bigint[]) m (value, profile)
			WHERE t.`+column+` = ANY($1) AND t.`+column+` = m.value`, moves.left, moves.right)
	}
}

func (o *outcome) writeMoves(tx *storeTx) {
	tx.reassign("identity_members", "profile", o.absorbed)
	tx.reassign("identity_ids", "profile", o.absorbedPublished)
	tx.reassign("identity_decisions", "profile", o.absorbedPublished)
	if len(o.moved) > 0 {
		c := columnsOf(o.moved)
		tx.Queue(`
			UPDATE identity_members t SET profile = m.profile FROM unnest($1::text[], $2::text[], $3::bigint[]) m (order_id, person_id, profile)
			WHERE t.order_id = ANY($1) AND (t.order_id, t.person_id) = (m.order_id, m.person_id)`, c.orderIDs, c.personIDs, c.profiles)
	}
	if gone := slices.Concat(o.absorbed.left, o.emptied); len(gone) > 0 {
		tx.Queue(`DELETE FROM identity_profiles WHERE profile = ANY($1)`, gone)
	}
	if len(o.emptied) > 0 {
		for _, table := range []string{"identity_ids", "identity_decisions", "identity_reviews"} {
			tx.Queue(`DELETE FROM `+table+` WHERE profile = ANY($1)`, o.emptied)
		}
	}
}

func (o *outcome) writeProfiles(tx *storeTx) {
	var (
		profiles, customers []int64
		summaries           []string
		searchHashes        []int64
		keys, terms         [][]byte
		archiveStates       []int16
		evaluatedAt         []time.Time
	)
	var unstored []*profile
	for i := range o.saved {
		p := &o.saved[i]
		if p.unstored != nil {
			unstored = append(unstored, p)
			continue
		}
		evaluatedAt = append(evaluatedAt, p.evaluatedAt)
		profiles, customers = append(profiles, p.ID), append(customers, p.customer)
		summaries, searchHashes = append(summaries, p.summary), append(searchHashes, p.searchHash)
		keys, terms = append(keys, pack(p.keys)), append(terms, pack(p.terms))
		archiveStates = append(archiveStates, int16(p.archive))
	}
	if len(profiles) > 0 {
		tx.Queue(`
			INSERT INTO identity_profiles AS t (profile, customer, summary, search_hash, keys, terms, shelf, evaluated_at)
			SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::bigint[], $5::bytea[], $6::bytea[], $7::smallint[], $8::timestamptz[])
			ON CONFLICT (profile) DO UPDATE SET (version, customer, summary, search_hash, keys, terms, shelf, evaluated_at) =
				(t.version + 1, excluded.customer, excluded.summary, excluded.search_hash, excluded.keys, excluded.terms, excluded.shelf, excluded.evaluated_at)`,
			profiles, customers, summaries, searchHashes, keys, terms, archiveStates, evaluatedAt)
	}
	slices.SortFunc(unstored, func(a, b *profile) int { return cmp.Compare(a.ID, b.ID) }) // as the index has them
	tx.insertEvaluatedProfiles(unstored)
	tx.insertIDs(o.issued)
	tx.updateIDs(o.repointed)
}

func (o *outcome) writeKeys(tx *storeTx) {
	var dropped pairs
	for _, entry := range o.droppedKeys {
		dropped.add(int64(entry.key), entry.profile)
	}
	if len(dropped.left) > 0 {
		tx.Queue(`DELETE FROM identity_keys WHERE key = ANY($1) AND (key, profile) IN (SELECT * FROM unnest($1::bigint[], $2::bigint[]))`, dropped.left, dropped.right)
	}
	slices.SortFunc(o.addedKeys, func(a, b keyEntry) int { return cmp.Compare(a.key, b.key) }) // as the index has them
	tx.insertKeys(o.addedKeys)
}

func (tx *storeTx) insertKeys(entries []keyEntry) {
	insert(tx, "identity_keys", "key, profile", entries, func(entry *keyEntry) []any { return []any{int64(entry.key), entry.profile} })
}

// writeTerms must follow the lock on identity_totals: rounds have most common names in common.
// A term that nobody has any more is deleted, being derived from personal data.
func (o *outcome) writeTerms(tx *storeTx) {
	maps.DeleteFunc(o.terms, func(_ match.Term, change int32) bool { return change == 0 })
	var (
		changes []int32
		lowered []int64
	)
	terms := sortedKeys(o.terms)
	for _, term := range terms {
		change := o.terms[match.Term(term)]
		if changes = append(changes, change); change < 0 {
			lowered = append(lowered, term)
		}
	}
	if len(terms) > 0 {
		tx.Queue(`
			WITH known AS (
				UPDATE identity_terms t SET customers = t.customers + n.change FROM unnest($1::bigint[], $2::integer[]) n (term, change)
				WHERE t.term = ANY($1) AND t.term = n.term RETURNING t.term)
			INSERT INTO identity_terms SELECT * FROM unnest($1, $2) n (term, change) WHERE term NOT IN (SELECT term FROM known)`, terms, changes)
	}
	if len(lowered) > 0 {
		tx.Queue(`DELETE FROM identity_terms WHERE term = ANY($1) AND customers = 0`, lowered)
	}
}

func encodeLink(link match.Link) string {
	text, _ := json.Marshal(link) // scores are finite, so it always encodes
	return string(text)
}

// recordDecisions adds to the profiles' history, and queues for review what needs it.
func (tx *storeTx) recordDecisions(decisions []decision) {
	tx.insertHistory(decisions)
	tx.insertReviews(slices.DeleteFunc(slices.Clone(decisions), func(d decision) bool { return d.kind != MergedForReview }))
}

func (tx *storeTx) insertHistory(decisions []decision) {
	insert(tx, "identity_decisions", "profile, kind, link", decisions, func(d *decision) []any {
		return []any{d.profile, string(d.kind), encodeLink(d.link)}
	})
}

func (tx *storeTx) insertReviews(doubtful []decision) {
	insert(tx, "identity_reviews", "profile, link", doubtful, func(d *decision) []any { return []any{d.profile, d.link} })
}
