package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/cutover"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// `customer import` stores a claim for each person: "the old system gave me id 7". An old id belongs to the profile with
// the most claims to it, and a profile shows the lowest old id that it has. Persons arrive in any order, and
// profiles merge and split, so each round of Stage2 ends by deciding anew about the old ids whose claims it has moved.
// That is part of the round's transaction, and follows the lock on identity_totals, so rounds do it one at a time.

// lateAfter is how long after an old id's first person others can arrive and take it to another
// customer. By then the CRM relies on the id, and an old order that is sold at last must not move it.
const lateAfter = 24 * time.Hour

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

// placeOldIDs must follow the writing of the outcome. Ids up to highest are old ones. It returns the work that follows.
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
		if c != before || c.retry && o.successors[before.profile] != 0 {
			changed[rank] = c
		}
	}
	return changed, nil
}

// findIDMoves decides about the old ids of the changed claims. It deletes the claims that have come too late.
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
		counted, late := separateLate(byOldID[oldID], o.readAt)
		for _, c := range late {
			delete(changed, c.rank)
			tx.Queue(`DELETE FROM identity_claims WHERE rank = $1`, c.rank)
		}
		if winner := winningClaim(counted); winner.profile != holders[oldID] {
			moves = append(moves, idMove{issuedID{oldID, winner.profile, winner.personID}, holders[oldID]})
		}
	}
	return moves, nil
}

// separateLate takes the claims to one old id.
func separateLate(claims []claim, now time.Time) (counted, late []claim) {
	settled := slices.ContainsFunc(claims, func(c claim) bool { return c.arrivedAt.Valid && now.Sub(c.arrivedAt.Time) > lateAfter })
	for _, c := range claims {
		if settled && !c.arrivedAt.Valid {
			late = append(late, c)
		} else {
			counted = append(counted, c)
		}
	}
	return counted, late
}

// winningClaim takes the claims to one old id by rank, and returns the first one of the larger part.
func winningClaim(claims []claim) claim {
	profiles := make([]int64, len(claims))
	for i, c := range claims {
		profiles[i] = c.profile
	}
	return claims[slices.Index(profiles, cutover.LargerPart(profiles))]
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

// idPlacement moves old ids between profiles, and chooses the id that each of those shows.
type idPlacement struct {
	highest int64
	// profiles holds those whose locks were had, and ids all the ids of each.
	profiles         map[int64]*profile
	ids              map[int64][]issuedID
	lostID, gainedID map[int64]bool
	origin           origin
	work             workList
}

// move returns the old ids that have to wait for a lock.
func (p *idPlacement) move(tx *storeTx, moves []idMove) (blocked map[int64]bool) {
	var issued, moved []issuedID
	blocked = map[int64]bool{}
	for _, m := range moves {
		switch {
		case p.profiles[m.profile] == nil || m.from != 0 && p.profiles[m.from] == nil:
			blocked[m.customer] = true
			continue
		case m.from == 0:
			issued = append(issued, m.issuedID)
		default:
			moved, p.lostID[m.from] = append(moved, m.issuedID), true
			p.ids[m.from] = slices.DeleteFunc(p.ids[m.from], func(id issuedID) bool { return id.customer == m.customer })
		}
		p.ids[m.profile], p.gainedID[m.profile] = append(p.ids[m.profile], m.issuedID), true
	}
	tx.insertIDs(issued)
	tx.updateIDs(moved)
	return blocked
}

// idToShow is the lowest of a profile's old ids, or else the id that it shows now, or else its newest. It is 0 if the profile has none left.
func idToShow(ids []issuedID, present, highestOld int64) (shown int64) {
	var lowest int64
	for _, id := range ids {
		lowest = olderID(lowest, id.customer)
		if shown != present && (id.customer == present || id.customer > shown) {
			shown = id.customer
		}
	}
	if lowest <= highestOld {
		return lowest
	}
	return shown
}

// showIDs gives each profile the id that it is to show, and tells analytics. justIssued are this round's new ids.
// Nobody has seen those, so one that an old id displaces is deleted instead of becoming an alias.
func (p *idPlacement) showIDs(ctx context.Context, tx *storeTx, justIssued []issuedID) error {
	unseen := map[int64]bool{}
	for _, id := range justIssued {
		unseen[id.customer] = true
	}
	var fresh numbers
	anchors := p.resendOrders(tx)
	tx.reserve("identity_customer_ids", len(p.lostID), &fresh)
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var (
		issued                          []issuedID
		changed, shownIDs, discardedIDs []int64
		summaries                       []string
	)
	for _, number := range sortedKeys(p.profiles) {
		before := p.profiles[number]
		shown := idToShow(p.ids[number], before.customer, p.highest)
		if shown == before.customer && !p.lostID[number] && !p.gainedID[number] {
			continue
		}
		if shown == 0 {
			shown = fresh.next()
			issued = append(issued, issuedID{shown, number, anchors[number]})
		}
		for _, id := range p.ids[number] {
			if unseen[id.customer] && id.customer != shown {
				discardedIDs = append(discardedIDs, id.customer)
			} else {
				p.work.add(Analytics, customerKey(id.customer), p.origin)
			}
		}
		summary, err := withID(before.summary, shown)
		if err != nil {
			return err
		}
		changed, shownIDs, summaries = append(changed, number), append(shownIDs, shown), append(summaries, summary)
	}
	if len(changed) > 0 {
		tx.insertIDs(issued)
		tx.Queue(`DELETE FROM identity_ids WHERE customer = ANY($1)`, discardedIDs)
		tx.Queue(`
			UPDATE identity_profiles t SET (version, customer, summary) = (t.version + 1, n.customer, n.summary)
			FROM unnest($1::bigint[], $2::bigint[], $3::text[]) n (profile, customer, summary)
			WHERE t.profile = ANY($1) AND t.profile = n.profile`, changed, shownIDs, summaries)
	}
	return nil
}

// resendOrders has analytics write again the orders of the profiles that lost an id, as they may still show it.
// It returns a map that the next flush fills with one person of each such profile.
func (p *idPlacement) resendOrders(tx *storeTx) map[int64]string {
	var m member
	persons := map[int64]string{}
	if len(p.lostID) > 0 {
		query := tx.Queue(`SELECT profile, order_id, person_id FROM identity_members WHERE profile = ANY($1)`, sortedKeys(p.lostID))
		pgdb.Each(query, []any{&m.profile, &m.orderID, &m.personID}, func() error {
			persons[m.profile] = m.personID
			p.work.add(Analytics, orderKey(m.orderID), p.origin)
			return nil
		})
	}
	return persons
}

// withID leaves the empty summary of a withdrawn customer empty.
func withID(summary string, id int64) (string, error) {
	if summary == "" {
		return "", nil
	}
	var customer analytics.Customer
	err := json.Unmarshal([]byte(summary), &customer)
	customer.ID = id
	return customer.Encode(), err
}
