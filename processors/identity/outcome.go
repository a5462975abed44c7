package identity

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// outcome is a plan turned into the rows to write. Nothing in this file does I/O.
type outcome struct {
	*round
	// successors maps every profile that was dealt with to the one that now has its members,
	// which is itself unless it was merged into another. Deferred and deleted ones have no entry.
	successors map[int64]int64
	deferred   map[int64]bool
	results    []match.Profile

	saved                       []profile
	searchEntries               searchEntries
	issued, repointed           []issuedID
	absorbed, absorbedPublished pairs // profile, successor
	emptied                     []int64
	moved                       []member
	archiveChoices              []archiveChoice
	addedKeys, droppedKeys      []keyEntry
	terms                       map[match.Term]int32
	customers                   int64
	decisions                   []decision
	movedReviews                pairs // review, profile
	staleReviews                []int64
	changedReviews              []storedReview
	// evaluatedOnly lists the profiles that have a new evaluatedAt, but are not otherwise saved.
	evaluatedOnly               []int64
	partings                    map[int64]parting
	obsoleteAbsent, movedAbsent []*absence
	// forgotten holds the names of the absent members that have expired.
	forgotten map[string]bool
	// regrouped pairs each profile of a merge or a split with the one that stays.
	regrouped     pairs
	obsoleteEdits []editEntry
	// rolledBackTo has the moment of each profile's rollback. erasedSince has it if the reviews and history since then go too.
	rolledBackTo, erasedSince map[int64]time.Time
	// homeOfAbsent has the profile of each absent member that a split has moved or a rollback has placed, by its name.
	homeOfAbsent map[string]int64
	// withdrawn counts the customers who have gone, less those who are back.
	withdrawn int64

	work, unannounced workList
	counts            decisionCounts
}

// pairs is two columns of numbers.
type pairs struct{ left, right []int64 }

func (p *pairs) add(left, right int64) {
	p.left, p.right = append(p.left, left), append(p.right, right)
}

type keyEntry struct {
	key     match.Key
	profile int64
}

type decision struct {
	profile int64
	kind    Kind
	link    match.Link
}

func (r *round) outcomeOf(plan roundPlan) *outcome {
	o := &outcome{
		round: r, successors: make(map[int64]int64, len(r.evaluated)), deferred: map[int64]bool{}, terms: map[match.Term]int32{},
		partings: map[int64]parting{}, forgotten: map[string]bool{}, counts: decisionCounts{}, searchEntries: searchEntries{},
		rolledBackTo: map[int64]time.Time{}, erasedSince: map[int64]time.Time{}, homeOfAbsent: map[string]int64{},
	}
	o.forgetExpired()
	for _, p := range r.evaluated {
		if r.hasNewData(p) {
			p.evaluatedAt = r.readAt
		}
	}
	for i := range r.rollbacks {
		o.rollBack(&r.rollbacks[i])
	}
	for _, found := range plan.reunions {
		o.reunite(found)
	}
	for i, merged := range parallel.Map(plan.Merges, deriveMerged) {
		o.merge(plan.Merges[i], merged)
	}
	for _, split := range plan.Splits {
		o.split(split)
	}
	o.saveOthers()
	for number, p := range r.evaluated {
		if p.partingChanged {
			o.partings[number] = p.parting
		}
	}
	o.restoreIDs()
	o.followReviews()
	o.passOn()
	return o
}

// saveOthers deals with the evaluated profiles that are in no merge or split.
func (o *outcome) saveOthers() {
	var others []*profile
	for _, number := range sortedKeys(o.evaluated) {
		p := o.evaluated[number]
		switch _, done := o.successors[number]; {
		case done || o.deferred[number]:
		case len(p.Records) == 0:
			o.withdraw(p)
		default:
			others = append(others, p)
		}
	}
	for i, now := range parallel.Map(others, func(p *profile) derived { return derive(p.Profile) }) {
		o.save(others[i], now, others[i].customer)
	}
}

func (o *outcome) originOf(profiles ...int64) origin {
	var from origin
	for _, number := range profiles {
		from = from.earlier(o.origins[profileKey(number)])
	}
	return from
}

