package identity

import (
	"maps"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// importTables hold what was imported about persons. A row names a member, present or absent. With an
// empty order_id and a person id of the source, it is about whichever member comes to have that id.
var importTables = []string{"identity_claims", "identity_awaited"}

// rewriteImports has imported rows follow their members, as the anchors of ids do.
func (r *reassignment) rewriteImports(tx *storeTx) {
	var fromOrders, fromPersons, toOrders, toPersons []string
	for from, m := range r.byName {
		to := m.to
		if replacement := r.vacancies[to.personID].replacement(to.personID, nil); replacement != nil && !isAbsent(to.personID) {
			to = replacement.name() // the row was corrected into somebody else
		}
		fromOrders, fromPersons = append(fromOrders, from.orderID), append(fromPersons, from.personID)
		toOrders, toPersons = append(toOrders, to.orderID), append(toPersons, to.personID)
	}
	for _, table := range importTables {
		tx.Queue(`
			UPDATE `+table+` t SET (order_id, person_id) = (m.to_order, m.to_person)
			FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]) m (from_order, from_person, to_order, to_person)
			WHERE t.person_id = ANY($2) AND t.person_id = m.from_person AND t.order_id IN (m.from_order, '')`, fromOrders, fromPersons, toOrders, toPersons)
	}
}

// forgetImports deletes what was imported about forgotten members. It must come before the ids of emptied
// profiles are deleted: the claims to those go too, so that a forgotten customer's id passes to no other profile.
func (o *outcome) forgetImports(tx *storeTx) {
	if names := slices.Collect(maps.Keys(o.forgotten)); len(names) > 0 {
		tx.Queue(`DELETE FROM identity_claims WHERE person_id = ANY($1)`, names)
		tx.Queue(`DELETE FROM identity_awaited WHERE review = ANY(ARRAY(SELECT review FROM identity_awaited WHERE person_id = ANY($1)))`, names)
	}
	if len(o.emptied) > 0 {
		tx.Queue(`DELETE FROM identity_claims WHERE profile <> 0 AND old_id = ANY(ARRAY(SELECT customer FROM identity_ids WHERE profile = ANY($1)))`, o.emptied)
	}
}

// withSameData widens the imported rejections whose two persons are both in a profile,
// given its members' rows. As with a reviewer's, each side also gets the members with
// identical data. The split would otherwise be free to leave them with the other.
func withSameData(rows []rejection, p match.Profile) (added []rejection) {
	for _, row := range rows {
		if row.orderID != "" {
			continue
		}
		opposite := slices.IndexFunc(rows, func(other rejection) bool { return other.review == row.review && other.a != row.a })
		if opposite < 0 {
			continue
		}
		dataOf := func(personID string) person.Person {
			return p.Records[slices.IndexFunc(p.Records, func(r match.Record) bool { return r.PersonID == personID })].Person
		}
		own := dataOf(row.personID)
		if own == dataOf(rows[opposite].personID) {
			continue
		}
		for i := range p.Records {
			r := &p.Records[i]
			if r.Person == own && !slices.ContainsFunc(rows, func(other rejection) bool { return other.review == row.review && other.personID == r.PersonID }) {
				added = append(added, rejection{rowName{r.OrderID, r.PersonID}, row.rejectionSide})
			}
		}
	}
	return added
}
