package identity

import (
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// issuedID is a row of identity_ids.
type issuedID struct {
	customer, profile int64
	anchor            string
	// staysWithAnchor says that the customer has members who may have joined only because of wrong
	// data. If matching splits it, the id goes with its anchor and not with the largest group.
	staysWithAnchor bool
}

// anchorOf returns the person to whom a profile's new id is tied, and whom that id
// follows in a split. It picks the last record, which after a merge is the oldest.
func anchorOf(p match.Profile) string { return p.Records[len(p.Records)-1].PersonID }

// followAnchors moves each retired id of a split profile to the profile that now has its anchor. profileOf
// maps the persons who left to their new profiles. The present id stays, with another anchor if need be.
func (o *outcome) followAnchors(present int64, kept match.Profile, profileOf map[string]int64, from origin) {
	left := false
	for _, id := range o.ids[kept.ID] {
		switch home, moved := profileOf[id.anchor]; {
		case !moved:
			continue
		case id.customer == present:
			id.anchor = anchorOf(kept)
		default:
			id.profile, left = home, true
		}
		o.repointed = append(o.repointed, id)
	}
	if left {
		o.work.resend(o.ids[kept.ID], ordersOf(kept), from)
	}
}

func ordersOf(profiles ...match.Profile) (orders []string) {
	for _, p := range profiles {
		orders = append(orders, orderIDs(p.Records)...)
	}
	return orders
}

// resend has Analytics write some ids and orders again. A profile that gives one of its ids to another needs that for all of its
// own: analytics may not have heard of the merge that retired that id, and would then move along all that still has it.
func (d *workList) resend(ids []issuedID, orders []string, from origin) {
	for _, id := range ids {
		d.add(Analytics, customerKey(id.customer), from)
	}
	for _, order := range orders {
		d.add(Analytics, orderKey(order), from)
	}
}

// readIDs returns a map that the next flush fills with the ids of each profile.
func (tx *storeTx) readIDs(profiles []int64) map[int64][]issuedID {
	var id issuedID
	ids := map[int64][]issuedID{}
	query := tx.Queue(`SELECT customer, profile, anchor, stays_with_anchor FROM identity_ids WHERE profile = ANY($1)`, profiles)
	pgdb.Each(query, []any{&id.customer, &id.profile, &id.anchor, &id.staysWithAnchor}, func() error {
		ids[id.profile] = append(ids[id.profile], id)
		return nil
	})
	return ids
}

func (tx *storeTx) insertIDs(ids []issuedID) {
	insert(tx, "identity_ids", "customer, profile, anchor", ids, func(id *issuedID) []any { return []any{id.customer, id.profile, id.anchor} })
}

func (tx *storeTx) updateIDs(ids []issuedID) {
	if len(ids) == 0 {
		return
	}
	customers, profiles, anchors, stay := make([]int64, len(ids)), make([]int64, len(ids)), make([]string, len(ids)), make([]bool, len(ids))
	for i, id := range ids {
		customers[i], profiles[i], anchors[i], stay[i] = id.customer, id.profile, id.anchor, id.staysWithAnchor
	}
	tx.Queue(`
		UPDATE identity_ids t SET profile = n.profile, anchor = n.anchor, stays_with_anchor = n.stays
		FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::boolean[]) n (customer, profile, anchor, stays)
		WHERE t.customer = ANY($1) AND t.customer = n.customer`, customers, profiles, anchors, stay)
}
