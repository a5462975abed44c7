package identity

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// stage1 normalises the persons of sold orders, and makes each a member of a profile.
type stage1 struct{ *database }

// orderChange is how an order's members differ from its persons in the source.
type orderChange struct {
	id   string
	from origin
	// added have no profile yet. changed holds the new data of known members.
	added, changed, removed []member
	// unsold holds the persons of an order that is not sold. They are no members.
	unsold []member
	// renamed lists the changed members who have another name or birth date, as they were before.
	renamed []member
	// lost lists the profiles of the members who are removed, or changed in more than their fellows.
	lost []int64
	// versions holds the versions at which the profiles of changed and removed were read.
	versions           map[int64]int64
	skipped, unchanged int
}

// identify is Stage1: it makes the members of the given orders equal to their complete persons.
func (s stage1) identify(ctx context.Context, keys []string) (workList, error) {
	var round *stage1Batch
	err := s.write(ctx, func(tx *storeTx) error {
		round = &stage1Batch{identical: map[int64]int64{}, locked: map[int64]*profile{}, lost: map[int64]bool{}, counts: decisionCounts{}}
		changes, err := s.readChanges(ctx, tx, keys)
		if err != nil {
			return err
		}
		if err := round.lock(ctx, tx, changes); err != nil {
			return err
		}
		for _, change := range changes {
			round.decide(change)
		}
		return round.write(ctx, tx)
	})
	if err != nil {
		return nil, err
	}
	round.counts.report()
	return round.work, nil
}

// knownMember is a member with the version that its profile had at the time.
type knownMember struct {
	member
	version int64
}

