package identity

import (
	"cmp"
	"context"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// readEvaluated locks and reads the profiles of the work that the round has taken.
func (r *round) readEvaluated(ctx context.Context, tx *storeTx, batch *match.Batch) error {
	if err := tx.flush(ctx); err != nil || len(r.takenWork) == 0 {
		return err
	}
	r.origins = r.takenWork.origins()
	r.noteNeeds(r.takenWork)
	numbers := r.storedOnly(sortedKeys(r.needs))
	tx.readProfiles(numbers, lockingFor(len(r.takenWork)), r.evaluated)
	pgdb.Scan(tx.Queue(`SELECT rounds, customers, secret, clock_timestamp(), EXISTS (SELECT FROM identity_awaited WHERE review > 0) FROM identity_totals`),
		&r.number, &batch.Customers, (*[]byte)(&r.key), &r.began, &r.anyAwaited)
	tx.queueAnyEdits(&r.anyEdits)
	pgdb.Scan(tx.Queue(`SELECT EXISTS (SELECT FROM identity_decisions WHERE profile > 0 AND sealed_note IS NOT NULL)`), &r.anySealed)
	r.queueOffshoots(tx, numbers)
	if err := r.readContents(ctx, tx, numbers, r.evaluated); err != nil {
		return err
	}
	if missing := slices.DeleteFunc(numbers, func(number int64) bool { return r.evaluated[number] != nil }); len(missing) > 0 {
		tx.readVersions(missing, "", r.busy) // the others have been merged away
		if err := tx.flush(ctx); err != nil {
			return err
		}
	}
	if err := r.readRollbacks(ctx, tx); err != nil {
		return err
	}
	if err := r.readFamilies(ctx, tx); err != nil {
		return err
	}
	if err := r.awaitStage1(ctx, tx); err != nil {
		return err
	}
	r.postponeIncompleteFamilies()
	r.keysOf = make(map[int64][]match.Key, len(r.evaluated))
	profiles := withMembers(r.evaluated)
	for i, keys := range parallel.Map(profiles, match.Profile.Keys) {
		r.keysOf[profiles[i].ID] = keys
	}
	return nil
}

// readContents reads the members, present and absent, of locked profiles.
func (r *round) readContents(ctx context.Context, tx *storeTx, numbers []int64, into map[int64]*profile) error {
	readAbsent(tx, "profile", numbers, func(a *absence) { r.absent[a.profile] = append(r.absent[a.profile], a) })
	return tx.readUnarchived(ctx, numbers, into)
}

// read returns a profile that the round has read, or nil.
func (r *round) read(number int64) *profile { return cmp.Or(r.evaluated[number], r.candidates[number]) }

// comesLater reports whether a later round will compare the profile with its candidates, so that this one need not see it.
func (r *round) comesLater(number int64) bool {
	return r.busy[number] != nil && r.needs[number].newData
}

// withMembers leaves out the profiles that have no member present.
func withMembers(profiles map[int64]*profile) []match.Profile {
	list := make([]match.Profile, 0, len(profiles))
	for _, p := range profiles {
		if len(p.Records) > 0 {
			list = append(list, p.Profile)
		}
	}
	return list
}

// readHolders needs no limit, because no key is given more than match.FanOut profiles: see outcome.index.
func (r *round) readHolders(ctx context.Context, tx *storeTx) (map[match.Key][]int64, error) {
	holders := make(map[match.Key][]int64, 4*len(r.keysOf))
	for _, keys := range r.keysOf {
		for _, key := range keys {
			holders[key] = nil
		}
	}
	if len(holders) == 0 {
		return holders, nil
	}
	var key, number int64
	pgdb.Each(tx.Queue(`SELECT key, profile FROM identity_keys WHERE key = ANY($1)`, sortedKeys(holders)), []any{&key, &number}, func() error {
		holders[match.Key(key)] = append(holders[match.Key(key)], number)
		return nil
	})
	return holders, tx.flush(ctx)
}

func (r *round) readCandidates(ctx context.Context, tx *storeTx) (err error) {
	if r.holders, err = r.readHolders(ctx, tx); err != nil {
		return err
	}
	others := map[int64]bool{}
	for _, holders := range r.holders {
		for _, number := range holders {
			if r.evaluated[number] == nil && !r.comesLater(number) {
				others[number] = true
			}
		}
	}
	if len(others) == 0 {
		return nil
	}
	wanted := sortedKeys(others)
	tx.readVersions(wanted, "", r.candidates)
	return tx.readUnarchived(ctx, wanted, r.candidates)
}

// neighboursOf lists the other profiles with members that share a key with one of some profiles. It may repeat them.
func (r *round) neighboursOf(profiles ...int64) (neighbours []*profile) {
	if r.evaluatedByKey == nil {
		r.evaluatedByKey = map[match.Key][]int64{}
		for _, number := range sortedKeys(r.keysOf) {
			for _, key := range r.keysOf[number] {
				if len(r.evaluatedByKey[key]) < match.FanOut {
					r.evaluatedByKey[key] = append(r.evaluatedByKey[key], number)
				}
			}
		}
	}
	for _, own := range profiles {
		for _, key := range r.keysOf[own] {
			for _, other := range slices.Concat(r.holders[key], r.evaluatedByKey[key]) {
				if p := r.read(other); p != nil && len(p.Records) > 0 && !slices.Contains(profiles, other) {
					neighbours = append(neighbours, p)
				}
			}
		}
	}
	return neighbours
}

// readEvidence adds the term counts and the reviewers' answers to a batch. It returns the rejections as applicable does.
func (r *round) readEvidence(ctx context.Context, tx *storeTx, batch *match.Batch) (valid, inherited []rejection, err error) {
	var persons []string
	profiles := slices.Concat(batch.Evaluate, batch.Candidates)
	for _, p := range profiles {
		for i := range p.Records {
			persons = append(persons, p.Records[i].PersonID)
		}
		for _, a := range r.absent[p.ID] {
			persons = append(persons, a.name())
		}
	}
	if asksForDecision(batch) || len(r.families) > 0 {
		var term, count int64
		terms := plain(batch.Terms())
		batch.Counts = make(map[match.Term]int, len(terms))
		pgdb.Each(tx.Queue(`SELECT term, customers FROM identity_terms WHERE term = ANY($1)`, terms), []any{&term, &count}, func() error {
			batch.Counts[match.Term(term)] = int(count)
			return nil
		})
	}
	batch.Rulings, r.reviews = r.awaitedRulings(), nil
	tx.readReviews(append(r.storedOnly(sortedKeys(r.evaluated)), sortedKeys(r.candidates)...), func(review storedReview) {
		if review.confirmed {
			batch.Rulings = append(batch.Rulings, match.Ruling{Same: true, A: review.link.A, B: review.link.B})
		}
		r.reviews = append(r.reviews, review)
	})
	rows := tx.readRejections(persons)
	pgdb.Scan(tx.Queue(`SELECT clock_timestamp()`), &r.readAt)
	if err := tx.flush(ctx); err != nil {
		return nil, nil, err
	}

	valid, inherited = applicable(*rows, profiles, r.absent)
	r.rejections = rulingsOf(slices.Concat(valid, inherited))
	for _, ruling := range r.rejections {
		if len(ruling.A) > 0 && len(ruling.B) > 0 {
			batch.Rulings = append(batch.Rulings, ruling)
		}
	}
	return valid, inherited, nil
}
