package identity

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// A wrong UPDATE is often set back a minute later. Meanwhile Stage2 has merged and split customers on its account, and
// matching the old data again would not give the old ids back. So identity_edits keeps, for identity.remember, which
// customer a row belonged to before it was edited or regrouped, and a keyed hash of the data that an edit replaced.
// When a row has that data again, Stage1 marks the edit as undone, and Stage2 rolls the customers back: see rollback.go.

// editEntry is a row of identity_edits.
type editEntry struct {
	rowName
	at time.Time
	// customer is the id that the row's customer had until then, or 0 for a new row, and lastID the highest id that had been issued.
	customer, lastID int64
	// replaced is the hash of the data before an edit. It is 0 if the row was only regrouped, or its co-travellers were edited.
	replaced int64
	undone   bool
	// oldName is the hash of the former names, birth date, gender and role, if the edit changed one of those.
	oldName int64
	// leftAs is set if the edit gave the row to somebody else. It is the id of the absent member that this left, or movedOn.
	leftAs int64
}

// movedOn stands for a member who did not become absent, but went on in another row.
const movedOn = -1

// inForce reports whether the entry is an edit that has not been undone.
func (e *editEntry) inForce() bool { return e.replaced != 0 && !e.undone }

const editColumns = `e.order_id, e.person_id, e.at, e.customer, e.last_id, e.replaced, e.undone, e.old_name, e.left_as`

func (e *editEntry) fields() []any {
	return []any{&e.orderID, &e.personID, &e.at, &e.customer, &e.lastID, &e.replaced, &e.undone, &e.oldName, &e.leftAs}
}

const lastIssuedID = `(SELECT last_value FROM identity_customer_ids)`

// version covers a member's data and role.
func (k hashKey) version(m *member) int64 { return k.versionOf(k.data(m), m.role) }

func (k hashKey) versionOf(data int64, role string) int64 { return k.sum('v', data, role) }

// fullName covers a member's names, birth date, gender and role.
func (k hashKey) fullName(m *member) int64 {
	p := m.decoded()
	return k.fullNameOf(k.detail(surnameDetail, k.lookup(&p), p.Keys.Last), m.role)
}

// fullNameOf takes the hash of a surname, which covers the rest.
func (k hashKey) fullNameOf(surname int64, role string) int64 { return k.sum('f', surname, role) }

// rowEdits lists an order's changed members, and its rows that now hold somebody else. It is empty unless some data was edited.
func (c *orderChange) rowEdits() (edits []*memberChange) {
	for i := range c.changed {
		edits = append(edits, &c.changed[i])
	}
	if len(c.removed) > 0 {
		removed := c.removedByID()
		for _, now := range c.added {
			if old := removed[now.replaces]; old != nil {
				edits = append(edits, &memberChange{before: *old, after: now.member, overwritten: true, undoes: now.returned})
			}
		}
	}
	if !slices.ContainsFunc(edits, (*memberChange).isEdit) {
		return nil
	}
	return edits
}

// editLog is what a Stage1 batch reads and writes of identity_edits.
type editLog struct {
	// earlier holds the edits in force of the batch's orders with an edited or removed member, oldest first.
	earlier map[rowName][]editEntry
	// ofAbsent holds the entries of absent members by their order, oldest first. See edits_absent.go.
	ofAbsent map[string][]absentEdit
	// rewriting says that Stage1 has yet to see some orders of a rewrite. See mayReplaceUnseen.
	rewriting bool

	// The rest is to be written. undone, cleared and obsolete have the oldest of a row's entries that
	// are undone, that are to say no more than whose the row was, and that are to be deleted.
	added                     []newEditEntry
	undone, cleared, obsolete []editEntry
	renamed                   []move
	// joined has a new row, and the order of a member with the same data, for each such pair.
	joined []joining
	// misnamed lists the rows that have their former names and birth date again.
	misnamed []misnamedRow
	// gone gives the place in renamed of each row that has left its order.
	gone map[rowName]int
	// overwrites gives the place in added of each edit that gave a row to somebody else.
	overwrites map[rowName]int
}

func (l *editLog) wasRenamed(row rowName) bool {
	return slices.ContainsFunc(l.earlier[row], func(e editEntry) bool { return e.oldName != 0 })
}

// newEditEntry takes its customer from a profile. It is left out unless that id is at least minCustomer.
type newEditEntry struct {
	rowName
	profile, replaced, oldName, leftAs, minCustomer int64
}

func (tx *storeTx) queueAnyEdits(found *bool) {
	pgdb.Scan(tx.Queue(`SELECT EXISTS (SELECT FROM identity_edits WHERE order_id >= '')`), found)
}

