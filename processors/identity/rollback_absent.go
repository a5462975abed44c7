package identity

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// A member may leave between a wrong edit and its undoing. A rollback puts it back all the same, as an absent
// member of its former customer, so that the ids end up as if there had been no edit. This file does no I/O.

// formerIDsOfAbsent takes the former customers that have present members. An absent member without an entry goes to the one with its
// data, or else with its first name and birth date. One that left with an edit in force may really be somebody else
// now, so it joins no other profile's customer on the strength of its entry. It only gets its own id back out of a merge.
func (r *round) formerIDsOfAbsent(plan *rollback, present map[int64][]match.Record) map[*absence]int64 {
	var (
		ids    = map[*absence]int64{}
		byHash = map[int64][]int64{}
		others []*absence
	)
	note := func(id, data, lookup int64) {
		byHash[data], byHash[lookup] = append(byHash[data], id), append(byHash[lookup], id)
	}
	for _, number := range plan.profiles {
		p := r.evaluated[number]
		for _, a := range r.remembered(number) {
			name := plan.absent[a.name()]
			id := plan.formerID[name]
			mergedIn := len(present[id]) == 0 && slices.ContainsFunc(plan.ids[number], func(own issuedID) bool { return own.customer == id })
			switch {
			case id != 0 && (!plan.stillEdited[name] || mergedIn):
				ids[a] = id
				note(id, a.data, a.lookup)
			case len(p.Records) == 0 && (plan.stillEdited[name] || !r.anyAbsentLogged(plan, number)):
				ids[a] = p.customer
			default:
				others = append(others, a)
			}
		}
	}
	if len(others) == 0 {
		return ids
	}

	for _, id := range sortedKeys(present) {
		for i := range present[id] {
			m := memberOf(&present[id][i])
			note(id, r.key.data(&m), r.key.lookup(&present[id][i].Person))
		}
	}
	for _, a := range others {
		fitting := byHash[a.data]
		if len(fitting) == 0 {
			fitting = byHash[a.lookup]
		}
		if ids[a] = r.usualID(plan, r.evaluated[a.profile]); len(fitting) > 0 && !slices.Contains(fitting, ids[a]) {
			ids[a] = fitting[0]
		}
	}
	return ids
}

func (r *round) anyAbsentLogged(plan *rollback, number int64) bool {
	return slices.ContainsFunc(r.absent[number], func(a *absence) bool { return plan.formerID[plan.absent[a.name()]] != 0 })
}

// moveAbsentBack sends the absent members to their former customers' profiles, adds them
// to profileOf and anchors, and reports whether any has, or had, another profile or id.
func (o *outcome) moveAbsentBack(plan *rollback, ids map[*absence]int64, numberOf map[int64]int64, profileOf map[string]int64, anchors map[int64]string) (regrouped bool) {
	for _, number := range plan.profiles {
		for _, a := range o.remembered(number) {
			to := numberOf[ids[a]]
			profileOf[a.name()], o.homeOfAbsent[a.name()], anchors[to] = to, to, a.name()
			if to != number {
				o.moveAbsent(a, to, profileOf)
			}
			regrouped = regrouped || to != number || cmp.Or(plan.formerID[plan.absent[a.name()]], ids[a]) != o.evaluated[number].customer
		}
	}
	return regrouped
}
