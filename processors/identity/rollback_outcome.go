package identity

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// formerCustomers divides the members of a rollback by the customer id that they are to have.
// One without an entry has not been regrouped, or has come since. It stays with the others of its profile.
func (r *round) formerCustomers(plan *rollback) map[int64][]match.Record {
	customers := map[int64][]match.Record{}
	for _, number := range plan.profiles {
		p := r.evaluated[number]
		usual := p.customer
		for i := 0; i < len(p.Records) && usual > plan.lastID; i++ {
			usual = cmp.Or(plan.formerID[nameOf(&p.Records[i])], usual)
		}
		for i := range p.Records {
			id := cmp.Or(plan.formerID[nameOf(&p.Records[i])], usual)
			customers[id] = append(customers[id], p.Records[i])
		}
	}
	return customers
}

func nameOf(r *match.Record) rowName { return rowName{r.OrderID, r.PersonID} }

// rollBack regroups the members. Ids that were issued meanwhile stay, as aliases.
func (o *outcome) rollBack(plan *rollback) {
	from, customers := o.originOf(plan.profiles...), o.formerCustomers(plan)
	numberOf := o.profilesFor(plan, customers)
	profileOf, anchors := map[string]int64{}, map[int64]string{}
	var results []match.Profile
	for _, id := range sortedKeys(customers) {
		result := match.Profile{ID: numberOf[id], Records: customers[id]}
		results, anchors[id] = append(results, result), anchorOf(result)
		for i := range result.Records {
			profileOf[result.Records[i].PersonID] = result.ID
		}
	}

	var archive archiveState
	regrouped, newcomers := o.moveBack(plan, numberOf, profileOf), o.hasNewcomers(plan)
	needsMatching := newcomers || plan.newNeighbour
	for _, number := range plan.profiles {
		p := o.evaluated[number]
		archive, needsMatching = max(archive, p.archive), needsMatching || o.needs[number].newData
		if p.parting.from != 0 && p.parting.at.After(plan.since) {
			p.parting, p.partingChanged = parting{}, true
		}
		o.rolledBackTo[number] = plan.since
		if !newcomers && len(plan.formerID) > 0 {
			o.erasedSince[number] = plan.since
		}
	}
	for name := range plan.formerID {
		o.obsoleteEdits = append(o.obsoleteEdits, editEntry{rowName: name, at: plan.since})
	}
	for i, id := range sortedKeys(customers) {
		before := cmp.Or(o.evaluated[results[i].ID], &profile{evaluatedAt: o.readAt})
		before.archive, before.membersMoved = archive, regrouped
		o.save(before, derive(results[i]), id)
		if needsMatching {
			o.work.add(Stage2, profileKey(results[i].ID), from)
		}
	}
	if regrouped {
		o.rollBackAbsent(plan, results, profileOf)
		o.rollBackIDs(plan, numberOf, anchors, profileOf, from)
		for _, result := range results {
			for i := range result.Records {
				o.work.add(Analytics, orderKey(result.Records[i].OrderID), from)
			}
		}
	}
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
		if len(p.Records) > 0 && !stays[number] {
			o.absorb(p, profileOf[p.Records[0].PersonID])
		}
	}
	return regrouped
}

// hasNewcomers reports whether a member has become a customer since the edits, and so was matched only with the wrong data.
func (r *round) hasNewcomers(plan *rollback) bool {
	for _, number := range plan.profiles {
		p := r.evaluated[number]
		for i := 0; i < len(p.Records) && len(plan.formerID) > 0; i++ {
			if cmp.Or(plan.formerID[nameOf(&p.Records[i])], p.customer) > plan.lastID {
				return true
			}
		}
	}
	return false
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

// rollBackAbsent sends each absent member to the result with its data, or else with its first name and birth date.
func (o *outcome) rollBackAbsent(plan *rollback, results []match.Profile, profileOf map[string]int64) {
	byHash := map[int64][]int64{}
	for _, p := range results {
		for i := range p.Records {
			m := memberOf(&p.Records[i])
			for _, hash := range []int64{o.key.data(&m), o.key.lookup(&p.Records[i].Person)} {
				byHash[hash] = append(byHash[hash], p.ID)
			}
		}
	}
	for _, number := range plan.profiles {
		for _, a := range o.absent[number] {
			fitting := byHash[a.data]
			if len(fitting) == 0 {
				fitting = byHash[a.lookup]
			}
			if successor, handled := o.successors[number]; handled && len(fitting) > 0 && !slices.Contains(fitting, successor) && !o.expired(a) {
				o.moveAbsent(a, fitting[0], profileOf)
			}
		}
	}
}

// rollBackIDs gives each former customer its id, and has the retired ids follow their anchors.
func (o *outcome) rollBackIDs(plan *rollback, numberOf map[int64]int64, anchors map[int64]string, profileOf map[string]int64, from origin) {
	for _, number := range plan.profiles {
		successor, handled := o.successors[number]
		if !handled {
			continue // it has no members, and is withdrawn like any such profile
		}
		for _, id := range plan.ids[number] {
			id.profile = cmp.Or(numberOf[id.customer], profileOf[id.anchor], successor)
			if home := profileOf[id.anchor]; home != 0 && home != id.profile {
				id.anchor = anchors[id.customer]
			}
			o.repointed = append(o.repointed, id)
			o.work.add(Analytics, customerKey(id.customer), from)
		}
	}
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
