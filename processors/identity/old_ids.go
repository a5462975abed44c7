package identity

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/cutover"
)

// `customer import` stores a claim for each person: "the old system gave me id 7". An old id belongs to the profile with
// the most claims to it, and a profile shows the lowest old id that it has. Persons arrive in any order, and
// profiles merge and split, so each round of Stage2 ends by deciding anew about the old ids whose claims it has moved.
// That is part of the round's transaction, and follows the lock on identity_totals, so rounds do it one at a time.

// movableFor is how long an old id can pass to a profile with more claims, counted from its first person's
// arrival. After that the CRM relies on it, and an old order that is sold at last must not move it.
const movableFor = 24 * time.Hour

// claim is a row of identity_claims.
type claim struct {
	rowName
	// rank is the person's place in the order of person ids.
	rank  int32
	oldID int64
	// profile is 0, and arrivedAt is null, until Stage2 has seen the person.
	profile   int64
	arrivedAt pgtype.Timestamptz
	// retry says that the old id could not be moved, because another transaction had locked a profile.
	retry bool
	// splitFrom is the profile that the person was split off from in this round, or 0. It is not stored.
	splitFrom int64
}

// idMove gives an old id to a profile. from is 0 if no profile had it.
type idMove struct {
	issuedID
	from int64
}

// readClaims has the next flush add the claims that meet a condition to a map by rank.
func (tx *storeTx) readClaims(into map[int32]claim, condition string, values any) {
	var c claim
	query := tx.Queue(`SELECT rank, old_id, order_id, person_id, profile, arrived_at, retry FROM identity_claims WHERE `+condition, values)
	pgdb.Each(query, []any{&c.rank, &c.oldID, &c.orderID, &c.personID, &c.profile, &c.arrivedAt, &c.retry}, func() error {
		into[c.rank] = c
		return nil
	})
}

// placeOldIDs gives each old id whose claims have moved to the profile that has most of them. Call
// it after the outcome is written. Ids up to highest are old ones. It returns the work that follows.
func (o *outcome) placeOldIDs(ctx context.Context, tx *storeTx, highest int64) (workList, error) {
	changed, err := o.readChangedClaims(ctx, tx)
	if err != nil {
		return nil, err
	}
	moves, err := o.findIDMoves(ctx, tx, changed)
	if err != nil {
		return nil, err
	}

	// A profile that was just given a new id may have an old one to show instead, as after a merge.
	concerned := map[int64]bool{}
	for _, id := range o.issued {
		concerned[id.profile] = true
	}
	for _, c := range changed {
		concerned[c.profile] = true
	}
	for _, m := range moves {
		concerned[m.profile], concerned[m.from] = true, true
	}
	if len(concerned) == 0 {
		return nil, nil
	}
	p := &idPlacement{highest: highest, profiles: map[int64]*profile{}, lostID: map[int64]bool{}, gainedID: map[int64]bool{}, origin: o.originOf(sortedKeys(o.needs)...)}
	tx.readProfiles(sortedKeys(concerned), skipLocked, p.profiles)
	p.ids = tx.readIDs(sortedKeys(concerned))
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}

	blocked := p.move(tx, moves)
	for rank, c := range changed {
		if c.retry = blocked[c.oldID]; c.retry {
			p.work = append(p.work, workItem{origin: p.origin, stage: Stage2, key: profileKey(c.profile), reason: sameData})
		}
		changed[rank] = c
	}
	tx.updateClaims(changed)
	err = p.showIDs(ctx, tx, o.issued)
	return p.work, err
}

// readChangedClaims returns, as they are to be, the claims whose persons have arrived or are in another profile, and those to retry.
func (o *outcome) readChangedClaims(ctx context.Context, tx *storeTx) (map[int32]claim, error) {
	profileOf, orderOf := map[rowName]int64{}, map[string]string{}
	for _, p := range o.results {
		for i := range p.Records {
			r := &p.Records[i]
			profileOf[rowName{r.OrderID, r.PersonID}], orderOf[r.PersonID] = p.ID, r.OrderID
		}
	}
	for _, a := range o.movedAbsent {
		profileOf[rowName{personID: a.name()}] = a.profile
	}
	claims := map[int32]claim{}
	tx.readClaims(claims, `person_id = ANY($1)`, slices.Sorted(maps.Keys(orderOf)))
	tx.readClaims(claims, `profile <> 0 AND profile = ANY($1)`, sortedKeys(o.successors))
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	changed := map[int32]claim{}
	for rank, before := range claims {
		c := before
		c.orderID = cmp.Or(c.orderID, orderOf[c.personID])
		c.profile = cmp.Or(profileOf[c.rowName], o.successors[c.profile], c.profile)
		if successor := o.successors[before.profile]; successor != c.profile {
			c.splitFrom = successor
		}
		if c != before || c.retry && o.successors[before.profile] != 0 {
			changed[rank] = c
		}
	}
	return changed, nil
}

