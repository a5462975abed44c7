package identity

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// idPlacement moves old ids between profiles, and chooses the id that each of those shows.
type idPlacement struct {
	highest int64
	// profiles holds the profiles that could be locked, and ids all the ids of each.
	profiles         map[int64]*profile
	ids              map[int64][]issuedID
	lostID, gainedID map[int64]bool
	origin           origin
	work             workList
}

// move carries out the moves, and returns the old ids that have to wait for a lock.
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
			issued = append(issued, issuedID{customer: shown, profile: number, anchor: anchors[number]})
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

// withID returns a customer's summary with another id. The empty summary of a withdrawn customer stays empty.
func withID(summary string, id int64) (string, error) {
	if summary == "" {
		return "", nil
	}
	var customer analytics.Customer
	err := json.Unmarshal([]byte(summary), &customer)
	customer.ID = id
	return customer.Encode(), err
}
