package identity

import (
	"context"
	"maps"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// A regular traveller can have thousands of members, and reading them all for each new order would be slow. So most
// members of a large profile are archived (the column `shelved`): Stage2 does not read them, as the others have the
// same data (see match.Profile.Abridge). A new member is never archived before Stage2 has evaluated it.
// A merge or a split needs all members, so a plan that has one is made again after reading the archive too.

const (
	// largeProfile is the number of members above which a profile gets an archive.
	largeProfile = 256
	// recentShare divides that number to give how many of the newest members stay out of the archive.
	recentShare = 8
)

// archiveState says whether a profile has archived members. The numbers are stored, in the column `shelf`.
type archiveState int16

const (
	noArchive archiveState = 0
	// archiveCurrent says that the members outside the archive represent those in it.
	archiveCurrent archiveState = 1
	// archiveStale says that they may not, so all must be read until Stage2 has chosen anew.
	archiveStale archiveState = 2
)

// markArchivesStale has Stage2 read all members of these profiles at its next evaluation. The caller must hold the profiles' locks.
func (tx *storeTx) markArchivesStale(profiles []int64) {
	if len(profiles) > 0 {
		tx.Queue(`UPDATE identity_profiles SET shelf = $2 WHERE profile = ANY($1) AND shelf = $3`, profiles, int16(archiveStale), int16(archiveCurrent))
	}
}

// updateArchives keeps archives valid when Stage1 changes members. An archive becomes stale if a member leaves, as
// that one may have represented archived ones. If a member joins an old order, the others on it leave the archive.
func (b *stage1Batch) updateArchives(tx *storeTx) {
	var archived, stale []int64
	for number, p := range b.locked {
		switch {
		case p.archive == noArchive:
		case b.lost[number]:
			stale = append(stale, number)
		default:
			archived = append(archived, number)
		}
	}
	tx.markArchivesStale(stale)
	if len(archived) > 0 && len(b.amended) > 0 {
		tx.Queue(`UPDATE identity_members SET shelved = false WHERE order_id = ANY($1) AND profile IN (SELECT unnest($2::bigint[]))`, b.amended, archived)
	}
}

// readUnarchived is readMembers for Stage2. It flushes.
func (tx *storeTx) readUnarchived(ctx context.Context, numbers []int64, into map[int64]*profile) error {
	tx.collectMembers(` AND NOT shelved`, numbers, into)
	if err := tx.flush(ctx); err != nil {
		return err
	}
	var stale []int64
	for number, p := range into {
		if p.Abridged = p.archive != noArchive; p.archive == archiveStale {
			stale = append(stale, number)
		}
	}
	tx.readWhole(stale, into)
	return tx.flush(ctx)
}

// readWhole replaces the records of those of the profiles that are abridged, and reports whether there are any.
func (tx *storeTx) readWhole(numbers []int64, profiles map[int64]*profile) bool {
	var abridged []int64
	for _, number := range numbers {
		if p := profiles[number]; p != nil && p.Abridged {
			p.Records, p.Abridged, abridged = nil, false, append(abridged, number)
		}
	}
	if len(abridged) > 0 {
		tx.readMembers(abridged, profiles)
	}
	return len(abridged) > 0
}

// archiveChoice says which of a profile's orders are to be outside its archive.
type archiveChoice struct {
	profile int64
	orders  []string
	// whole is set if they were chosen from all its members, so that some may have to come back.
	whole bool
}

// chooseArchived returns the members of a profile that later rounds are to read, and whether any must enter or leave the archive.
func (o *outcome) chooseArchived(before archiveState, now match.Profile, keys []match.Key) (kept match.Profile, moves bool) {
	kept = now
	if now.Abridged || len(now.Records) > o.large {
		kept = now.Abridge(o.large/recentShare, o.rulingsOn(now.ID), o.neighbours(now.ID, keys))
	}
	if len(kept.Records) == len(now.Records) && (now.Abridged || before == noArchive) {
		return kept, false
	}
	s := archiveChoice{profile: now.ID, whole: !now.Abridged}
	for i := range kept.Records {
		s.orders = append(s.orders, kept.Records[i].OrderID)
	}
	o.archiveChoices = append(o.archiveChoices, s)
	return kept, true
}

// rulingsOn returns the rulings whose members must stay out of a profile's archive. It counts open reviews
// too, including this round's, since a review is dropped if Stage2 sees no member of one of its sides.
func (o *outcome) rulingsOn(number int64) []match.Ruling {
	rulings := slices.Clone(o.rejections)
	for _, review := range o.reviews {
		rulings = append(rulings, match.Ruling{A: review.link.A, B: review.link.B})
	}
	for _, d := range o.decisions {
		if d.profile == number && d.kind == MergedForReview {
			rulings = append(rulings, match.Ruling{A: d.link.A, B: d.link.B})
		}
	}
	return rulings
}

// neighbours lists the other profiles under the keys, as this round read them.
func (o *outcome) neighbours(number int64, keys []match.Key) []match.Profile {
	found := map[int64]match.Profile{}
	for _, key := range keys {
		for _, holder := range o.holders[key] {
			if p := o.read(holder); p != nil && holder != number {
				found[holder] = p.Profile
			}
		}
	}
	return slices.Collect(maps.Values(found))
}

// writeArchives moves members into and out of archives. Call it after members have been moved between profiles.
func (o *outcome) writeArchives(tx *storeTx) {
	for _, s := range o.archiveChoices {
		statement := `UPDATE identity_members SET shelved = NOT shelved WHERE profile = $1 AND shelved = (order_id IN (SELECT unnest($2::text[])))`
		if !s.whole {
			statement += ` AND NOT shelved`
		}
		tx.Queue(statement, s.profile, s.orders)
	}
}