func (o *outcome) merge(merge match.Merge, merged derived) {
	from := o.originOf(merge.Customers...)
	sources := make([]*profile, len(merge.Customers))
	for i, number := range merge.Customers {
		if sources[i] = o.source(number); sources[i] == nil {
			// With the candidates pending too, the next round waits for all their locks.
			for _, number := range merge.Customers {
				o.deferred[number] = true
				o.work.add(Stage2, profileKey(number), from)
			}
			return
		}
	}

	storedMembers := func(p *profile) int { return len(p.Records) - len(p.unstored) }
	survivor := slices.MaxFunc(sources, func(a, b *profile) int { // the one that leaves the fewest rows to change
		return cmp.Or(cmp.Compare(storedMembers(a), storedMembers(b)), cmp.Compare(len(a.keys), len(b.keys)))
	})
	var id int64
	if o.settings.OnMerge == config.OldestID {
		for _, p := range sources {
			id = olderID(id, p.customer)
		}
	}
	survivor.evaluatedAt = o.readAt
	if survivor.parting.from != 0 {
		survivor.parting, o.partings[survivor.ID] = parting{}, parting{}
	}
	o.join(merge, merged, sources, survivor, cmp.Or(o.restoredIDs[anchorOf(merged.Profile)], id))
	if merge.Again {
		o.work.add(Stage2, profileKey(survivor.ID), from)
	}
}

// join moves the members of the sources into one of them, which gets the given customer id, or a new one for 0.
func (o *outcome) join(merge match.Merge, merged derived, sources []*profile, survivor *profile, id int64) {
	from := o.originOf(merge.Customers...)
	for _, p := range sources {
		o.regrouped.add(p.ID, survivor.ID)
		if p.customer != 0 {
			o.work.add(Analytics, customerKey(p.customer), from)
		}
		if p != survivor {
			o.absorb(p, survivor.ID)
			survivor.archive = max(survivor.archive, p.archive) // its members stay archived
			survivor.evaluatedAt = latest(survivor.evaluatedAt, p.evaluatedAt)
		}
	}
	for _, link := range merge.Links {
		o.record(survivor.ID, mergeKind(link), link)
	}
	merged.ID, survivor.membersMoved = survivor.ID, true
	o.save(survivor, merged, id)
}

func mergeKind(link match.Link) Kind {
	if link.Review {
		return MergedForReview
	}
	return Merged
}

// source returns a profile to merge, or nil if it is not locked in the state that the plan was made for.
func (o *outcome) source(number int64) *profile {
	if p := o.evaluated[number]; p != nil {
		return p
	}
	p, seen := o.locked[number], o.candidates[number]
	if p == nil || p.version != seen.version {
		return nil
	}
	p.Records = seen.Records
	return p
}

func (o *outcome) absorb(p *profile, survivor int64) {
	o.successors[p.ID] = survivor
	if p.unstored != nil {
		return
	}
	o.absorbed.add(p.ID, survivor)
	if p.customer != 0 || p.passedOn {
		o.absorbedPublished.add(p.ID, survivor)
	}
	for _, key := range p.keys {
		// Its place under the key is free for the survivor, even if nobody looked the key up.
		o.holders[key] = slices.DeleteFunc(o.holders[key], func(number int64) bool { return number == p.ID })
	}
	o.unindex(p)
}

// unindex takes a profile out of the index and the counts.
func (o *outcome) unindex(p *profile) {
	for _, key := range p.keys {
		o.droppedKeys = append(o.droppedKeys, keyEntry{key, p.ID})
	}
	o.count(p.terms, -1)
	if p.shown() {
		o.customers--
		o.searchEntries[p.ID] = ""
	}
}

func (o *outcome) count(terms []match.Term, change int32) {
	for _, term := range terms {
		o.terms[term] += change
	}
}

func (o *outcome) record(profile int64, kind Kind, link match.Link) {
	o.decisions = append(o.decisions, decision{profile, kind, link})
	o.counts[kind]++
}

// derived is a profile with all that follows from its records alone. That is most of an outcome's work, and can be done side by side.
type derived struct {
	match.Profile
	keys        []match.Key
	terms       []match.Term
	summary     match.Summary
	searchEntry string
}

