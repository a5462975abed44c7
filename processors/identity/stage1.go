package identity

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// stage1 normalises the persons of sold orders, and makes each a member of a profile.
type stage1 struct{ *database }

// stage1Batch is one transaction of Stage1.
type stage1Batch struct {
	key      hashKey
	now      time.Time
	remember time.Duration
	// lastID is the highest customer id that has been issued.
	lastID int64
	// hasClaims says that ids have been imported, and anyEdits that identity_edits has entries.
	hasClaims, anyEdits bool

	// identical maps the fingerprint of each new member to some members with that data.
	identical map[int64][]identicalMember
	// absent lists the absent members that the batch may concern, and those that leave in it.
	absent       []*trackedAbsence
	absentByID   map[int64]*trackedAbsence
	absentByData map[int64][]*trackedAbsence
	// absentByLookup has only the stored ones.
	absentByLookup, absentByRow map[int64][]*trackedAbsence
	// becomes gives, by their old names, the members who have turned out to be absent ones. interim
	// lists the profiles that they were in, and recognised the moves of those who are back on another order.
	becomes    map[rowName]*member
	interim    []interimStay
	recognised []recognisedMember

	locked map[int64]*profile
	unused numbers
	edits  editLog

	// lost holds the profiles of members who are removed, or changed in more than their co-travellers.
	// amended lists the orders where members came or changed beside others that did not.
	lost    map[int64]bool
	amended []string

	// orderIDs lists the orders that the batch has dealt with, and unsold the persons of those that are not sold.
	orderIDs []string
	unsold   []member

	insert, delete []member
	changed        []memberChange
	created        []int64
	counts         decisionCounts
	// laterWork is that of the orders with persons who are left for later. Unlike work, it is not announced.
	work, laterWork workList

	// The rest is for a step of a load: see keepForRound.
	loading   bool
	unstored  map[int64]*profile
	roundWork workList
}

// commitWithoutWaiting spares Stage1 the wait for the disk. If a crash of the server loses its commit, the orders are pending again.
// No customer id is lost with it: only Stage2 gives ids out, and its commit makes all earlier ones durable.
// A parked order would not be taken up again, and its dead letter is about to be dropped, so a batch with one does wait.
const commitWithoutWaiting = `
	SELECT set_config('synchronous_commit', 'off', true) WHERE NOT EXISTS (SELECT FROM identity_owed WHERE key = ANY($1) AND stage = 1 AND parked)`

// identify is Stage1: it makes the members of the given orders equal to their complete persons.
func (s stage1) identify(ctx context.Context, keys []string) (workList, error) {
	var b *stage1Batch
	err := s.write(ctx, func(tx *storeTx) error {
		tx.Queue(commitWithoutWaiting, keys)
		b = s.newStage1Batch()
		return s.run(ctx, tx, keys, b)
	})
	if err != nil {
		return nil, err
	}
	b.counts.report()
	return b.work, nil
}

func (s *database) newStage1Batch() *stage1Batch {
	return &stage1Batch{
		remember: s.settings.RememberFor(), identical: map[int64][]identicalMember{}, absentByID: map[int64]*trackedAbsence{},
		absentByData: map[int64][]*trackedAbsence{}, locked: map[int64]*profile{}, lost: map[int64]bool{}, counts: decisionCounts{},
		absentByLookup: map[int64][]*trackedAbsence{}, absentByRow: map[int64][]*trackedAbsence{}, becomes: map[rowName]*member{},
	}
}

func (s stage1) run(ctx context.Context, tx *storeTx, keys []string, b *stage1Batch) error {
	changes, err := s.readChanges(ctx, tx, keys, b)
	if err != nil {
		return err
	}
	for _, prepare := range []func(context.Context, *storeTx, []*orderChange) error{b.awaitOldOrders, b.readEdits, b.readLookalikes, b.lock} {
		if err := prepare(ctx, tx, changes); err != nil {
			return err
		}
	}
	changes = b.decide(changes)
	if err := b.write(ctx, tx); err != nil {
		return err
	}
	if b.hasClaims {
		tx.followWaitingClaims(b.key, changes)
	}
	return nil
}

