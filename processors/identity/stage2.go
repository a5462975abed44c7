package identity

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// stage2 refreshes, splits and merges profiles, and gives them their customer ids.
type stage2 struct {
	*database
	// withdrew is set by a round in which customers went or came back.
	withdrew *atomic.Bool
}

// round is one transaction of Stage2.
//
// Copies work side by side. Each locks the profiles it was asked to evaluate, reads their
// candidates without locks, and decides. It then takes the locks of those candidates that it
// wants to merge, without waiting; a merge whose candidate is taken or has changed is left to a
// later round. Finally, if another round committed meanwhile, it looks for what that one added.
type round struct {
	settings *config.Identity
	key      hashKey
	// began is the store's time at the start, and readAt its time once all members had been read.
	began, readAt time.Time

	takenWork workList
	origins   map[string]origin
	needs     map[int64]need
	// evaluated holds the locked profiles that were pending, with the rest of their families.
	// keysOf has their present keys, and absent their absent members.
	evaluated map[int64]*profile
	keysOf    map[int64][]match.Key
	absent    map[int64][]*absence
	// newcomers lists the profiles that a load has given to the round unstored.
	newcomers []*profile
	// families maps a parent to its offshoots: see reunion.go.
	families map[int64][]int64
	// busy holds the profiles whose locks were not had, or that were put off. Their work stays pending.
	busy      map[int64]*profile
	postponed map[int64]bool
	// holders lists the profiles indexed under each key in keysOf.
	holders    map[match.Key][]int64
	candidates map[int64]*profile
	// evaluatedByKey is keysOf the other way round, since holders lacks the profiles that are new or back. neighboursOf fills it.
	evaluatedByKey map[match.Key][]int64
	// locked holds the candidates to merge whose locks were had.
	locked map[int64]*profile
	// pending is the work of the profiles that the round has locked without taking it.
	pending workList
	reviews []storedReview
	// rejections includes those of which the round has read only one side.
	rejections []match.Ruling
	// anyAwaited says that the store has imported verdicts of "same" to apply, and awaited lists those that this round can.
	anyAwaited bool
	awaited    []awaitedPair
	// anyEdits says that identity_edits has entries. rollbackNumbers are for the profiles that the rollbacks create.
	anyEdits        bool
	rollbacks       []rollback
	rollbackNumbers numbers
	// revived holds the profiles of the tangles in which a lapsed confirmation holds again.
	revived map[int64]bool
	// anySealed says that the store has sealed notes.
	anySealed bool
	// large is the number of members above which a profile gets an archive.
	large int
	// ids holds the customer ids of the profiles to split, and of those that are not shown.
	ids map[int64][]issuedID
	// byHand says that the round writes a person's answer or correction.
	byHand bool
	// restoredIDs is set only when a correction is undone. It maps the anchor of a merged or detached profile to the id that it is to get back.
	restoredIDs map[string]int64
	// number is identity_totals.rounds from before any key was read.
	number int64

	profileNumbers, customerIDs numbers
}

func (s *database) newRound() *round {
	return &round{
		settings: s.settings, large: s.large, needs: map[int64]need{}, evaluated: map[int64]*profile{}, absent: map[int64][]*absence{},
		families: map[int64][]int64{}, busy: map[int64]*profile{}, postponed: map[int64]bool{}, candidates: map[int64]*profile{}, locked: map[int64]*profile{},
		revived: map[int64]bool{},
	}
}

// roundPlan is all that a round has decided.
type roundPlan struct {
	match.Plan
	reunions []reunion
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
	err := s.write(ctx, func(tx *storeTx) (err error) {
		r := s.newRound()
		tx.takePending(Stage2, keys, &r.takenWork)
		if result, err = s.evaluate(ctx, tx, r); err != nil {
			return err
		}
		return r.finish(ctx, tx, result)
	})
	if err != nil {
		return nil, err
	}
	s.committed(result)
	return result.work, nil
}

// evaluate decides about the profiles of the work that a round has taken, or takes at the next flush.
func (s stage2) evaluate(ctx context.Context, tx *storeTx, r *round) (*outcome, error) {
	batch := match.Batch{Thresholds: s.thresholds}
	if err := r.readEvaluated(ctx, tx, &batch); err != nil {
		return nil, err
	}
	for _, prepare := range []func(context.Context, *storeTx) error{r.readCandidates, r.recognise, r.readAwaited, r.prepareRollbacks} {
		if err := prepare(ctx, tx); err != nil {
			return nil, err
		}
	}
	plan, err := r.decide(ctx, tx, batch)
	if err != nil {
		return nil, err
	}
	if err := r.storeMergedWithEdited(ctx, tx, plan.Merges); err != nil {
		return nil, err
	}
	if err := r.lockCandidates(ctx, tx, plan); err != nil {
		return nil, err
	}
	return r.outcomeOf(plan), nil
}

// committed reports a round's outcome, once that is stored.
func (s stage2) committed(result *outcome) {
	result.counts.report()
	if result.withdrawn != 0 {
		s.withdrew.Store(true)
	}
}