// readEdits needs no locks of profiles: it keeps only edits in force, and a rollback deletes none of those.
// It then has the orders' rows paired by those edits.
func (b *stage1Batch) readEdits(ctx context.Context, tx *storeTx, changes []*orderChange) error {
	var (
		orders []string
		e      editEntry
	)
	for _, change := range changes {
		if b.anyEdits && len(change.removed) > 0 || len(change.rowEdits()) > 0 {
			orders = append(orders, change.id)
		}
	}
	if len(orders) == 0 {
		return nil
	}
	b.edits.earlier, b.edits.overwrites = map[rowName][]editEntry{}, map[rowName]int{}
	pgdb.Each(tx.Queue(`SELECT `+editColumns+` FROM identity_edits e WHERE order_id = ANY($1) ORDER BY at`, orders), e.fields(), func() error {
		if e.inForce() {
			b.edits.earlier[e.rowName] = append(b.edits.earlier[e.rowName], e)
		}
		return nil
	})
	if err := tx.flush(ctx); err != nil || len(b.edits.earlier) == 0 {
		return err
	}
	for _, change := range changes {
		change.pairByHistory(func(old, now *member) bool {
			return samePlace(old, now) && len(b.editsSince(now, b.edits.earlier[old.name()])) > 0
		})
	}
	return nil
}

// logEdits notes an order's edits. If they undo earlier ones, it asks Stage2 for a rollback.
func (b *stage1Batch) logEdits(change *orderChange) {
	if b.remember == 0 {
		return
	}
	log, edits, overwritten := &b.edits, change.rowEdits(), map[string]bool{}
	for _, c := range edits {
		overwritten[c.before.personID] = true
		if c.overwritten && c.before.personID != c.after.personID {
			log.renamed = append(log.renamed, move{from: c.before.name(), to: c.after.name()})
		}
		entry, earlier := newEditEntry{rowName: c.after.name(), profile: c.before.profile}, log.earlier[c.before.name()]
		switch at := b.undoneBy(c); {
		case c.undoes: // see undoEditsSince
			continue
		case !c.isEdit():
		case at < 0:
			if c.overwritten {
				entry.leftAs, log.overwrites[c.before.name()] = movedOn, len(log.added)
			}
			entry.replaced = b.key.version(&c.before.member)
			if name := b.key.fullName(&c.before.member); name != b.key.fullName(&c.after) {
				entry.oldName = name
			}
			if b.noteNamesBack(c, b.editsSince(&c.after, earlier)) {
				b.askForRevival(c.after.profile, change)
			}
		default:
			c.undoes, change.undoneSince = true, earliest(change.undoneSince, earlier[at].at)
			log.undone = append(log.undone, earlier[at])
			b.noteNamesBack(c, earlier[at:])
			entry.minCustomer = earlier[at].lastID + 1 // the rollback must find a customer whom the wrong data has given a new id
		}
		log.added = append(log.added, entry)
	}
	for i := 0; i < len(edits) && !change.undoneSince.IsZero(); i++ {
		b.askForRollback(edits[i].after.profile, change.undoneSince, change)
	}
	log.followRows(change, overwritten)
}

// joining is a new row that has the data of a member of another order.
type joining struct {
	rowName
	otherOrder string
}

// logJoining notes a new row that joins members because it has their data. If an edit gave
// them that data, the row gets an entry without a customer, so that a rollback has it matched.
func (b *stage1Batch) logJoining(row rowName, members []identicalMember) {
	for _, m := range members {
		if b.anyEdits && m.orderID != "" { // one without an order has a profile that this batch has created
			b.edits.joined = append(b.edits.joined, joining{row, m.orderID})
		}
	}
}

// followRows notes which of an order's rows have a new id or have left, so that their entries can follow.
// overwritten has the ids of the rows that somebody else holds now, whose entries stay.
func (l *editLog) followRows(change *orderChange, overwritten map[string]bool) {
	for _, c := range change.changed {
		if c.before.personID != c.after.personID {
			l.renamed = append(l.renamed, move{from: c.before.name(), to: c.after.name()})
		}
	}
	for _, m := range change.removed {
		if !overwritten[m.personID] {
			if l.gone == nil {
				l.gone = map[rowName]int{}
			}
			l.gone[m.name()] = len(l.renamed)
			l.renamed = append(l.renamed, move{from: m.name()}) // editsFollowDeparture says where to
		}
	}
}

// undoneBy returns the place, among its row's earlier edits, of the one that a change undoes, or -1.
func (b *stage1Batch) undoneBy(c *memberChange) int {
	return slices.IndexFunc(b.edits.earlier[c.before.name()], func(e editEntry) bool { return e.replaced == b.key.version(&c.after) })
}

func (b *stage1Batch) askForRollback(profile int64, since time.Time, change *orderChange) {
	b.work = append(b.work, workItem{origin: change.from, stage: Stage2, key: profileKey(profile), cause: change.id, reason: editUndone, leftAt: nullable(since)})
}

