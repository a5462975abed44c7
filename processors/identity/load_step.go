package identity

import (
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// A step of a load is a batch of Stage1 and a round of Stage2 in one transaction. What Stage1 would store for Stage2 to read
// passes in memory: the work, and the new profiles with their members. Such a profile is "unstored" until the round's
// outcome is written. If it has been merged by then it never gets a row, and its members are stored with their final profile.

// loadStep does one step, and returns the work that follows from it.
func (s stage2) loadStep(ctx context.Context, orders []string) (workList, error) {
	var (
		batch  *stage1Batch
		result *outcome
	)
	err := s.write(ctx, func(tx *storeTx) (err error) {
		defer tx.keepAlive(ctx)()
		batch = s.newStage1Batch()
		batch.loading = true
		if err := (stage1{s.database}).run(ctx, tx, orders, batch); err != nil {
			return err
		}
		r := s.newRound()
		if err := r.takeOver(tx, batch); err != nil {
			return err
		}
		if result, err = s.evaluate(ctx, tx, r); err != nil {
			return err
		}
		return r.finish(ctx, tx, result)
	})
	if err != nil {
		return nil, err
	}
	batch.counts.report()
	s.committed(result)
	return append(batch.work, result.work...), nil
}

// keepForRound takes out of what a batch is to write all that a load's round gets in memory.
func (b *stage1Batch) keepForRound() {
	b.unstored = make(map[int64]*profile, len(b.created))
	profiles := make([]profile, len(b.created))
	for i, number := range b.created {
		profiles[i].ID, b.unstored[number] = number, &profiles[i]
	}
	var (
		stored   []member
		recorded workList
	)
	for _, m := range b.insert {
		if p := b.unstored[m.profile]; p != nil {
			p.unstored = append(p.unstored, m)
		} else {
			stored = append(stored, m)
		}
	}
	b.roundWork = slices.DeleteFunc(b.work, func(item workItem) bool {
		if item.stage != Stage2 {
			recorded = append(recorded, item)
		}
		return item.stage != Stage2
	})
	b.created, b.insert, b.work = nil, stored, recorded
}

// takeOver gives the round a batch's work and unstored profiles. It also takes what else is pending for the stored ones.
func (r *round) takeOver(tx *storeTx, b *stage1Batch) error {
	r.evaluated, r.takenWork = b.unstored, b.roundWork
	for _, number := range sortedKeys(b.unstored) {
		r.newcomers = append(r.newcomers, b.unstored[number])
	}
	b.unstored, b.roundWork = nil, nil
	stored := slices.DeleteFunc(r.takenWork.keys(Stage2), func(key string) bool { return r.evaluated[profileNumber(key)] != nil })
	tx.takePending(Stage2, stored, &r.takenWork)
	return errors.Join(parallel.Map(r.newcomers, func(p *profile) (err error) {
		p.Records = make([]match.Record, len(p.unstored))
		for i := range p.unstored {
			if p.Records[i], err = p.unstored[i].record(); err != nil {
				return err
			}
		}
		p.Precompute()
		return nil
	})...)
}

// storedOnly leaves out the numbers of unstored profiles, which no row of the store names.
func (r *round) storedOnly(numbers []int64) []int64 {
	return slices.DeleteFunc(numbers, func(number int64) bool {
		p := r.evaluated[number]
		return p != nil && p.unstored != nil
	})
}

// storeAsNew writes those of the profiles that are unstored as Stage1 would have, for statements that must find them in the store.
func (tx *storeTx) storeAsNew(profiles []*profile) {
	var (
		numbers []int64
		members []member
	)
	for _, p := range profiles {
		if p.unstored != nil {
			numbers, members, p.unstored = append(numbers, p.ID), append(members, p.unstored...), nil
		}
	}
	tx.insertNewProfiles(numbers)
	tx.insertMembers(members)
}

// storeMergedWithEdited stores the newcomers whose merges are to be logged: see logRegrouped.
func (r *round) storeMergedWithEdited(ctx context.Context, tx *storeTx, merges []match.Merge) error {
	if !r.anyEdits || len(r.newcomers) == 0 {
		return nil
	}
	var merged, edited []int64
	for _, merge := range merges {
		merged = append(merged, merge.Customers...)
	}
	pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT profile FROM unnest($1::bigint[]) p (profile) WHERE `+profileHasEdits+` ORDER BY 1)`, r.storedOnly(merged)), &edited)
	if err := tx.flush(ctx); err != nil {
		return err
	}
	isLogged := func(number int64) bool {
		_, found := slices.BinarySearch(edited, number)
		return found || len(r.absent[number]) > 0
	}
	var profiles []*profile
	for _, merge := range merges {
		if slices.ContainsFunc(merge.Customers, isLogged) {
			for _, number := range merge.Customers {
				profiles = append(profiles, r.read(number))
			}
		}
	}
	tx.storeAsNew(profiles)
	return nil
}

// writeNewcomers stores the members of the unstored profiles. A profile that the round has put off is stored as it came.
func (o *outcome) writeNewcomers(tx *storeTx) {
	var (
		putOff  []*profile
		members = make([]member, 0, 2*len(o.newcomers))
	)
	for _, p := range o.newcomers {
		successor, handled := o.successors[p.ID]
		if !handled {
			putOff = append(putOff, p)
			continue
		}
		for _, m := range p.unstored {
			m.profile = successor
			members = append(members, m)
		}
	}
	tx.storeAsNew(putOff)
	tx.insertMembers(members)
}
