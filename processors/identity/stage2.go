package identity

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// stage2 refreshes, splits and merges profiles, and gives them their customer ids.
type stage2 struct{ *database }

// round is one transaction of Stage2.
//
// Copies work side by side. Each locks the profiles it was asked to evaluate, reads their
// candidates without locks, and decides. It then takes the locks of those candidates that it
// wants to merge, without waiting; a merge whose candidate is taken or has changed is left to a
// later round. Finally, if another round committed meanwhile, it looks for what that one added.
type round struct {
	claimed workList
	// evaluated holds the locked profiles that were pending, and keysOf their present keys.
	evaluated map[int64]*profile
	keysOf    map[int64][]match.Key
	// busy holds those whose locks were not had. They stay pending, and play no part in this round.
	busy map[int64]*profile
	// holders lists the profiles indexed under each of those keys.
	holders    map[match.Key][]int64
	candidates map[int64]*profile
	// locked holds the candidates to merge whose locks were had, and pending their own pending work.
	locked  map[int64]*profile
	pending workList
	reviews []storedReview
	// rejections includes those of which the round has read only one side.
	rejections []match.Ruling
	// large is the number of members above which a profile gets an archive.
	large int
	// ids holds the customer ids of the profiles to split.
	ids map[int64][]issuedID
	// number is identity_totals.rounds from before any key was read.
	number int64

	profileNumbers, customerIDs numbers
}

// storedReview is a row of identity_reviews.
type storedReview struct {
	id, profile int64
	confirmed   bool
	link        match.Link
}

// resolve is Stage2: it refreshes the given profiles and merges them with their duplicates.
func (s stage2) resolve(ctx context.Context, keys []string) (workList, error) {
	return inHalves(keys, pgdb.IdleLimit, func(keys []string) (workList, error) { return s.resolveAtOnce(ctx, keys) })
}

// inHalves divides a batch whose work failed after the limit had passed. The server ends a
// transaction that waits so long for a decision, and would do so again at the same size. The clock
// tells that case, since the client may see no more than a broken connection.
func inHalves(keys []string, limit time.Duration, handle func([]string) (workList, error)) (workList, error) {
	began := time.Now()
	work, err := handle(keys)
	if err == nil || len(keys) < 2 || time.Since(began) < limit {
		return work, err
	}
	if work, err = inHalves(keys[:len(keys)/2], limit, handle); err != nil {
		return work, err
	}
	more, err := inHalves(keys[len(keys)/2:], limit, handle)
	return append(work, more...), err
}

func (s stage2) resolveAtOnce(ctx context.Context, keys []string) (workList, error) {
	var result *outcome
	err := s.write(ctx, func(tx *storeTx) error {
		r := &round{large: s.large, evaluated: map[int64]*profile{}, busy: map[int64]*profile{}, candidates: map[int64]*profile{}, locked: map[int64]*profile{}}
		batch := match.Batch{Thresholds: s.thresholds}
		if err := r.readEvaluated(ctx, tx, keys, &batch); err != nil {
			return err
		}
		if err := r.readCandidates(ctx, tx, &batch); err != nil {
			return err
		}
		plan, err := r.decide(ctx, tx, batch)
		if err != nil {
			return err
		}
		if err := r.lockCandidates(ctx, tx, plan); err != nil {
			return err
		}
		result = r.outcomeOf(plan)
		return r.finish(ctx, tx, result)
	})
	if err != nil {
		return nil, err
	}
	result.counts.report()
	return result.work, nil
}

// profileNumber gives 0, which no profile has, for a key that is no number.
func profileNumber(key string) int64 {
	number, _ := strconv.ParseInt(key, 10, 64)
	return number
}

func (r *round) readEvaluated(ctx context.Context, tx *storeTx, keys []string, batch *match.Batch) error {
	tx.claim(Stage2, keys, &r.claimed)
	if err := tx.flush(ctx); err != nil || len(r.claimed) == 0 {
		return err
	}
	var work []int64
	for _, d := range r.claimed {
		work = append(work, profileNumber(d.key))
	}
	tx.readProfiles(work, lockingFor(len(work)), r.evaluated)
	pgdb.Scan(tx.Queue(`SELECT rounds, customers FROM identity_totals`), &r.number, &batch.Customers)
	if err := tx.readUnarchived(ctx, work, r.evaluated); err != nil {
		return err
	}
	batch.Look = withMembers(r.evaluated)
	r.keysOf = make(map[int64][]match.Key, len(batch.Look))
	for _, p := range batch.Look {
		r.keysOf[p.ID] = p.Keys()
	}
	if missing := slices.DeleteFunc(work, func(number int64) bool { return r.evaluated[number] != nil }); len(missing) > 0 {
		tx.readVersions(missing, "", r.busy) // the others have been merged away
	}
	return tx.flush(ctx)
}

// withMembers leaves out profiles that have lost their last member and are yet to be deleted.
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

func (r *round) readCandidates(ctx context.Context, tx *storeTx, batch *match.Batch) (err error) {
	if r.holders, err = r.readHolders(ctx, tx); err != nil {
		return err
	}
	others := map[int64]bool{}
	for _, holders := range r.holders {
		for _, number := range holders {
			if r.evaluated[number] == nil && r.busy[number] == nil {
				others[number] = true
			}
		}
	}
	if len(others) > 0 {
		wanted := sortedKeys(others)
		tx.readVersions(wanted, "", r.candidates)
		err = tx.readUnarchived(ctx, wanted, r.candidates)
	}
	batch.Candidates = withMembers(r.candidates)
	return err
}