// write has entries follow a row to its new name.
func (l *editLog) write(tx *storeTx) {
	tx.changeEditsSince(`UPDATE identity_edits e SET undone = true FROM`, l.undone)
	tx.changeEditsSince(`UPDATE identity_edits e SET (replaced, old_name, left_as) = (0, 0, 0) FROM`, l.cleared)
	tx.changeEditsSince(`DELETE FROM identity_edits e USING`, l.obsolete)
	if len(l.renamed) > 0 {
		var orders, from, newOrders, to []string
		for _, m := range l.renamed {
			orders, from = append(orders, m.from.orderID), append(from, m.from.personID)
			newOrders, to = append(newOrders, m.to.orderID), append(to, m.to.personID)
		}
		tx.Queue(`
			UPDATE identity_edits e SET (order_id, person_id) = (m.new_order, m.new_id)
			FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]) m (order_id, old_id, new_order, new_id)
			WHERE e.order_id = ANY($1) AND (e.order_id, e.person_id) = (m.order_id, m.old_id)`, orders, from, newOrders, to)
	}
	if len(l.added) > 0 {
		var (
			orders, persons                                    []string
			profiles, replaced, minCustomers, oldNames, leftAs []int64
		)
		for _, e := range l.added {
			orders, persons = append(orders, e.orderID), append(persons, e.personID)
			oldNames, leftAs = append(oldNames, e.oldName), append(leftAs, e.leftAs)
			profiles, replaced, minCustomers = append(profiles, e.profile), append(replaced, e.replaced), append(minCustomers, e.minCustomer)
		}
		tx.Queue(`
			INSERT INTO identity_edits (at, order_id, person_id, customer, replaced, old_name, left_as, last_id)
			SELECT now(), order_id, person_id, customer, replaced, old_name, left_as, `+lastIssuedID+`
			FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[])
				n (order_id, person_id, profile, replaced, min_customer, old_name, left_as),
			LATERAL (SELECT customer FROM identity_profiles p WHERE p.profile = n.profile LIMIT 1) p WHERE customer >= min_customer`,
			orders, persons, profiles, replaced, minCustomers, oldNames, leftAs)
	}
	l.writeJoined(tx)
}

func (l *editLog) writeJoined(tx *storeTx) {
	var orders, persons, otherOrders []string
	for _, j := range l.joined {
		orders, persons, otherOrders = append(orders, j.orderID), append(persons, j.personID), append(otherOrders, j.otherOrder)
	}
	if len(l.joined) > 0 {
		tx.Queue(`
			INSERT INTO identity_edits (at, order_id, person_id, customer, last_id)
			SELECT DISTINCT now(), n.order_id, n.person_id, 0, `+lastIssuedID+`
			FROM unnest($1::text[], $2::text[], $3::text[]) n (order_id, person_id, other_order),
			LATERAL (SELECT FROM identity_edits e WHERE e.order_id = n.other_order AND e.replaced <> 0 LIMIT 1) e`, orders, persons, otherOrders)
	}
}

// changeEditsSince runs the start of an UPDATE or DELETE on each given entry, and on the later ones of its row.
func (tx *storeTx) changeEditsSince(statement string, entries []editEntry) {
	var (
		orders, persons []string
		times           []time.Time
	)
	for _, e := range entries {
		orders, persons, times = append(orders, e.orderID), append(persons, e.personID), append(times, e.at)
	}
	if len(entries) > 0 {
		tx.Queue(statement+` unnest($1::text[], $2::text[], $3::timestamptz[]) n (order_id, person_id, at)
			WHERE e.order_id = ANY($1) AND (e.order_id, e.person_id) = (n.order_id, n.person_id) AND e.at >= n.at`, orders, persons, times)
	}
}

// profileHasEdits is true of a profile `p` with a member in identity_edits.
const profileHasEdits = `EXISTS (
	SELECT FROM identity_members m, LATERAL (SELECT FROM identity_edits e WHERE e.order_id = m.order_id AND e.person_id = m.person_id LIMIT 1) e
	WHERE m.profile = p.profile)`

// logRegrouped notes whose the members were before each merge or split that an edit may have caused. One
// that a member's leaving caused counts too, since the row may have been overwritten. It must precede the moves.
func (o *outcome) logRegrouped(tx *storeTx) {
	if !o.anyEdits || len(o.regrouped.left) == 0 {
		return
	}
	hasAbsent := make([]bool, len(o.regrouped.left))
	for i, number := range o.regrouped.left {
		hasAbsent[i] = len(o.absent[number]) > 0
	}
	tx.Queue(`
		WITH regrouped AS (SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::boolean[]) r (profile, result, has_absent)),
		logged AS (SELECT ARRAY(SELECT profile FROM regrouped WHERE result IN (SELECT result FROM regrouped p WHERE has_absent OR `+profileHasEdits+`)) AS profiles)
		INSERT INTO identity_edits (at, order_id, person_id, customer, last_id)
		SELECT $4, order_id, person_id, (SELECT customer FROM identity_profiles p WHERE p.profile = m.profile), `+lastIssuedID+`
		FROM identity_members m WHERE profile = ANY((SELECT profiles FROM logged)::bigint[])`, o.regrouped.left, o.regrouped.right, hasAbsent, o.readAt)
}
