package identity

import (
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/config"
)

// This file holds Stage1's decisions: which profile a new member joins, and what is kept of one that leaves. It does no I/O.

// arrival is a person who is not yet a member of the order.
type arrival struct {
	member
	// hashes is set only if an absent member may be this one.
	hashes *memberHashes
	// familiar says that Stage2 has evaluated this same appearance before. leftAt is when it became absent.
	familiar bool
	leftAt   pgtype.Timestamptz
	// returned says that the row has its former data again: see former_data.go.
	returned bool
	// replaces is the person id of the removed member whose row or role the person has taken, if any.
	replaces string
}

// isOnOrderOf takes what bestAbsent has returned for the arrival.
func (m *arrival) isOnOrderOf(a *trackedAbsence) bool {
	return a != nil && (a.shares(m.hashes, orderDetail) || a.shares(m.hashes, orderedAtDetail))
}

// identicalMember is a stored member with the data of an arrival.
type identicalMember struct {
	profile       int64
	orderID, role string
	orderedAt     time.Time
}

// isOriginalOf reports whether the member has m's role, on an order that m's may be a copy of.
func (o *identicalMember) isOriginalOf(m *member) bool {
	return o.role == m.role && isCopy(o.orderID, o.orderedAt, m)
}

// trackedAbsence is an absent member with what the batch has done to it.
type trackedAbsence struct {
	*absence
	// departed is set if the member left in this batch, so that it is not stored yet.
	departed *knownMember
	from     origin
	// back is the member that it has become again.
	back *member
	// relocated says that orderID and deletedAt have changed.
	relocated bool
}

// fit says how well an arrival with the same data fits the order on which
// an absent member was. At 0 it is another appearance of the person.
func (a *absence) fit(h *memberHashes) (fit int) {
	if !a.shares(h, roleDetail) {
		return 0
	}
	for _, detail := range [...]int{orderedAtDetail, partyDetail, orderDetail} {
		if fit *= 2; a.shares(h, detail) {
			fit++
		}
	}
	if fit *= 2; fit > 0 && a.shares(h, rowDetail) {
		fit++
	}
	return fit
}

// track adds an absent member to those that the batch knows, unless it has been read before.
func (b *stage1Batch) track(a *absence) {
	if b.absentByID[a.id] == nil {
		tracked := &trackedAbsence{absence: a}
		b.absentByLookup[a.lookup] = append(b.absentByLookup[a.lookup], tracked)
		b.absentByRow[a.row] = append(b.absentByRow[a.row], tracked)
		b.absentByID[a.id], b.absent, b.absentByData[a.data] = tracked, append(b.absent, tracked), append(b.absentByData[a.data], tracked)
	}
}

// remembered yields the absent members with the given data, but for those that had expired when the change was recorded.
func (b *stage1Batch) remembered(data int64, change *orderChange) iter.Seq[*trackedAbsence] {
	return func(yield func(*trackedAbsence) bool) {
		for _, a := range b.absentByData[data] {
			if a.back == nil && !a.expiredAt(change.from.since, b.remember) && !yield(a) {
				return
			}
		}
	}
}

// noteLocks adds the profiles of the stored members, present and absent, that an order's persons may turn out to be.
func (b *stage1Batch) noteLocks(change *orderChange) {
	for _, a := range change.absent {
		change.restsOn(a.profile, a.seen)
	}
	for i := range change.added {
		m := &change.added[i]
		for _, other := range b.identical[m.fingerprint()] {
			change.alsoLocks = append(change.alsoLocks, other.profile)
		}
		if len(b.absent) == 0 {
			continue
		}
		for a := range b.remembered(b.key.data(&m.member), change) {
			if a.fit(b.hashesOf(m)) > 0 {
				change.restsOn(a.profile, a.seen)
			}
		}
	}
	for i := 0; i < len(change.unsold) && len(b.absent) > 0; i++ {
		for a := range b.remembered(b.key.data(&change.unsold[i]), change) {
			change.restsOn(a.profile, a.seen)
		}
		if len(b.editsUndoneBy(&change.unsold[i], change)) > 0 {
			b.restOnPast(rowState{now: &change.unsold[i]}, change)
		}
	}
	if len(b.absent) > 0 {
		for _, row := range change.candidates() {
			b.restOnPast(row, change)
		}
		b.restOnTakeovers(change)
	}
	for i := 0; i < len(change.changed) && len(b.absent) > 0; i++ {
		for _, a := range b.correctedTo(&change.changed[i], change) {
			change.restsOn(a.profile, a.seen)
		}
	}
}

func (b *stage1Batch) restOnPast(row rowState, change *orderChange) {
	past, _ := b.pastOf(row, change)
	for _, a := range past.selves {
		change.restsOn(a.profile, a.seen)
	}
}

func (b *stage1Batch) restOnTakeovers(change *orderChange) {
	for _, t := range b.possibleTakeovers(change) {
		for _, a := range append(b.pastOfCorrected(t, change).selves, t.absent) {
			change.restsOn(a.profile, a.seen)
		}
	}
}

func (b *stage1Batch) hashesOf(m *arrival) *memberHashes {
	if m.hashes == nil {
		hashes := b.key.hashes(&m.member)
		m.hashes = &hashes
	}
	return m.hashes
}