// findIDMoves decides about the old ids of the changed claims.
func (o *outcome) findIDMoves(ctx context.Context, tx *storeTx, changed map[int32]claim) (moves []idMove, err error) {
	if len(changed) == 0 {
		return nil, nil
	}
	byOldID := map[int64][]claim{}
	for _, c := range changed {
		byOldID[c.oldID] = nil
	}
	var oldID, number int64
	claims, holders := map[int32]claim{}, map[int64]int64{}
	tx.readClaims(claims, `old_id = ANY($1) AND (SELECT true FROM identity_profiles p WHERE p.profile = identity_claims.profile)`, sortedKeys(byOldID))
	pgdb.Each(tx.Queue(`SELECT customer, profile FROM identity_ids WHERE customer = ANY($1)`, sortedKeys(byOldID)), []any{&oldID, &number}, func() error {
		holders[oldID] = number
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	maps.Copy(claims, changed)
	for _, rank := range slices.Sorted(maps.Keys(claims)) {
		byOldID[claims[rank].oldID] = append(byOldID[claims[rank].oldID], claims[rank])
	}
	for _, oldID := range sortedKeys(byOldID) {
		counted := countedClaims(byOldID[oldID], holders[oldID], o.readAt)
		if len(counted) == 0 {
			continue
		}
		if winner := winningClaim(counted); winner.profile != holders[oldID] {
			moves = append(moves, idMove{issuedID{customer: oldID, profile: winner.profile, anchor: winner.personID}, holders[oldID]})
		}
	}
	return moves, nil
}

// countedClaims picks, of the claims to one old id, those that count. holder is the profile that has the id, or 0.
// After movableFor, only a split of its holder can move the id, so only the claims in the profiles of that split count.
func countedClaims(claims []claim, holder int64, now time.Time) []claim {
	var firstArrival time.Time // zero, and so long ago, if all who came earlier are forgotten
	splitFrom := map[int64]int64{}
	for _, c := range claims {
		firstArrival = earliest(firstArrival, c.arrivedAt.Time)
		splitFrom[c.profile] = max(splitFrom[c.profile], c.splitFrom)
	}
	if holder == 0 || now.Sub(firstArrival) < movableFor {
		return claims
	}
	whole := func(number int64) int64 { return cmp.Or(splitFrom[number], number) }
	return slices.DeleteFunc(claims, func(c claim) bool { return whole(c.profile) != whole(holder) })
}

// winningClaim takes the claims to one old id by rank, and returns the first of those in the profile that has the most.
func winningClaim(claims []claim) claim {
	profiles := make([]int64, len(claims))
	for i, c := range claims {
		profiles[i] = c.profile
	}
	return claims[slices.Index(profiles, cutover.LargerGroup(profiles))]
}

func (tx *storeTx) updateClaims(claims map[int32]claim) {
	var (
		ranks    []int32
		orders   []string
		profiles []int64
		retries  []bool
	)
	for rank, c := range claims {
		ranks, orders, profiles, retries = append(ranks, rank), append(orders, c.orderID), append(profiles, c.profile), append(retries, c.retry)
	}
	if len(ranks) > 0 {
		tx.Queue(`
			UPDATE identity_claims t SET (order_id, profile, retry, arrived_at) = (n.order_id, n.profile, n.retry, coalesce(t.arrived_at, now()))
			FROM unnest($1::integer[], $2::text[], $3::bigint[], $4::boolean[]) n (rank, order_id, profile, retry)
			WHERE t.rank = ANY($1) AND t.rank = n.rank`, ranks, orders, profiles, retries)
	}
}
