package identity

import "time"

// A claim names a row. While its order is not sold, that row is no member, so nothing in import_follow.go sees
// it being saved under another id or given to somebody else. Stage1 therefore marks such a claim with keyed
// hashes of its person, and has it follow those. If the person is gone for identity.remember, the claim goes too.

// followWaitingClaims takes the orders of a Stage1 batch.
func (tx *storeTx) followWaitingClaims(key hashKey, changes []*orderChange) {
	var (
		batch, orders, persons     []string
		appearances, names, births []int64
		unsold                     []bool
	)
	add := func(m *member, isUnsold bool) {
		p, order := m.decoded(), m.orderID
		if !m.orderedAt.IsZero() { // unlike the id, it outlasts a reload
			order = m.orderedAt.UTC().Format(time.RFC3339Nano)
		}
		orders, persons, unsold = append(orders, m.orderID), append(persons, m.personID), append(unsold, isUnsold)
		appearances = append(appearances, key.sum('a', key.lookup(&p), p.Keys.Last+"\n"+m.role+"\n"+order))
		names, births = append(names, key.sum('f', 0, p.Keys.First+"\n"+m.personID)), append(births, key.sum('b', int64(p.Birth), m.personID))
	}
	for _, change := range changes {
		batch = append(batch, change.id)
		for i := range change.unsold {
			add(&change.unsold[i], true)
		}
		for i := range change.added {
			add(&change.added[i].member, false)
		}
		for i := range change.later {
			add(&change.later[i], false)
		}
		for i := range change.changed { // Stage2 may not have seen these two kinds either
			add(&change.changed[i].after, false)
		}
		for i := range change.unchanged {
			add(&change.unchanged[i].member, false)
		}
	}
	const rows = `unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::boolean[]) n (order_id, person_id, appearance, name, birth, unsold)`
	// A row that keeps its first name or its birth date was corrected. Otherwise its person has left it.
	tx.Queue(`
		UPDATE identity_claims c SET (person_id, left_at) = ('', now())
		WHERE order_id = ANY($7) AND profile = 0 AND appearance IS NOT NULL AND left_at IS NULL
		AND NOT EXISTS (SELECT FROM `+rows+` WHERE (n.order_id, n.person_id) = (c.order_id, c.person_id) AND (n.appearance = c.appearance OR n.name = c.name OR n.birth = c.birth))`,
		orders, persons, appearances, names, births, unsold, batch)
	// The first condition marks the claims of unsold rows. The second finds the marked ones whose persons are in another row.
	for _, condition := range []string{
		`c.person_id = ANY($2) AND n.person_id = c.person_id AND c.order_id IN (n.order_id, '') AND n.unsold`,
		`c.appearance = ANY($3) AND c.appearance = n.appearance AND (c.order_id <> n.order_id OR c.left_at IS NOT NULL)`,
	} {
		tx.Queue(`
			UPDATE identity_claims c SET (order_id, person_id, appearance, name, birth, left_at) = (n.order_id, n.person_id, n.appearance, n.name, n.birth, NULL)
			FROM `+rows+` WHERE c.profile = 0 AND `+condition, orders, persons, appearances, names, births, unsold)
	}
}
