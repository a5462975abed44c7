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

// round is one transaction of Stage2.
//
// Copies work side by side. Each locks the profiles it was asked to look at, reads their
// candidates without locks, and decides. It then takes the locks of those candidates that it
// wants to merge, without waiting; a merge whose candidate is taken or has changed is left to a
// later round. Finally, if another round committed meanwhile, it looks for what that one added.
type round struct {
	claimed debts
	// look holds the locked profiles that are owed a look, and keysOf their present keys.
	look   map[int64]*profile
	keysOf map[int64][]match.Key
	// busy holds those whose locks were not had. They stay owed, and play no part in this round.
	busy map[int64]*profile
	// holders lists the profiles indexed under each of those keys.
	holders    map[match.Key][]int64
	candidates map[int64]*profile
	// locked holds the candidates to merge whose locks were had, and pending their own debts.
	locked  map[int64]*profile
	pending debts
	reviews []storedReview
	// rejections includes those of which the round has read only one side.
	rejections []match.Ruling
	// large is the number of members above which a profile gets a shelf.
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
func (s *Store) resolve(ctx context.Context, keys []string) (debts, error) {
	return inHalves(keys, pgdb.IdleLimit, func(keys []string) (debts, error) { return s.resolveAtOnce(ctx, keys) })
}

// inHalves divides a batch whose work failed after the limit had passed. The server ends a
// transaction that waits so long for a decision, and would do so again at the same size. The clock
// tells that case, since the client may see no more than a broken connection.
func inHalves(keys []string, limit time.Duration, work func([]string) (debts, error)) (debts, error) {
	began := time.Now()
	owed, err := work(keys)
	if err == nil || len(keys) < 2 || time.Since(began) < limit {
		return owed, err
	}
	if owed, err = inHalves(keys[:len(keys)/2], limit, work); err != nil {
		return owed, err
	}
	more, err := inHalves(keys[len(keys)/2:], limit, work)
	return append(owed, more...), err
}

func (s *Store) resolveAtOnce(ctx context.Context, keys []string) (debts, error) {
	var result *outcome
	err := s.write(ctx, func(q *session) error {
		r := &round{large: s.large, look: map[int64]*profile{}, busy: map[int64]*profile{}, candidates: map[int64]*profile{}, locked: map[int64]*profile{}}
		batch := match.Batch{Thresholds: s.thresholds}
		if err := r.readLook(ctx, q, keys, &batch); err != nil {
			return err
		}
		if err := r.readCandidates(ctx, q, &batch); err != nil {
			return err
		}
		plan, err := r.decide(ctx, q, batch)
		if err != nil {
			return err
		}
		if err := r.lockCandidates(ctx, q, plan); err != nil {
			return err
		}
		result = r.settle(plan)
		return r.finish(ctx, q, result)
	})
	if err != nil {
		return nil, err
	}
	result.counts.report()
	return result.owed, nil
}

// profileNumber gives 0, which no profile has, for a key that is no number.
func profileNumber(key string) int64 {
	number, _ := strconv.ParseInt(key, 10, 64)
	return number
}

func (r *round) readLook(ctx context.Context, q *session, keys []string, batch *match.Batch) error {
	q.claim(Stage2, keys, &r.claimed)
	if err := q.flush(ctx); err != nil || len(r.claimed) == 0 {
		return err
	}
	var owed []int64
	for _, d := range r.claimed {
		owed = append(owed, profileNumber(d.key))
	}
	q.readProfiles(owed, lockingFor(len(owed)), r.look)
	pgdb.Scan(q.Queue(`SELECT rounds, customers FROM identity_totals`), &r.number, &batch.Customers)
	if err := q.readUnshelved(ctx, owed, r.look); err != nil {
		return err
	}
	batch.Look = inhabited(r.look)
	r.keysOf = make(map[int64][]match.Key, len(batch.Look))
	for _, p := range batch.Look {
		r.keysOf[p.ID] = p.Keys()
	}
	if missing := slices.DeleteFunc(owed, func(number int64) bool { return r.look[number] != nil }); len(missing) > 0 {
		q.readVersions(missing, "", r.busy) // the others have been merged away
	}
	return q.flush(ctx)
}

// inhabited leaves out profiles that have lost their last member and are yet to be deleted.
func inhabited(profiles map[int64]*profile) []match.Profile {
	list := make([]match.Profile, 0, len(profiles))
	for _, p := range profiles {
		if len(p.Records) > 0 {
			list = append(list, p.Profile)
		}
	}
	return list
}

// readHolders needs no limit, because no key is given more than match.FanOut profiles: see outcome.index.
func (r *round) readHolders(ctx context.Context, q *session) (map[match.Key][]int64, error) {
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
	pgdb.Each(q.Queue(`SELECT key, profile FROM identity_keys WHERE key = ANY($1)`, sortedKeys(holders)), []any{&key, &number}, func() error {
		holders[match.Key(key)] = append(holders[match.Key(key)], number)
		return nil
	})
	return holders, q.flush(ctx)
}

func (r *round) readCandidates(ctx context.Context, q *session, batch *match.Batch) (err error) {
	if r.holders, err = r.readHolders(ctx, q); err != nil {
		return err
	}
	others := map[int64]bool{}
	for _, holders := range r.holders {
		for _, number := range holders {
			if r.look[number] == nil && r.busy[number] == nil {
				others[number] = true
			}
		}
	}
	if len(others) > 0 {
		wanted := sortedKeys(others)
		q.readVersions(wanted, "", r.candidates)
		err = q.readUnshelved(ctx, wanted, r.candidates)
	}
	batch.Candidates = inhabited(r.candidates)
	return err
}

func (r *round) readEvidence(ctx context.Context, q *session, batch *match.Batch) error {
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
	pgdb.Each(q.Queue(`SELECT term, customers FROM identity_terms WHERE term = ANY($1)`, terms), []any{&term, &count}, func() error {
		batch.Counts[match.Term(term)] = int(count)
		return nil
	})
	q.readReviews(profiles, func(review storedReview) {
		if review.confirmed {
			batch.Rulings = append(batch.Rulings, match.Ruling{Same: true, A: review.link.A, B: review.link.B})
		}
		r.reviews = append(r.reviews, review)
	})
	var rejection match.Ruling
	query := q.Queue(`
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
	return q.flush(ctx)
}

// lockCandidates also reserves as many numbers and ids as the plan can need.
func (r *round) lockCandidates(ctx context.Context, q *session, plan match.Plan) error {
	var (
		wanted, splitting []int64
		keys              []string
		parts             int
	)
	merging := map[int64]bool{}
	for _, merge := range plan.Merges {
		for _, number := range merge.Customers {
			if merging[number] = true; r.look[number] == nil {
				wanted, keys = append(wanted, number), append(keys, profileKey(number))
			}
		}
	}
	for _, split := range plan.Splits {
		parts += len(split.Detached)
		splitting = append(splitting, split.Kept.ID)
	}
	if len(splitting) > 0 {
		r.ids = q.readIDs(splitting)
	}
	ids := len(plan.Merges) + parts
	for number, p := range r.look {
		if p.customer == 0 && !merging[number] {
			ids++
		}
	}
	if len(wanted) > 0 {
		q.readProfiles(wanted, skipLocked, r.locked)
		q.peek(Stage2, keys, &r.pending)
	}
	q.reserve("identity_profile_numbers", parts, &r.profileNumbers)
	q.reserve("identity_customer_ids", ids, &r.customerIDs)
	return q.flush(ctx)
}

// finish writes the outcome. Rounds pass through its end one at a time, by the lock on
// identity_totals, so of any two that overlap the later one finds out about the earlier.
func (r *round) finish(ctx context.Context, q *session, result *outcome) error {
	result.write(q)
	q.owe(result.owed)
	if len(r.look) == 0 {
		return nil
	}
	var previous int64
	pgdb.Scan(q.Queue(`UPDATE identity_totals SET rounds = rounds + 1, customers = customers + $1 RETURNING rounds - 1`, result.customers), &previous)
	result.writeTerms(q)
	if err := q.flush(ctx); err != nil || previous == r.number {
		return err
	}
	again, err := r.missed(ctx, q, result)
	q.owe(again)
	result.owed = append(result.owed, again...)
	return err
}

// missed owes another look to each profile that now shares a key with one that this round did not
// see, or saw in an older state. Otherwise two duplicates that arrive at once would never meet.
func (r *round) missed(ctx context.Context, q *session, result *outcome) (debts, error) {
	present := map[int64]*profile{}
	q.readVersions(sortedKeys(r.candidates), "", present)
	holders, err := r.readHolders(ctx, q)
	if err != nil {
		return nil, err
	}
	unseen := func(number int64) bool {
		if _, handled := result.successors[number]; handled || r.look[number] != nil || r.busy[number] != nil {
			return false
		}
		seen := r.candidates[number]
		return seen == nil || present[number] == nil || present[number].version != seen.version
	}

	var again debts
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
