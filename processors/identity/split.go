package identity

import (
	"cmp"
	"slices"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// split gives each detached group a profile of its own. Absent members and retired ids go with the people they belong to.
func (o *outcome) split(split match.Split) {
	kept, from := o.evaluated[split.Kept.ID], o.originOf(split.Kept.ID)
	o.regrouped.add(kept.ID, kept.ID)
	split = o.keepAnchor(split, kept.customer)
	groups, profileOf := make([]match.Profile, len(split.Detached)), map[string]int64{}
	for i, detachment := range split.Detached {
		groups[i] = match.Profile{ID: o.profileNumbers.next(), Records: detachment.Records}
		for _, record := range detachment.Records {
			profileOf[record.PersonID] = groups[i].ID
			o.moved = append(o.moved, member{profile: groups[i].ID, orderID: record.OrderID, personID: record.PersonID})
			o.work.add(Analytics, orderKey(record.OrderID), from)
		}
		o.record(kept.ID, Detached, detachment.Link)
		o.decisions = append(o.decisions, decision{groups[i].ID, Detached, detachment.Link})
	}
	homes := o.homesOfAbsent(split.Kept, groups)
	for _, a := range o.remembered(kept.ID) {
		if to := homes[a.name()]; to != kept.ID {
			o.moveAbsent(a, to, profileOf)
		}
	}

	var parted parting
	if kept.RefreshOnly {
		parted = parting{from: cmp.Or(kept.parting.from, kept.ID), at: o.readAt}
		for _, a := range o.justLeft(kept.ID) {
			parted.by = append(parted.by, a.id)
		}
		if o.isNearNewData(kept.ID) {
			for _, p := range append(groups, split.Kept) {
				o.compareLater(p.ID, from)
			}
		}
	} else {
		kept.evaluatedAt = o.readAt
		for _, p := range append(groups, split.Kept) {
			o.work = append(o.work, workItem{origin: from, stage: Stage2, key: profileKey(p.ID), reason: o.reasonAfterSplit(kept.ID)})
		}
	}
	kept.membersMoved = true
	o.save(kept, derive(split.Kept), kept.customer)
	for _, group := range groups {
		id := o.restoredIDs[anchorOf(group)]
		if id == 0 && o.settings.OnMerge == config.OldestID {
			id = oldestAnchoredIn(group.ID, o.ids[kept.ID], profileOf, kept.customer)
		}
		o.save(&profile{archive: kept.archive, evaluatedAt: kept.evaluatedAt}, derive(group), id)
		if parted.from != 0 {
			o.partings[group.ID] = parted
		}
	}
	o.followAnchors(kept.customer, split.Kept, profileOf, from)
}

// homesOfAbsent gives each absent member of a split profile, by name, the group on its side of a
// rejection, or else the one with its data, or else with its first name and birth date.
func (o *outcome) homesOfAbsent(kept match.Profile, groups []match.Profile) map[string]int64 {
	if len(o.absent[kept.ID]) == 0 {
		return nil
	}
	byHash, byPerson := map[int64]int64{}, map[string]int64{}
	for _, p := range append(slices.Clone(groups), kept) { // the kept group comes last, and so wins a tie
		for i := range p.Records {
			m := memberOf(&p.Records[i])
			byHash[o.key.data(&m)], byHash[o.key.lookup(&p.Records[i].Person)], byPerson[m.personID] = p.ID, p.ID, p.ID
		}
	}
	bySide := map[string]int64{}
	for _, ruling := range o.rejections {
		for _, side := range [][]string{ruling.A, ruling.B} {
			if at := slices.IndexFunc(side, func(id string) bool { return byPerson[id] != 0 }); at >= 0 {
				for _, id := range side {
					bySide[id] = byPerson[side[at]]
				}
			}
		}
	}
	homes := map[string]int64{}
	for _, a := range o.absent[kept.ID] {
		homes[a.name()] = cmp.Or(bySide[a.name()], byHash[a.data], byHash[a.lookup], kept.ID)
	}
	return homes
}

func (o *outcome) moveAbsent(a *absence, to int64, profileOf map[string]int64) {
	moved := *a
	moved.profile, profileOf[a.name()], o.homeOfAbsent[a.name()] = to, to, to
	o.obsoleteAbsent, o.movedAbsent = append(o.obsoleteAbsent, a), append(o.movedAbsent, &moved)
}

// keepAnchor is for a present id that was given before others joined, as with on_merge: oldest_id or after a rollback.
// Such an id must not go to the largest group, so the group that stays is the one with its anchor, present or absent.
func (o *outcome) keepAnchor(split match.Split, present int64) match.Split {
	ids := o.ids[split.Kept.ID]
	at := slices.IndexFunc(ids, func(id issuedID) bool { return id.customer == present })
	if at < 0 || o.settings.OnMerge != config.OldestID && (o.byHand || !ids[at].staysWithAnchor) {
		return split
	}
	for i := range split.Detached {
		const detached = -1 // it has no number yet
		d, anchor := &split.Detached[i], ids[at].anchor
		if slices.ContainsFunc(d.Records, func(r match.Record) bool { return r.PersonID == anchor }) ||
			o.homesOfAbsent(split.Kept, []match.Profile{{ID: detached, Records: d.Records}})[anchor] == detached {
			split.Kept.Records, d.Records = d.Records, split.Kept.Records
			d.Link.A, d.Link.B = d.Link.B, d.Link.A
		}
	}
	return split
}

// oldestAnchoredIn returns the oldest retired id that was given to a person of the group, or 0.
func oldestAnchoredIn(group int64, ids []issuedID, profileOf map[string]int64, present int64) (oldest int64) {
	for _, id := range ids {
		if profileOf[id.anchor] == group && id.customer != present {
			oldest = olderID(oldest, id.customer)
		}
	}
	return oldest
}

// olderID ignores an id of 0.
func olderID(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