func (s stage1) readChanges(ctx context.Context, tx *storeTx, keys []string, b *stage1Batch) ([]*orderChange, error) {
	var (
		takenWork, held workList
		m               knownMember
		mapping         string
	)
	tx.takePending(Stage1, keys, &takenWork)
	if err := tx.flush(ctx); err != nil || len(takenWork) == 0 {
		return nil, err
	}
	keys = takenWork.keys(Stage1)
	// The mapping is read after the work is taken, so that it is at least as new as the work.
	pgdb.Scan(tx.Queue(`SELECT (`+selectMapping+`), secret, now(), `+lastIssuedID+`, highest_old_id > 0, `+rewriteUnseen+` FROM identity_totals`, int16(leftForLater)),
		&mapping, (*[]byte)(&b.key), &b.now, &b.lastID, &b.hasClaims, &b.edits.rewriting)
	tx.queueAnyEdits(&b.anyEdits)
	orders, known, absent := tx.readOrders(keys, true), map[string][]knownMember{}, map[string][]*absence{}
	query := tx.Queue(`SELECT `+memberColumns+`, `+profileVersionOf("m")+` FROM identity_members m WHERE order_id = ANY($1)`, keys)
	pgdb.Each(query, append(m.fields(), &m.seen.version, &m.seen.partedFrom), func() error {
		known[m.orderID] = append(known[m.orderID], m)
		return nil
	})
	readAbsent(tx, "order_id", keys, func(a *absence) {
		absent[a.orderID] = append(absent[a.orderID], a)
		b.track(a)
	})
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	if err := s.checkMapping(mapping); err != nil {
		return nil, err
	}

	origins := takenWork.origins()
	keys = slices.DeleteFunc(keys, func(id string) bool {
		if orders[id].held {
			held.add(Stage1, id, origins[id])
		}
		return orders[id].held
	})
	changes := parallel.Map(keys, func(id string) *orderChange {
		change := orders[id].compareWith(known[id], absent[id], s.settings, id)
		change.from = origins[id]
		return change
	})
	tx.fileUncounted(s.settings, b.key, changes, orders)
	tx.addPending(held) // without announcing them: the queue asks for pending keys every few seconds
	return changes, nil
}

// compareWith returns how the order differs from its members, present and absent.
func (o sourceOrder) compareWith(known []knownMember, absent []*absence, settings *config.Identity, id string) *orderChange {
	records, skipped := o.records(settings, id)
	wanted := membersOf(records)
	var unsold []member
	if !sold(settings, o.row) {
		wanted, unsold, skipped = nil, wanted, 0
	}
	change := compare(wanted, known)
	change.id, change.unsold, change.skipped, change.absent = id, unsold, skipped, absent
	if len(change.removed)+len(change.absent) > 0 {
		change.incomplete = o.raw(settings, id).incomplete()
	}
	return change
}

// readLookalikes finds the members, present and absent, with the data of the orders' new, unsold or edited persons.
// It reads the present ones first, so that one who is leaving meanwhile is found among either.
func (b *stage1Batch) readLookalikes(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	var persons []*member
	for _, change := range changes {
		for i := range change.added {
			b.identical[change.added[i].fingerprint()], persons = nil, append(persons, &change.added[i].member)
		}
		for i := range change.unsold {
			persons = append(persons, &change.unsold[i])
		}
		for i := range change.changed {
			if c := &change.changed[i]; c.isEdit() {
				persons = append(persons, &c.after)
			}
		}
	}
	if len(persons) == 0 {
		return nil
	}
	var (
		fingerprint int64
		other       identicalMember
		anyAbsent   bool
	)
	query := tx.Queue(`
		SELECT f, m.* FROM unnest($1::bigint[]) f,
		LATERAL (SELECT profile, order_id, role, ordered_at FROM identity_members WHERE fingerprint = f LIMIT 8) m`, sortedKeys(b.identical))
	pgdb.Each(query, []any{&fingerprint, &other.profile, &other.orderID, &other.role, &other.orderedAt}, func() error {
		b.identical[fingerprint] = append(b.identical[fingerprint], other)
		return nil
	})
	tx.queueAnyAbsent(&anyAbsent)
	if err := tx.flush(ctx); err != nil || !anyAbsent {
		return err
	}
	lookups := map[int64]bool{}
	for _, m := range persons {
		p := m.decoded()
		lookups[b.key.lookup(&p)] = true
	}
	readAbsent(tx, "lookup", sortedKeys(lookups), b.track)
	if err := b.readAbsentEdits(ctx, tx, changes); err != nil {
		return err
	}
	return b.readFormerSelves(ctx, tx, changes)
}