// depart makes an order's removed members absent, and notes which of its absent members the source no longer has.
func (b *stage1Batch) depart(change *orderChange) {
	if len(change.removed)+len(change.absent) == 0 {
		return
	}
	stillThere := map[int64]bool{}
	for i := range change.unsold {
		p := change.unsold[i].decoded()
		stillThere[b.key.lookup(&p)], stillThere[b.key.data(&change.unsold[i])] = true, true
	}
	unfamiliar := sync.OnceValue(func() []arrival { return b.unfamiliarUnsold(change) })
	stays := func(a *absence) bool {
		return stillThere[a.lookup] || b.key.isIncomplete(a, change.incomplete) || b.key.isCorrectedAmong(a, unfamiliar())
	}
	for _, a := range change.absent {
		if tracked := b.absentByID[a.id]; !stays(a) {
			tracked.orderID, tracked.deletedAt, tracked.relocated, tracked.from = "", nullable(b.now), true, change.from
		}
	}
	for i := range change.removed {
		m := &change.removed[i]
		a := &trackedAbsence{
			absence:  &absence{profile: m.profile, memberHashes: b.key.hashes(&m.member), leftAt: b.now, lastID: b.lastID, seen: m.seen},
			departed: m, from: change.from, back: b.becomes[m.name()],
		}
		if stays(a.absence) {
			a.orderID = change.id
		} else {
			a.deletedAt = nullable(b.now)
		}
		b.absentByRow[a.row] = append(b.absentByRow[a.row], a)
		b.absent, b.absentByData[a.data] = append(b.absent, a), append(b.absentByData[a.data], a)
	}
}

// keepRemembering stops the expiry of absent members whom the source has again on an unsold order, as after a reload.
func (b *stage1Batch) keepRemembering(change *orderChange) {
	for i := 0; i < len(change.unsold) && len(b.absent) > 0; i++ {
		m := &arrival{member: change.unsold[i]}
		for a := range b.remembered(b.key.data(&m.member), change) {
			if a.orderID != change.id && (a.deletedAt.Valid || a.shares(b.hashesOf(m), orderedAtDetail)) {
				a.orderID, a.deletedAt, a.relocated, a.from = change.id, pgtype.Timestamptz{}, true, change.from
			}
		}
	}
}

// place gives an order's new members their profiles: that of the absent member
// whom they are, or else that of a member with identical data, or else a new one.
func (b *stage1Batch) place(change *orderChange) {
	copied := map[*identicalMember]bool{}
	for i := range change.added {
		m := &change.added[i]
		if m.profile != 0 { // see returnToFormerData and returnCorrected
			continue
		}
		fingerprint := m.fingerprint()
		identical := b.identical[fingerprint]
		// The order may have got another id, with the old one yet to be withdrawn.
		var original *identicalMember
		for i := 0; i < len(identical) && original == nil; i++ {
			if other := &identical[i]; !copied[other] && other.isOriginalOf(&m.member) {
				original = other
			}
		}
		switch absent := b.bestAbsent(m, change); {
		case absent != nil && (original == nil || absent.shares(m.hashes, orderedAtDetail)):
			b.bringBack(m, absent, change)
			b.identical[fingerprint] = append(identical, identicalMember{m.profile, m.orderID, m.role, m.orderedAt})
		case original != nil:
			m.profile, m.familiar, copied[original] = original.profile, true, true
		case len(identical) > 0:
			m.profile = identical[0].profile
			b.logJoining(m.name(), identical)
		default:
			m.profile = b.unused.next()
			b.identical[fingerprint], b.locked[m.profile] = []identicalMember{{profile: m.profile}}, &profile{}
			b.created = append(b.created, m.profile)
			b.counts[created]++
			continue
		}
		b.counts[attached]++
	}
}

// isCopy reports whether a member's order has exactly the date of another order.
func isCopy(orderID string, orderedAt time.Time, m *member) bool {
	return orderID != m.orderID && !orderedAt.IsZero() && orderedAt.Equal(m.orderedAt)
}

// bestAbsent returns the absent member whom the arrival is, or nil. Someone who takes over another's
// row stays absent from their own order, since the row may go back to its first person: see former_data.go.
func (b *stage1Batch) bestAbsent(m *arrival, change *orderChange) (best *trackedAbsence) {
	if len(b.absent) == 0 {
		return nil
	}
	bestFit := 0
	for a := range b.remembered(b.key.data(&m.member), change) {
		fit := a.fit(b.hashesOf(m))
		better := fit > bestFit || fit == bestFit && best != nil && a.leftAt.Equal(best.leftAt) && a.id < best.id // ids follow the sequence of rows
		if better && (m.isOnOrderOf(a) || m.orderedAt.IsZero() || len(b.absentByRow[m.hashes.row]) == 0) {
			best, bestFit = a, fit
		}
	}
	return best
}

// bringBack returns a member to its profile. If its order was there twice for a while, under two ids, it is absent twice.
func (b *stage1Batch) bringBack(m *arrival, absent *trackedAbsence, change *orderChange) {
	m.profile, m.familiar = absent.profile, true
	for a := range b.remembered(absent.data, change) {
		if a == absent || a.profile == absent.profile && a.shares(m.hashes, orderedAtDetail) && a.shares(m.hashes, roleDetail) {
			if a.back = &m.member; a.departed == nil {
				m.leftAt = nullable(earliest(m.leftAt.Time, a.leftAt))
			}
		}
	}
}

// hasNewData reports whether the order now says something that Stage2 has not evaluated before.
func (c *orderChange) hasNewData() bool {
	if slices.ContainsFunc(c.added, func(m arrival) bool { return !m.familiar }) ||
		slices.ContainsFunc(c.changed, func(m memberChange) bool { return m.hasNewData() }) {
		return true
	}
	// Two participants of one order are two people, however familiar each of them is.
	seated := map[int64]bool{}
	seat := func(m *member) (taken bool) {
		if m.role == config.Participant {
			taken, seated[m.profile] = seated[m.profile], true
		}
		return taken
	}
	for i := range c.unchanged {
		seat(&c.unchanged[i].member)
	}
	for i := range c.changed {
		seat(&c.changed[i].after)
	}
	return slices.ContainsFunc(c.added, func(m arrival) bool { return seat(&m.member) })
}
