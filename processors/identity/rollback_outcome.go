package identity

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// formerCustomers divides the members of a rollback by the customer id that they are to have, and gives that of each absent one.
// A customer whose members are all absent has no records.
func (r *round) formerCustomers(plan *rollback) (customers map[int64][]match.Record, ofAbsent map[*absence]int64) {
	customers = map[int64][]match.Record{}
	for _, number := range plan.profiles {
		p := r.evaluated[number]
		usual := r.usualID(plan, p)
		for i := range p.Records {
			id := cmp.Or(plan.formerID[nameOf(&p.Records[i])], usual)
			customers[id] = append(customers[id], p.Records[i])
		}
	}
	ofAbsent = r.formerIDsOfAbsent(plan, customers)
	for _, id := range ofAbsent {
		if _, known := customers[id]; !known {
			customers[id] = nil
		}
	}
	return customers, ofAbsent
}

// usualID is for a member without an entry, which has not been regrouped, or has come since. It stays with the others of its profile.
func (r *round) usualID(plan *rollback, p *profile) int64 {
	usual := p.customer
	for i := 0; i < len(p.Records) && usual > plan.lastID; i++ {
		usual = cmp.Or(plan.formerID[nameOf(&p.Records[i])], usual)
	}
	for _, a := range r.absent[p.ID] {
		if name := plan.absent[a.name()]; len(p.Records) == 0 && usual > plan.lastID && !plan.stillEdited[name] {
			usual = cmp.Or(plan.formerID[name], usual)
		}
	}
	return usual
}

func nameOf(r *match.Record) rowName { return rowName{r.OrderID, r.PersonID} }

// rollBack regroups the members. Ids that were issued meanwhile stay, as aliases.
func (o *outcome) rollBack(plan *rollback) {
	from := o.originOf(plan.profiles...)
	customers, ofAbsent := o.formerCustomers(plan)
	numberOf := o.profilesFor(plan, customers)
	profileOf, anchors := map[string]int64{}, map[int64]string{}
	absentRegrouped := o.moveAbsentBack(plan, ofAbsent, numberOf, profileOf, anchors)
	var results []match.Profile
	for _, id := range sortedKeys(customers) {
		result := match.Profile{ID: numberOf[id], Records: customers[id]}
		results = append(results, result)
		for i := range result.Records {
			profileOf[result.Records[i].PersonID], anchors[result.ID] = result.ID, anchorOf(result)
		}
	}

	var archive archiveState
	regrouped, newcomers := o.moveBack(plan, numberOf, profileOf) || absentRegrouped, o.hasNewcomers(plan)
	maySplit, anyStillEdited := newcomers, slices.Contains(slices.Collect(maps.Values(plan.stillEdited)), true)
	for _, number := range plan.profiles {
		p := o.evaluated[number]
		archive, maySplit = max(archive, p.archive), maySplit || o.needs[number].newData
		o.forgetSince(p, plan.since, !newcomers && len(plan.formerID) > 0)
	}
	needsMatching := maySplit || plan.newNeighbour
	o.obsoleteEdits = append(o.obsoleteEdits, plan.settledEdits()...)
	for i, id := range sortedKeys(customers) {
		before := cmp.Or(o.evaluated[results[i].ID], &profile{Profile: match.Profile{ID: results[i].ID}, evaluatedAt: o.readAt})
		if len(results[i].Records) == 0 {
			if needsMatching || anyStillEdited || id > plan.lastID {
				before.evaluatedAt = o.readAt // so it is matched when its members are back
			}
			o.hide(before)
			o.keepHidden(before, id)
			continue
		}
		before.archive, before.membersMoved = archive, regrouped
		o.save(before, derive(results[i]), id)
		if needsMatching {
			o.work.add(Stage2, profileKey(results[i].ID), from)
		} else {
			o.compareLater(results[i].ID, from)
		}
	}
	if !regrouped && !maySplit {
		return
	}
	ids := o.rollBackIDs(plan, numberOf, anchors, profileOf)
	if maySplit {
		plan.tieToFormerMembers(ids, customers)
	}
	o.repointed = append(o.repointed, ids...)
	if regrouped {
		o.work.resend(ids, ordersOf(results...), from)
	}
}

// tieToFormerMembers keeps the restored ids from going to newcomers when matching splits those off.
func (plan *rollback) tieToFormerMembers(ids []issuedID, customers map[int64][]match.Record) {
	for i, id := range ids {
		if members, restored := customers[id.customer]; restored && id.customer <= plan.lastID {
			ids[i].anchor, ids[i].staysWithAnchor = plan.formerAnchor(id, members), true
		}
	}
}

// formerAnchor returns a present member who is known to have had the id before the edits, or else the id's own anchor, which it prefers.
func (plan *rollback) formerAnchor(id issuedID, members []match.Record) string {
	anchor := id.anchor
	for i := range members {
		switch name := nameOf(&members[i]); {
		case plan.cameSince[name] || plan.formerID[name] != id.customer:
		case name.personID == id.anchor:
			return id.anchor
		default:
			anchor = name.personID
		}
	}
	return anchor
}

// forgetSince takes back what a profile's row and reviews have recorded since a moment, and perhaps its history too.
func (o *outcome) forgetSince(p *profile, since time.Time, history bool) {
	if p.parting.from != 0 && p.parting.at.After(since) {
		p.parting, p.partingChanged = parting{}, true
	}
	if o.rolledBackTo[p.ID] = since; history {
		o.erasedSince[p.ID] = since
	}
}