func (s stage1) readChanges(ctx context.Context, tx *storeTx, keys []string) ([]*orderChange, error) {
	var (
		claimed workList
		m       knownMember
		mapping string
	)
	orders, known := map[string]sourceOrder{}, map[string][]knownMember{}
	tx.claim(Stage1, keys, &claimed)
	if err := tx.flush(ctx); err != nil || len(claimed) == 0 {
		return nil, err
	}
	keys = claimed.keys(Stage1)
	pgdb.Scan(tx.Queue(selectMapping), &mapping) // after the claim, so it is at least as new as the work
	tx.readOrders(keys, orders)
	tx.readPersons(keys, orders)
	pgdb.Each(tx.Queue(`
		SELECT `+memberColumns+`, (SELECT version FROM identity_profiles p WHERE p.profile = m.profile)
		FROM identity_members m WHERE order_id = ANY($1)`, keys), append(m.fields(), &m.version), func() error {
		known[m.orderID] = append(known[m.orderID], m)
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	if err := s.checkMapping(mapping); err != nil {
		return nil, err
	}

	var changes []*orderChange
	origins := claimed.origins()
	for _, id := range keys {
		records, skipped := orders[id].records(s.settings, id)
		wanted := make([]member, len(records))
		for i := range records {
			wanted[i] = memberOf(&records[i])
		}
		var unsold []member
		if !sold(s.settings, orders[id].row) {
			wanted, unsold, skipped = nil, wanted, 0
		}
		change := compare(wanted, known[id])
		change.id, change.from, change.unsold, change.skipped = id, origins[id], unsold, skipped
		changes = append(changes, change)
	}
	return changes, nil
}

func (tx *storeTx) readOrders(ids []string, into map[string]sourceOrder) {
	var id, doc string
	pgdb.Each(tx.Queue(`SELECT id, doc FROM identity_orders WHERE id = ANY($1)`, ids), []any{&id, &doc}, func() error {
		into[id] = sourceOrder{row: cdc.Row(doc)}
		return nil
	})
}

func (tx *storeTx) readPersons(orderIDs []string, into map[string]sourceOrder) {
	var (
		orderID, id, doc string
		removed          pgtype.Timestamptz
	)
	query := tx.Queue(`SELECT order_id, id, doc, removed FROM identity_persons WHERE order_id = ANY($1)`, orderIDs)
	pgdb.Each(query, []any{&orderID, &id, &doc, &removed}, func() error {
		order := into[orderID]
		order.persons = append(order.persons, sourcePerson{id, cdc.Row(doc), removed.Time})
		into[orderID] = order
		return nil
	})
}

func compare(wanted []member, known []knownMember) *orderChange {
	if len(known) == 0 {
		return &orderChange{added: wanted}
	}
	change := &orderChange{versions: map[int64]int64{}}
	left := make(map[string]knownMember, len(known))
	for _, m := range known {
		left[m.personID] = m
	}
	for _, m := range wanted {
		old, isKnown := left[m.personID]
		delete(left, m.personID)
		switch {
		case !isKnown:
			change.added = append(change.added, m)
		case m.sameAs(&old.member):
			change.unchanged++
		default:
			m.profile, change.versions[old.profile] = old.profile, old.version
			change.changed = append(change.changed, m)
			if !m.sameButForCoTravellers(&old.member) {
				change.lost = append(change.lost, old.profile)
			}
			if renamed(old.person, m.person) {
				change.renamed = append(change.renamed, old.member)
			}
		}
	}
	for _, old := range left {
		change.removed, change.versions[old.profile] = append(change.removed, old.member), old.version
		change.lost = append(change.lost, old.profile)
	}
	return change
}

func renamed(before, after string) bool {
	a, _ := person.Decode(before) // one that cannot be read differs from any other
	b, _ := person.Decode(after)
	return a.Keys.First != b.Keys.First || a.Keys.Last != b.Keys.Last || a.Birth != b.Birth
}

// identification is one transaction of Stage1.
type stage1Batch struct {
	// twins maps a fingerprint to a profile that has a member with that data, or to 0.
	identical map[int64]int64
	locked    map[int64]*profile
	unused    numbers
	// lost unites that of the changes. amended lists the orders where members came or changed beside others that did not.
	lost    map[int64]bool
	amended []string

	insert, delete   []member
	renamed, removed []member
	unsold           []member
	orders           []string
	created          []int64
	work             workList
	counts           decisionCounts
}

// lock finds and locks the profiles that the changes concern.
func (r *stage1Batch) lock(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	var concerned []int64
	for _, change := range changes {
		concerned = slices.AppendSeq(concerned, maps.Keys(change.versions))
		for i := range change.added {
			r.identical[change.added[i].fingerprint()] = 0
		}
	}
	unknown := len(r.identical)
	if unknown > 0 {
		var fingerprint, same int64
		pgdb.Each(tx.Queue(`
			SELECT f, m.profile FROM unnest($1::bigint[]) f, LATERAL (SELECT profile FROM identity_members WHERE fingerprint = f LIMIT 1) m`,
			slices.Sorted(maps.Keys(r.identical))), []any{&fingerprint, &same}, func() error {
			r.identical[fingerprint], concerned = same, append(concerned, same)
			unknown--
			return nil
		})
	}
	if err := tx.flush(ctx); err != nil {
		return err
	}
	if len(concerned) > 0 {
		tx.readVersions(concerned, lockingFor(len(changes)), r.locked)
	}
	tx.reserve("identity_profile_numbers", unknown, &r.unused)
	return tx.flush(ctx)
}

// overtaken reports whether a profile of the order is not locked in the state in which it was read.
func (r *stage1Batch) outdated(change *orderChange) bool {
	for number, version := range change.versions {
		if p := r.locked[number]; p == nil || p.version != version {
			return true
		}
	}
	return slices.ContainsFunc(change.added, func(m member) bool {
		same := r.identical[m.fingerprint()]
		return same != 0 && r.locked[same] == nil
	})
}

func (r *stage1Batch) decide(change *orderChange) {
	if r.outdated(change) {
		r.work.add(Stage1, change.id, change.from)
		return
	}
	for i := range change.added {
		r.place(&change.added[i])
	}
	r.insert = append(append(r.insert, change.added...), change.changed...)
	r.delete = append(append(r.delete, change.removed...), change.changed...)
	r.renamed, r.removed = append(r.renamed, change.renamed...), append(r.removed, change.removed...)
	r.orders, r.unsold = append(r.orders, change.id), append(r.unsold, change.unsold...)
	for _, number := range change.lost {
		r.lost[number] = true
	}
	if change.unchanged > 0 && len(change.added)+len(change.changed) > 0 {
		r.amended = append(r.amended, change.id)
	}
	r.counts[updated] += len(change.changed)
	r.counts[removed] += len(change.removed)
	r.counts[unchanged] += change.unchanged
	r.counts[skipped] += change.skipped

	touched := slices.Concat(change.added, change.changed, change.removed)
	for _, m := range touched {
		r.work = append(r.work, workItem{origin: change.from, stage: Stage2, key: profileKey(m.profile), cause: change.id})
	}
	if len(touched) == 0 {
		r.work.add(Analytics, orderKey(change.id), change.from)
	}
}

// place attaches a new member to a profile with identical data, or else to a new one.
func (r *stage1Batch) place(m *member) {
	fingerprint := m.fingerprint()
	if m.profile = r.identical[fingerprint]; m.profile != 0 {
		r.counts[attached]++
		return
	}
	m.profile = r.unused.next()
	r.identical[fingerprint], r.locked[m.profile] = m.profile, &profile{}
	r.created = append(r.created, m.profile)
	r.counts[created]++
}

func (r *stage1Batch) write(ctx context.Context, tx *storeTx) error {
	if len(r.locked) > len(r.created) {
		// This comes first, while the new profiles are not there to be updated.
		tx.Queue(`UPDATE identity_profiles SET version = version + 1 WHERE profile = ANY($1)`, slices.Collect(maps.Keys(r.locked)))
	}
	r.updateArchives(tx)
	insert(tx, "identity_profiles", "profile", r.created, func(number *int64) []any { return []any{*number} })
	if len(r.delete) > 0 {
		c := columnsOf(r.delete)
		tx.Queue(`
			DELETE FROM identity_members WHERE order_id = ANY($1)
			AND (order_id, person_id) IN (SELECT * FROM unnest($1::text[], $2::text[]))`, c.orderIDs, c.personIDs)
	}
	insert(tx, "identity_members", memberColumns+", fingerprint", r.insert, func(m *member) []any {
		return []any{m.profile, m.orderID, m.personID, m.role, m.orderedAt, m.person, m.coTravellers, m.fingerprint()}
	})
	if departed := slices.Concat(r.removed, r.renamed); len(departed) > 0 {
		if err := tx.bequeath(ctx, departed); err != nil {
			return err
		}
	}
	tx.holdRejections(r.orders, r.unsold)
	tx.resumeRejections(r.insert)
	if len(r.renamed) > 0 {
		tx.dropConfirmations(r.renamed)
	}
	tx.addPending(r.work)
	return nil
}