// profileNumber gives 0, which no profile has, for a key that is no number.
func profileNumber(key string) int64 {
	number, _ := strconv.ParseInt(key, 10, 64)
	return number
}

// decide merges and splits only profiles that were read whole.
func (r *round) decide(ctx context.Context, tx *storeTx, batch match.Batch) (roundPlan, error) {
	for len(r.evaluated) > 0 {
		r.sortProfiles(&batch)
		_, inherited, err := r.readEvidence(ctx, tx, &batch)
		if err != nil {
			return roundPlan{}, err
		}
		tx.insertRejections(inherited)
		var concerned []int64
		rolledBack := r.rolledBack()
		plan := roundPlan{reunions: slices.DeleteFunc(r.findReunions(batch), func(found reunion) bool {
			return slices.ContainsFunc(found.Customers, func(number int64) bool { return rolledBack[number] })
		})}
		for _, found := range plan.reunions {
			concerned = append(concerned, found.Customers...)
		}
		decided := func(p match.Profile) bool { return rolledBack[p.ID] || slices.Contains(concerned, p.ID) }
		batch.Evaluate, batch.Candidates = slices.DeleteFunc(batch.Evaluate, decided), slices.DeleteFunc(batch.Candidates, decided)
		if asksForDecision(&batch) {
			plan.Plan = match.Decide(batch)
		}
		for _, merge := range plan.Merges {
			concerned = append(concerned, merge.Customers...)
		}
		for _, split := range plan.Splits {
			concerned = append(concerned, split.Kept.ID)
		}
		if evaluated, candidates := tx.readWhole(concerned, r.evaluated), tx.readWhole(concerned, r.candidates); !evaluated && !candidates {
			return plan, nil
		}
		if err := tx.flush(ctx); err != nil {
			return roundPlan{}, err
		}
	}
	return roundPlan{}, nil
}

// lockCandidates also reserves as many numbers and ids as the plan can need.
func (r *round) lockCandidates(ctx context.Context, tx *storeTx, plan roundPlan) error {
	var (
		wanted, withIDs []int64
		keys            []string
		offshoots       int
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
		offshoots += len(split.Detached)
		withIDs = append(withIDs, split.Kept.ID)
	}
	ids := len(plan.Merges) + offshoots
	for number, p := range r.evaluated {
		if p.customer == 0 && !merging[number] && len(p.Records) > 0 {
			ids++
		}
		if p.customer != 0 && !p.shown() {
			withIDs = append(withIDs, number)
		}
	}
	if len(withIDs) > 0 {
		r.ids = tx.readIDs(withIDs)
	}
	if len(wanted) > 0 {
		tx.readProfiles(wanted, skipLocked, r.locked)
		tx.peek(Stage2, keys, &r.pending)
	}
	tx.reserve("identity_profile_numbers", offshoots, &r.profileNumbers)
	tx.reserve("identity_customer_ids", ids, &r.customerIDs)
	return tx.flush(ctx)
}

// finish writes the outcome. Rounds pass through its end one at a time, by the lock on
// identity_totals, so of any two that overlap the later one finds out about the earlier.
func (r *round) finish(ctx context.Context, tx *storeTx, result *outcome) error {
	if err := result.keepNotes(ctx, tx); err != nil {
		return err
	}
	result.write(tx)
	tx.addPending(slices.Concat(result.work, result.unannounced))
	if len(r.evaluated) == 0 {
		return nil
	}
	var (
		previous, highestOldID int64
		recent                 withdrawals
	)
	pgdb.Scan(tx.Queue(`UPDATE identity_totals SET rounds = rounds + 1, customers = customers + $1 RETURNING rounds - 1, withdrawals, highest_old_id`,
		result.customers), &previous, &recent, &highestOldID)
	result.writeTerms(tx)
	if err := tx.flush(ctx); err != nil {
		return err
	}
	if result.withdrawn != 0 {
		recent.add(r.readAt, result.withdrawn)
		tx.Queue(`UPDATE identity_totals SET withdrawals = $1`, recent)
	}
	var (
		again, placed workList
		err           error
	)
	if previous != r.number {
		again, err = r.missed(ctx, tx, result)
	}
	if err == nil && highestOldID > 0 {
		placed, err = result.placeOldIDs(ctx, tx, highestOldID)
	}
	tx.addPending(slices.Concat(again, placed))
	result.work = slices.Concat(result.work, again, placed)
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
		if _, handled := result.successors[number]; handled || r.evaluated[number] != nil || r.comesLater(number) {
			return false
		}
		seen := r.candidates[number]
		return seen == nil || present[number] == nil || present[number].version != seen.version
	}

	var again workList
	for number, keys := range r.keysOf {
		successor, handled := result.successors[number]
		item := workItem{origin: r.origins[profileKey(number)], stage: Stage2, key: profileKey(successor)}
		if backFrom := r.needs[number].backFrom; !r.hasNewData(r.evaluated[number]) {
			item.reason, item.leftAt, handled = sameData, nullable(backFrom), handled && !backFrom.IsZero()
		}
		if handled && slices.ContainsFunc(keys, func(key match.Key) bool { return slices.ContainsFunc(holders[key], unseen) }) {
			again = append(again, item)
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
