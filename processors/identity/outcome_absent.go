package identity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/processors/identity/match"
)

// This file holds what a round's outcome does about members who have left. It does no I/O.

// forgetExpired deletes the absent members whom the source has been without for identity.remember.
func (o *outcome) forgetExpired() {
	expired := map[int64]bool{}
	for number := range o.evaluated {
		for _, a := range o.absent[number] {
			if o.expired(a) {
				o.obsoleteAbsent, o.forgotten[a.name()], expired[a.id] = append(o.obsoleteAbsent, a), true, true
			}
		}
	}
	for _, p := range o.evaluated {
		for i, id := range p.parting.by {
			if expired[id] {
				p.parting.by[i], p.partingChanged = 0, true
			}
		}
	}
}

// withdraw takes a profile without members out of analytics. It keeps its ids, history and reviews while a member may come back.
func (o *outcome) withdraw(p *profile) {
	if o.hide(p); len(o.remembered(p.ID)) > 0 {
		o.keepHidden(p, p.customer)
	} else {
		o.emptied = append(o.emptied, p.ID)
	}
}

// hide takes a profile out of analytics, the index and the counts.
func (o *outcome) hide(p *profile) {
	o.unindex(p)
	switch {
	case p.passedOn && !p.shown():
		o.withdrawn-- // it was counted as gone, but its rows are back under another id
	case !p.passedOn && p.shown():
		o.counts[deleted]++
		o.withdrawn++
		o.work.add(Analytics, customerKey(p.customer), o.originOf(p.ID))
	}
}

// keepHidden saves a profile that has only absent members.
func (o *outcome) keepHidden(p *profile, id int64) {
	o.successors[p.ID] = p.ID
	o.saved = append(o.saved, profile{Profile: match.Profile{ID: p.ID}, customer: id, evaluatedAt: p.evaluatedAt})
}

// restoreIDs sends analytics every id of the customers who are back, since their aliases left with them.
func (o *outcome) restoreIDs() {
	for number, ids := range o.ids {
		p := o.evaluated[number]
		successor, handled := o.successors[number]
		if p.customer == 0 || p.shown() || !handled || successor == number && len(p.Records) == 0 && !p.membersMoved {
			continue
		}
		o.withdrawn--
		for _, id := range ids {
			o.work.add(Analytics, customerKey(id.customer), o.originOf(number, successor))
		}
	}
}

// followReviews keeps each review with the profile that has someone of both its sides. If there
// is none, the review is suspended if its sides may meet again when members are back, and dropped if not.
func (o *outcome) followReviews() {
	if len(o.reviews) == 0 {
		return
	}
	profileOf := map[string]int64{}
	for _, p := range o.results {
		for i := range p.Records {
			profileOf[p.Records[i].PersonID] = p.ID
		}
	}
	homeOf := profileOf // of absent members too, so that a suspended review is where its sides will meet
	if len(o.homeOfAbsent) > 0 {
		homeOf = maps.Clone(profileOf)
		maps.Copy(homeOf, o.homeOfAbsent)
	}
	remembered := func(side []string) []string {
		return slices.DeleteFunc(slices.Clone(side), func(id string) bool { return o.forgotten[id] })
	}
	for _, before := range o.reviews {
		successor, handled := o.successors[before.profile]
		if !handled {
			continue
		}
		review := before
		review.link.A, review.link.B = remembered(review.link.A), remembered(review.link.B)
		if commonProfile(review.link, profileOf) == 0 {
			review.link.A = o.withStandIn(review.link.A, review.link.B, before.profile, profileOf)
			review.link.B = o.withStandIn(review.link.B, review.link.A, before.profile, profileOf)
		}
		if since, rolledBack := o.rolledBackTo[before.profile]; rolledBack && !review.lapsedAt.Time.Before(since) {
			review.lapsedAt = pgtype.Timestamptz{}
		}
		review.profile = commonProfile(review.link, profileOf)
		review.profile, review.suspended = cmp.Or(review.profile, commonProfile(review.link, homeOf), successor), review.profile == 0 || review.lapsedAt.Valid
		stale := review.suspended && !o.mayResume(review.link, before)
		if stale && o.anyEdits && len(review.link.A) > 0 && len(review.link.B) > 0 { // an edit may have parted its sides
			stale, review.lapsedAt = false, nullable(o.readAt)
		}
		switch since, erased := o.erasedSince[before.profile]; {
		case stale || erased && !review.made.Before(since):
			o.staleReviews = append(o.staleReviews, review.id)
		case review.suspended != before.suspended || review.lapsedAt != before.lapsedAt || !sameSides(review.link, before.link):
			o.changedReviews = append(o.changedReviews, review)
		case review.profile != before.profile:
			o.movedReviews.add(review.id, review.profile)
		}
	}
}

// withStandIn adds, to a side of which nobody is present, a member with the data of
// one who is absent. The person is then back, but on an order that the review did not name.
func (o *outcome) withStandIn(side, opposite []string, number int64, profileOf map[string]int64) []string {
	if o.evaluated[number] == nil || slices.ContainsFunc(side, func(id string) bool { return profileOf[id] != 0 }) {
		return side
	}
	wanted := map[int64]bool{}
	for _, a := range o.absent[number] {
		wanted[a.data] = wanted[a.data] || slices.Contains(side, a.name())
	}
	for i := range o.evaluated[number].Records {
		if m := memberOf(&o.evaluated[number].Records[i]); wanted[o.key.data(&m)] && !slices.Contains(opposite, m.personID) {
			return append(side, m.personID)
		}
	}
	return side
}

func (o *outcome) mayResume(link match.Link, before storedReview) bool {
	if len(link.A) == 0 || len(link.B) == 0 {
		return false
	}
	p := o.evaluated[before.profile]
	return before.suspended || p != nil && p.RefreshOnly || slices.ContainsFunc(slices.Concat(link.A, link.B), isAbsent)
}

func commonProfile(link match.Link, profileOf map[string]int64) int64 {
	ofA := map[int64]bool{}
	for _, id := range link.A {
		ofA[profileOf[id]] = true
	}
	for _, id := range link.B {
		if number := profileOf[id]; number != 0 && ofA[number] {
			return number
		}
	}
	return 0
}