func derive(p match.Profile) derived {
	summary := p.Summary()
	return derived{p, p.Keys(), p.Terms(), summary, searchEntryOf(p, summary)}
}

// deriveMerged leaves the profile's number to be set.
func deriveMerged(merge match.Merge) derived { return derive(match.Profile{Records: merge.Records}) }

// save notes what differs between a profile's row and what is now derived from its records. An id of 0 asks for a new one.
func (o *outcome) save(before *profile, now derived, id int64) {
	o.successors[now.ID], o.results = now.ID, append(o.results, now.Profile)
	after := profile{Profile: now.Profile, customer: id, evaluatedAt: before.evaluatedAt, terms: now.terms, unstored: before.unstored}
	keys := now.keys
	kept, rearchived := o.chooseArchived(before.archive, now.Profile, keys)
	if kept.Abridged {
		after.archive, keys = archiveCurrent, kept.Keys()
	}
	after.keys = o.index(now.ID, before.keys, keys)
	if !before.shown() {
		o.customers++
	}
	if id == 0 {
		after.customer = o.customerIDs.next()
		o.issued = append(o.issued, issuedID{customer: after.customer, profile: now.ID, anchor: anchorOf(now.Profile)})
	}
	after.summary, after.searchHash = customerOf(after.customer, now.summary).Encode(), o.searchEntries.update(now.ID, now.searchEntry, before.searchHash)
	sameTexts := after.summary == before.summary && after.searchHash == before.searchHash
	if !rearchived && !before.membersMoved && sameTexts && slices.Equal(after.keys, before.keys) && slices.Equal(after.terms, before.terms) {
		if after.evaluatedAt.Equal(o.readAt) {
			o.evaluatedOnly = append(o.evaluatedOnly, now.ID)
		}
		return
	}
	o.count(before.terms, -1)
	o.count(after.terms, +1)
	o.saved = append(o.saved, after)
	if after.customer == before.customer && after.summary != before.summary {
		// A new id needs no key of its own: analytics takes it along with the orders and retired ids that lead to it.
		o.work.add(Analytics, customerKey(after.customer), o.originOf(now.ID))
	}
}

// index returns the keys under which a profile is to be found. It gets no place under a key that is
// full, so thousands of namesakes cost no more than a few dozen. Both lists of keys are sorted.
func (o *outcome) index(number int64, before, wanted []match.Key) []match.Key {
	var indexed []match.Key
	for _, key := range wanted {
		if _, has := slices.BinarySearch(before, key); !has {
			holders, known := o.holders[key]
			if !known || len(holders) >= match.FanOut {
				continue
			}
			o.holders[key], o.addedKeys = append(holders, number), append(o.addedKeys, keyEntry{key, number})
		}
		indexed = append(indexed, key)
	}
	for _, key := range before {
		if _, stays := slices.BinarySearch(wanted, key); !stays {
			o.droppedKeys = append(o.droppedKeys, keyEntry{key, number})
		}
	}
	return indexed
}

func customerOf(id int64, s match.Summary) analytics.Customer {
	return analytics.Customer{
		ID: id, FirstName: s.FirstName, LastName: s.LastName, Gender: string(s.Gender), BirthDate: s.Birth.String(),
		Emails: s.Emails, Phones: s.Phones, Street: s.Street, PostalCode: s.PostalCode, City: s.City, LDE: s.LDE,
	}
}

// passOn hands the orders behind the work that the round took to Analytics, and leaves pending what is not done.
func (o *outcome) passOn() {
	for _, d := range o.takenWork {
		switch number := profileNumber(d.key); {
		case o.postponed[number]:
			o.unannounced = append(o.unannounced, d)
		case o.deferred[number], o.busy[number] != nil:
			o.work = append(o.work, d)
		case d.cause != "":
			o.work.add(Analytics, orderKey(d.cause), d.origin)
		}
	}
	for _, d := range o.pending {
		// A profile was merged while it still awaited its own evaluation, which now falls to its successor.
		if successor, handled := o.successors[profileNumber(d.key)]; handled && successor != profileNumber(d.key) {
			d.key, d.cause = profileKey(successor), ""
			o.work = append(o.work, d)
		}
	}
}
