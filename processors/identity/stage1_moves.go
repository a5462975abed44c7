package identity

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// writeMoves stores who has become absent or is back, and has all that names those members follow them.
// It must come after the writing of members.
func (b *stage1Batch) writeMoves(ctx context.Context, tx *storeTx) error {
	var corrected []member
	r := newReassignment()
	for _, c := range b.changed {
		m := move{profile: c.before.profile, from: c.before.name(), to: c.after.name(), doubtful: b.edits.wasRenamed(c.before.name())}
		if !c.undoes && renamed(c.before.person, c.after.person) {
			m.lostData, corrected = c.before.person, append(corrected, c.after)
		}
		if m.from != m.to || m.lostData != "" {
			r.add(m, c.before.seen.partedFrom)
		}
	}

	for _, m := range b.recognised {
		r.add(move{profile: m.absent.profile, from: rowName{personID: m.absent.name()}, to: m.now, copied: true}, m.absent.seen.partedFrom)
	}

	remaining, ids, err := b.readRemaining(ctx, tx, corrected)
	if err != nil {
		return err
	}
	var obsolete, fresh []*absence
	for _, a := range b.absent {
		switch {
		case a.departed != nil:
			if b.recordDeparture(a, r, remaining[a.profile], &ids) {
				fresh = append(fresh, a.absence)
			}
			b.editsFollowDeparture(a)
		case a.back != nil:
			b.editsFollowReturn(a)
			obsolete = append(obsolete, a.absence)
			r.add(move{profile: a.profile, from: rowName{personID: a.name()}, to: a.back.name()}, a.seen.partedFrom)
		case a.relocated:
			obsolete, fresh = append(obsolete, a.absence), append(fresh, a.absence)
			if a.deletedAt.Valid { // Stage2 may have to forget it at once
				b.work = append(b.work, workItem{origin: a.from, stage: Stage2, key: profileKey(a.profile), reason: sameData})
			}
		}
	}
	b.edits.write(tx)
	tx.deleteAbsent(obsolete)
	tx.insertAbsent(fresh)
	if err := r.apply(ctx, tx, remaining); err != nil {
		return err
	}
	if err := tx.copyNoteKeys(ctx, b.key, r.lostData()); err != nil {
		return err
	}
	tx.dropFromConfirmations(b.edits.misnamed)
	if len(corrected) > 0 {
		tx.endConfirmations(corrected)
	}
	return b.passOnInterimIDs(ctx, tx, remaining)
}

// readRemaining reads the members of the profiles that have lost one, or have a corrected one, and reserves ids for the absent.
func (b *stage1Batch) readRemaining(ctx context.Context, tx *storeTx, corrected []member) (remaining map[int64][]member, ids numbers, err error) {
	remaining = map[int64][]member{}
	for _, m := range corrected {
		remaining[m.profile] = nil
	}
	for _, stay := range b.interim {
		remaining[stay.profile] = nil
	}
	departures := 0
	for _, a := range b.absent {
		if a.departed != nil && a.back == nil {
			remaining[a.profile] = nil
			departures++
		}
	}
	if len(remaining) == 0 {
		return nil, nil, nil
	}
	var m member
	pgdb.Each(tx.Queue(`SELECT `+memberColumns+` FROM identity_members WHERE profile = ANY($1)`, sortedKeys(remaining)), m.fields(), func() error {
		remaining[m.profile] = append(remaining[m.profile], m)
		return nil
	})
	tx.reserve("identity_absent_ids", departures, &ids)
	err = tx.flush(ctx)
	return remaining, ids, err
}

// recordDeparture reports whether a member that has left is really absent. It is not if it has
// only moved: to another order in this batch, or to a copy of its order that an earlier batch brought.
func (b *stage1Batch) recordDeparture(a *trackedAbsence, r *reassignment, remaining []member, ids *numbers) (absent bool) {
	old := a.departed
	if a.back == nil {
		at := slices.IndexFunc(remaining, func(m member) bool { return isCopy(old.orderID, old.orderedAt, &m) && m.sameAs(&old.member) })
		if at >= 0 {
			a.back = &remaining[at]
		}
	}
	m := move{profile: old.profile, from: old.name(), doubtful: b.edits.wasRenamed(old.name())}
	work := workItem{origin: a.from, stage: Stage2, key: profileKey(old.profile), cause: old.orderID, reason: sameData}
	if absent = a.back == nil; absent {
		a.id = ids.next()
		m.to, m.lostData = rowName{personID: a.name()}, old.person
		work.reason, work.leftAt = memberLeft, nullable(a.leftAt)
	} else {
		m.to = a.back.name()
	}
	r.add(m, old.seen.partedFrom)
	b.work = append(b.work, work)
	return absent
}
