package identity

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// Stage2's decisions rest on how common each name and contact is, which changes as customers come and go. Evaluating the
// same data twice could give another answer, and so other ids. Stage2 therefore decides only as much as a change calls
// for: members who leave can cause a split but no merge, and members who are back cause neither, unless data came meanwhile.
// There is one exception. After a rollback, or a reunion or split beside new data, a profile can still have a sure merge: see compareLater.

// need sums up the pending work of one profile.
type need struct {
	newData, notCompared, namesRestored bool
	// leftAt is when the first of the members left who have gone since the last evaluation,
	// and leftSince when the last of those changes entered the pipeline.
	leftAt, leftSince time.Time
	// backFrom is when the first of the members left who are back.
	backFrom time.Time
	// undoneSince is when the first of the edits was made that have been undone.
	undoneSince time.Time
}

func (r *round) noteNeeds(work workList) {
	for _, item := range work {
		number := profileNumber(item.key)
		n := r.needs[number]
		switch item.reason {
		case newData:
			n.newData = true
		case namesRestored:
			n.newData, n.namesRestored = true, true
		case notCompared:
			n.notCompared = true
		case memberLeft:
			n.leftAt, n.leftSince = earliest(n.leftAt, item.leftAt.Time), latest(n.leftSince, item.since)
		case editUndone:
			n.undoneSince, n.leftSince = earliest(n.undoneSince, item.leftAt.Time), latest(n.leftSince, item.since)
		case sameData:
			n.backFrom = earliest(n.backFrom, item.leftAt.Time)
		}
		r.needs[number] = n
	}
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// hasNewData reports whether a profile has data that Stage2 has never evaluated.
func (r *round) hasNewData(p *profile) bool { return r.needs[p.ID].newData || p.customer == 0 }

// isNearNewData reports whether a possible duplicate of some profiles has data that the round is to evaluate.
func (r *round) isNearNewData(profiles ...int64) bool {
	return slices.ContainsFunc(r.neighboursOf(profiles...), r.hasNewData)
}

// justLeft lists the members who have gone since the profile's last evaluation, and are still absent.
func (r *round) justLeft(number int64) []*absence {
	leftAt := r.needs[number].leftAt
	if leftAt.IsZero() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.absent[number]), func(a *absence) bool { return a.leftAt.Before(leftAt) })
}

func (r *round) expired(a *absence) bool { return a.expiredAt(r.began, r.settings.RememberFor()) }

// remembered lists a profile's absent members who can still come back.
func (r *round) remembered(number int64) []*absence {
	return slices.DeleteFunc(slices.Clone(r.absent[number]), r.expired)
}

// needsAll reports whether a profile is to be both refreshed and compared with its candidates.
func (r *round) needsAll(p *profile) bool {
	if r.hasNewData(p) || slices.ContainsFunc(r.justLeft(p.ID), r.expired) { // such a member cannot come back
		return true
	}
	backFrom := r.needs[p.ID].backFrom
	changedMeanwhile := func(p *profile) bool { return p.evaluatedAt.After(backFrom) }
	return !backFrom.IsZero() && (changedMeanwhile(p) || slices.ContainsFunc(r.neighboursOf(p.ID), changedMeanwhile))
}

// asksForDecision reports whether any profile of a batch may be split or merged.
func asksForDecision(batch *match.Batch) bool {
	return len(batch.Evaluate) > 0 || slices.ContainsFunc(batch.Candidates, func(p match.Profile) bool { return p.SureMerges })
}

// compareLater is for a profile that the round has kept from the matcher, so that a duplicate that was evaluated meanwhile has not met it.
// The next round looks only for sure merges: a borderline one could undo what has just been restored.
func (o *outcome) compareLater(number int64, from origin) {
	o.work = append(o.work, workItem{origin: from, stage: Stage2, key: profileKey(number), reason: notCompared})
}

// sortProfiles puts each profile with members into the list of a batch that its need calls for.
func (r *round) sortProfiles(batch *match.Batch) {
	batch.Evaluate, batch.Candidates = nil, withMembers(r.candidates)
	for number, p := range r.evaluated {
		all := len(p.Records) > 0 && r.needsAll(p)
		p.RefreshOnly, p.SureMerges = !all && len(r.justLeft(number)) > 0, r.needs[number].notCompared
		switch {
		case len(p.Records) == 0:
		case all || p.RefreshOnly:
			batch.Evaluate = append(batch.Evaluate, p.Profile)
		default:
			batch.Candidates = append(batch.Candidates, p.Profile)
		}
	}
	for _, profiles := range [][]match.Profile{batch.Evaluate, batch.Candidates} {
		parallel.For(len(profiles), func(i int) { profiles[i].Precompute() })
	}
}

// awaitStage1 puts off the profiles that are about to lose something which older work of Stage1 may yet bring back.
// A source transaction that rewrites many orders removes members in one batch of Stage1, and adds them in another.
func (r *round) awaitStage1(ctx context.Context, tx *storeTx) error {
	losses := map[int64]time.Time{}
	for number := range r.evaluated {
		at := r.needs[number].leftSince
		for _, a := range r.absent[number] {
			if r.expired(a) {
				at = latest(at, a.deletedAt.Time.Add(r.settings.RememberFor()))
			}
		}
		if !at.IsZero() {
			losses[number] = at
		}
	}
	if len(losses) == 0 {
		return nil
	}
	var oldest []time.Time
	pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT since FROM identity_owed WHERE stage = 1 AND NOT parked ORDER BY since LIMIT 1)`), &oldest)
	if err := tx.flush(ctx); err != nil || len(oldest) == 0 {
		return err
	}
	for number, at := range losses {
		if !oldest[0].After(at) {
			r.postpone(number)
		}
	}
	return nil
}

// putOff takes a profile out of the round, with its work still pending.
func (r *round) putOff(number int64) {
	delete(r.evaluated, number)
	delete(r.keysOf, number)
	r.busy[number] = &profile{}
}

// postpone is putOff for work that cannot be done right away. It is not announced, so it returns in a few seconds.
func (r *round) postpone(number int64) {
	r.putOff(number)
	r.postponed[number] = true
}

// postponeAll postpones those of the profiles that the round has.
func (r *round) postponeAll(numbers []int64) {
	for _, number := range numbers {
		if r.evaluated[number] != nil {
			r.postpone(number)
		}
	}
}