func (r *round) readEvidence(ctx context.Context, tx *storeTx, batch *match.Batch) error {
	if len(batch.Look) == 0 {
		return nil
	}
	var (
		profiles []int64
		persons  []string
	)
	for _, p := range slices.Concat(batch.Look, batch.Candidates) {
		profiles = append(profiles, p.ID)
		for i := range p.Records {
			persons = append(persons, p.Records[i].PersonID)
		}
	}

	batch.Rulings, r.reviews, r.rejections = nil, nil, nil
	var term, count int64
	terms := plain(batch.Terms())
	batch.Counts = make(map[match.Term]int, len(terms))
	pgdb.Each(tx.Queue(`SELECT term, customers FROM identity_terms WHERE term = ANY($1)`, terms), []any{&term, &count}, func() error {
		batch.Counts[match.Term(term)] = int(count)
		return nil
	})
	tx.readReviews(profiles, func(review storedReview) {
		if review.confirmed {
			batch.Rulings = append(batch.Rulings, match.Ruling{Same: true, A: review.link.A, B: review.link.B})
		}
		r.reviews = append(r.reviews, review)
	})
	var rejection match.Ruling
	query := tx.Queue(`
		SELECT array_agg(person_id) FILTER (WHERE side_a), array_agg(person_id) FILTER (WHERE NOT side_a)
		FROM identity_rejections WHERE person_id = ANY($1)
		GROUP BY review`, persons)
	pgdb.Each(query, []any{&rejection.A, &rejection.B}, func() error {
		if len(rejection.A) > 0 && len(rejection.B) > 0 {
			batch.Rulings = append(batch.Rulings, rejection)
		}
		r.rejections = append(r.rejections, rejection)
		return nil
	})
	return tx.flush(ctx)
}

// lockCandidates also reserves as many numbers and ids as the plan can need.
func (r *round) lockCandidates(ctx context.Context, tx *storeTx, plan match.Plan) error {
	var (
		wanted, splitting []int64
		keys              []string
		parts             int
	)
	merging := map[int64]bool{}
	for _, merge := range plan.Merges {
		for _, number := range merge.Customers {
			if merging[number] = true; r.evaluated[number] == nil {
				wanted, keys = append(wanted, number), append(keys, profileKey(number))
			}
		}
	}
	for _, split := range plan.Splits {
		parts += len(split.Detached)
		splitting = append(splitting, split.Kept.ID)
	}
	if len(splitting) > 0 {
		r.ids = tx.readIDs(splitting)
	}
	ids := len(plan.Merges) + parts
	for number, p := range r.evaluated {
		if p.customer == 0 && !merging[number] {
			ids++
		}
	}
	if len(wanted) > 0 {
		tx.readProfiles(wanted, skipLocked, r.locked)
		tx.peek(Stage2, keys, &r.pending)
	}
	tx.reserve("identity_profile_numbers", parts, &r.profileNumbers)
	tx.reserve("identity_customer_ids", ids, &r.customerIDs)
	return tx.flush(ctx)
}

// finish writes the outcome. Rounds pass through its end one at a time, by the lock on
// identity_totals, so of any two that overlap the later one finds out about the earlier.
func (r *round) finish(ctx context.Context, tx *storeTx, result *outcome) error {
	result.write(tx)
	tx.addPending(result.work)
	if len(r.evaluated) == 0 {
		return nil
	}
	var previous int64
	pgdb.Scan(tx.Queue(`UPDATE identity_totals SET rounds = rounds + 1, customers = customers + $1 RETURNING rounds - 1`, result.customers), &previous)
	result.writeTerms(tx)
	if err := tx.flush(ctx); err != nil || previous == r.number {
		return err
	}
	again, err := r.missed(ctx, tx, result)
	tx.addPending(again)
	result.work = append(result.work, again...)
	return err
}

// missed asks for another evaluation of each profile that now shares a key with one that this round did not
// see, or saw in an older state. Otherwise two duplicates that arrive at once would never meet.
func (r *round) missed(ctx context.Context, tx *storeTx, result *outcome) (workList, error) {
	present := map[int64]*profile{}
	tx.readVersions(sortedKeys(r.candidates), "", present)
	holders, err := r.readHolders(ctx, tx)
	if err != nil {
		return nil, err
	}
	unseen := func(number int64) bool {
		if _, handled := result.successors[number]; handled || r.evaluated[number] != nil || r.busy[number] != nil {
			return false
		}
		seen := r.candidates[number]
		return seen == nil || present[number] == nil || present[number].version != seen.version
	}

	var again workList
	for number, keys := range r.keysOf {
		successor, handled := result.successors[number]
		if handled && slices.ContainsFunc(keys, func(key match.Key) bool { return slices.ContainsFunc(holders[key], unseen) }) {
			again.add(Stage2, profileKey(successor), result.origins[profileKey(number)])
		}
	}
	return again, nil
}

// sortedKeys gives a map's keys in the order in which an index is best read and written.
func sortedKeys[K ~int64, V any](m map[K]V) []int64 {
	keys := plain(slices.AppendSeq(make([]K, 0, len(m)), maps.Keys(m)))
	slices.Sort(keys)
	return keys
}