// settledEdits lists the rows whose entries since the rollback's moment are no longer needed.
func (plan *rollback) settledEdits() (entries []editEntry) {
	for name := range plan.formerID {
		if !plan.stillEdited[name] {
			entries = append(entries, editEntry{rowName: name, at: plan.since})
		}
	}
	return entries
}

// moveBack sends the members to their former customers' profiles, and reports whether any gets another profile or id.
func (o *outcome) moveBack(plan *rollback, numberOf map[int64]int64, profileOf map[string]int64) (regrouped bool) {
	stays := map[int64]bool{}
	for _, number := range numberOf {
		stays[number] = true
	}
	for _, number := range plan.profiles {
		p := o.evaluated[number]
		for i := range p.Records {
			r := &p.Records[i]
			to := profileOf[r.PersonID]
			if to != number {
				o.moved = append(o.moved, member{profile: to, orderID: r.OrderID, personID: r.PersonID})
			}
			regrouped = regrouped || to != number || numberOf[p.customer] != number
		}
		if stays[number] {
			continue
		}
		if len(p.Records) > 0 {
			o.absorb(p, profileOf[p.Records[0].PersonID])
		} else if absent := o.remembered(number); len(absent) > 0 {
			o.absorb(p, profileOf[absent[0].name()])
		}
	}
	return regrouped
}

// hasNewcomers reports whether a member has become a customer since the edits, and so was matched only with the wrong data.
func (r *round) hasNewcomers(plan *rollback) bool {
	if len(plan.formerID) == 0 {
		return false
	}
	for _, number := range plan.profiles {
		p := r.evaluated[number]
		for i := range p.Records {
			if cmp.Or(plan.formerID[nameOf(&p.Records[i])], p.customer) > plan.lastID {
				return true
			}
		}
	}
	return len(plan.cameSince) > 0
}

// profilesFor gives each former customer a profile: the one that has its id, unless an older customer has taken that.
func (o *outcome) profilesFor(plan *rollback, customers map[int64][]match.Record) map[int64]int64 {
	holder, numberOf, taken := map[int64]int64{}, map[int64]int64{}, map[int64]bool{}
	for _, number := range plan.profiles {
		for _, id := range plan.ids[number] {
			holder[id.customer] = number
		}
	}
	for _, id := range sortedKeys(customers) {
		if numberOf[id] = holder[id]; taken[holder[id]] {
			numberOf[id] = o.rollbackNumbers.next()
		}
		taken[holder[id]] = true
	}
	return numberOf
}

// rollBackIDs returns the ids in their new places: each former customer has its own, and the retired ones follow their anchors.
func (o *outcome) rollBackIDs(plan *rollback, numberOf map[int64]int64, anchors map[int64]string, profileOf map[string]int64) (ids []issuedID) {
	for _, number := range plan.profiles {
		successor, handled := o.successors[number]
		if !handled {
			continue // it has nobody left, and is withdrawn like any such profile
		}
		for _, id := range plan.ids[number] {
			var formerHome int64 // an old id goes back even if its anchor is absent with the wrong data, and stays behind
			if id.customer <= plan.lastID {
				formerHome = numberOf[plan.formerID[plan.absent[id.anchor]]]
			} else if numberOf[id.customer] == 0 {
				id.anchor = o.lastingAnchor(id, o.evaluated[number], plan.holders[id.customer])
			}
			id.profile = cmp.Or(numberOf[id.customer], formerHome, profileOf[id.anchor], successor)
			if home := profileOf[id.anchor]; home != 0 && home != id.profile {
				id.anchor = anchors[id.profile]
			}
			ids = append(ids, id)
		}
	}
	return ids
}

// lastingAnchor is for an id of a profile that a wrong merge has made, which can stay with only one side. If the anchor has left,
// it prefers a member who has had the id and is present, and then one whose row is still in the source.
func (r *round) lastingAnchor(id issuedID, p *profile, holders []string) string {
	if !isAbsent(id.anchor) {
		return id.anchor
	}
	members := personIDs(p.Records)
	for _, a := range r.remembered(p.ID) {
		if !a.deletedAt.Valid {
			members = append(members, a.name())
		}
	}
	if id.customer != p.customer {
		members = slices.DeleteFunc(members, func(name string) bool { return !slices.Contains(holders, name) })
	}
	if len(members) == 0 || isAbsent(members[0]) && slices.Contains(members, id.anchor) {
		return id.anchor
	}
	return members[0]
}

// writeRollbacks must precede the moves, as it names profiles that may be merged away.
func (o *outcome) writeRollbacks(tx *storeTx) {
	tx.changeEditsSince(`DELETE FROM identity_edits e USING`, o.obsoleteEdits)
	if len(o.erasedSince) == 0 {
		return
	}
	numbers := sortedKeys(o.erasedSince)
	times := make([]time.Time, len(numbers))
	for i, number := range numbers {
		times[i] = o.erasedSince[number]
	}
	tx.Queue(`
		DELETE FROM identity_decisions d USING unnest($1::bigint[], $2::timestamptz[]) n (profile, since)
		WHERE d.profile = ANY($1) AND d.profile = n.profile AND d.made >= n.since`, numbers, times)
}