// lock locks the profiles that the changes concern, and reserves numbers for new ones.
func (b *stage1Batch) lock(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	concerned := map[int64]bool{}
	for _, change := range changes {
		b.noteLocks(change)
		for number := range change.versions {
			concerned[number] = true
		}
		for _, number := range change.alsoLocks {
			concerned[number] = true
		}
	}
	if len(concerned) > 0 {
		tx.readVersions(sortedKeys(concerned), lockingFor(len(changes)), b.locked)
	}
	unknown := 0
	for _, members := range b.identical {
		if len(members) == 0 {
			unknown++
		}
	}
	tx.reserve("identity_profile_numbers", unknown, &b.unused)
	return tx.flush(ctx)
}

// outdated reports whether a profile of the order is not locked in the state in which it was read.
func (b *stage1Batch) outdated(change *orderChange) bool {
	for number, version := range change.versions {
		if p := b.locked[number]; p == nil || p.version != version {
			return true
		}
	}
	return slices.ContainsFunc(change.alsoLocks, func(number int64) bool { return b.locked[number] == nil })
}

// decide lets all members leave before any arrives, so that one who moves to another order keeps their profile.
// It returns the changes that it has dealt with.
func (b *stage1Batch) decide(changes []*orderChange) []*orderChange {
	changes = slices.DeleteFunc(changes, func(change *orderChange) bool {
		outdated := b.outdated(change)
		if outdated {
			b.work.add(Stage1, change.id, change.from)
		}
		return outdated
	})
	for _, step := range []func(*orderChange){b.returnToFormerData, b.returnCorrected, b.depart, b.place, b.keepRemembering, b.undoEditsOfUnsold, b.logEdits, b.collect} {
		for _, change := range changes {
			step(change)
		}
	}
	return changes
}

// collect notes an order's rows to write, and the work that follows from its new and changed members.
func (b *stage1Batch) collect(change *orderChange) {
	b.orderIDs, b.unsold = append(b.orderIDs, change.id), append(b.unsold, change.unsold...)
	why := sameData
	if change.hasNewData() {
		why = newData
	}
	for i := range change.added {
		m := &change.added[i]
		b.insert = append(b.insert, m.member)
		b.work = append(b.work, workItem{origin: change.from, stage: Stage2, key: profileKey(m.profile), cause: change.id, reason: why, leftAt: m.leftAt})
	}
	for _, c := range change.changed {
		b.insert, b.delete, b.changed = append(b.insert, c.after), append(b.delete, c.before.member), append(b.changed, c)
		b.lost[c.after.profile] = b.lost[c.after.profile] || !c.after.sameButForCoTravellers(&c.before.member)
		b.work = append(b.work, workItem{origin: change.from, stage: Stage2, key: profileKey(c.after.profile), cause: change.id, reason: why})
	}
	for _, m := range change.removed {
		b.delete, b.lost[m.profile] = append(b.delete, m.member), true
	}

	arrived := len(change.added) + len(change.changed)
	if arrived > 0 && len(change.unchanged) > 0 {
		b.amended = append(b.amended, change.id)
	}
	if len(change.later) > 0 {
		b.laterWork = append(b.laterWork, workItem{origin: change.from, stage: Stage1, key: change.id, reason: leftForLater})
		return
	}
	if arrived+len(change.removed) == 0 {
		b.work.add(Analytics, orderKey(change.id), change.from)
	}
	b.counts[updated] += len(change.changed)
	b.counts[removed] += len(change.removed)
	b.counts[skipped] += change.skipped
	b.counts[unchanged] += len(change.unchanged)
}

func (b *stage1Batch) write(ctx context.Context, tx *storeTx) error {
	if len(b.locked) > len(b.created) {
		// This comes first, while the new profiles are not there to be updated.
		tx.Queue(`UPDATE identity_profiles SET version = version + 1 WHERE profile = ANY($1)`, sortedKeys(b.locked))
	}
	b.updateArchives(tx)
	tx.indexUnsold(b.orderIDs, b.unsold)
	if b.loading {
		b.keepForRound()
	}
	tx.insertNewProfiles(b.created)
	if len(b.delete) > 0 {
		c := columnsOf(b.delete)
		tx.Queue(`
			DELETE FROM identity_members WHERE order_id = ANY($1)
			AND (order_id, person_id) IN (SELECT * FROM unnest($1::text[], $2::text[]))`, c.orderIDs, c.personIDs)
	}
	tx.insertMembers(b.insert)
	if err := b.writeMoves(ctx, tx); err != nil {
		return err
	}
	tx.addPending(slices.Concat(b.work, b.laterWork))
	return nil
}
