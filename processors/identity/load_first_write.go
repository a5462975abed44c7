package identity

import (
	"context"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// customersInPage is how many customers a first load unpacks and writes at a time.
const customersInPage = 4000

// rebuiltIndexes are the store's costliest. A first load of fewestForRebuild customers or more builds them anew: see pgdb.DropIndexes.
var (
	rebuiltIndexes = []string{
		"identity_members_order_id_idx", "identity_members_profile_shelved_idx", "identity_members_fingerprint_idx",
		"identity_keys_key_idx", "identity_search_tokens_idx",
	}
	tablesOfRebuiltIndexes = []string{"identity_members", "identity_keys", "identity_search"}
)

const fewestForRebuild = 2000

// firstWriter writes the customers of a first load.
type firstWriter struct {
	*firstLoad
	now time.Time
	// ids lists the customers to write, by their ids in package bulk, and customerIDs has the id that each of them gets.
	ids         []int64
	customerIDs numbers
	// holders counts the profiles under each key, up to match.FanOut, and terms those with each term.
	holders map[match.Key]uint8
	terms   map[match.Term]int32
}

// write stores the customers.
func (f *firstLoad) write(ctx context.Context) error {
	tx, w := f.tx, &firstWriter{firstLoad: f, ids: f.customers.IDs()}
	w.holders, w.terms = make(map[match.Key]uint8, 6*len(w.ids)), make(map[match.Term]int32, 2*len(w.ids))
	var dropped []string
	if len(w.ids) >= f.rebuildFrom {
		tx.queueStep(func(ctx context.Context) (err error) {
			dropped, err = pgdb.DropIndexes(ctx, tx.conn, tablesOfRebuiltIndexes, rebuiltIndexes)
			return err
		})
	}
	// As for a round of Stage2, this lock lets any round that overlaps find out about the load. One that has ended has left profiles.
	var ruledPersons []string
	pgdb.Scan(tx.Queue(`UPDATE identity_totals SET rounds = rounds + 1 RETURNING clock_timestamp()`), &w.now)
	pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT person_id FROM identity_rejections UNION SELECT person_id FROM identity_awaited)`), &ruledPersons)
	if err := tx.requireNoProfiles(ctx); err != nil {
		return err
	}
	ruled := w.setAside(ruledPersons)
	tx.reserve("identity_customer_ids", len(w.ids), &w.customerIDs)
	tx.Queue(`UPDATE identity_totals SET customers = $1`, len(w.ids))
	w.writeUndecided()
	if err := w.leaveToStage2(ctx, ruled); err != nil {
		return err
	}
	for first := 0; first < len(w.ids); first += customersInPage {
		f.report(writingCustomers, first, len(w.ids))
		w.writePage(w.page(first))
		if err := tx.flushAhead(ctx); err != nil {
			return err
		}
	}
	w.work.add(Analytics, allOrdersKey, w.oldest)
	tx.addPending(w.work)
	insert(tx, "identity_terms", "term, customers", sortedKeys(w.terms), func(term *int64) []any { return []any{*term, w.terms[match.Term(*term)]} })
	for i, definition := range dropped {
		f.report(buildingIndexes, i, len(dropped))
		tx.Queue(definition)
		if err := tx.flush(ctx); err != nil {
			return err
		}
	}
	return w.placeOldIDs(ctx)
}

// setAside takes the customers of some persons out of those to write, and returns them.
func (w *firstWriter) setAside(personIDs []string) []int64 {
	aside := map[int64]bool{}
	for _, person := range personIDs {
		if id, known := w.customers.CustomerOf(person); known {
			aside[id] = true
		}
	}
	w.ids = slices.DeleteFunc(w.ids, func(id int64) bool { return aside[id] })
	return sortedKeys(aside)
}

// leaveToStage2 undoes the matching of the customers whom an imported verdict names, since it did not know the verdicts.
// Their members are stored as Stage1 would store them, and get no id until Stage2 has evaluated them. It flushes.
func (w *firstWriter) leaveToStage2(ctx context.Context, ids []int64) error {
	var (
		members      []member
		undone, made []int64
		unused       numbers
	)
	for _, id := range ids {
		members, undone = append(members, membersOf(w.customers.Customer(id).Records)...), append(undone, w.profileNumbers[id])
	}
	w.tx.Queue(`DELETE FROM identity_decisions WHERE profile = ANY($1)`, undone)
	w.tx.reserve("identity_profile_numbers", len(members), &unused)
	if err := w.tx.flush(ctx); err != nil {
		return err
	}
	byData := map[string]int64{}
	for i := range members {
		m := &members[i]
		if byData[m.person] == 0 {
			byData[m.person] = unused.next()
			made = append(made, byData[m.person])
		}
		m.profile = byData[m.person]
		w.work = append(w.work, workItem{origin: w.oldest, stage: Stage2, key: profileKey(m.profile), cause: m.orderID})
	}
	w.tx.insertNewProfiles(made)
	w.tx.insertMembers(members)
	return nil
}

// writeUndecided queues the reviews whose sides have stayed together, and the splits whose sides have stayed apart.
func (w *firstWriter) writeUndecided() {
	profileOf := map[string]int64{}
	for _, d := range w.undecided {
		for _, person := range slices.Concat(d.link.A, d.link.B) {
			id, _ := w.customers.CustomerOf(person)
			if _, written := slices.BinarySearch(w.ids, id); written {
				profileOf[person] = w.profileNumbers[id]
			}
		}
	}
	var reviews, splits []decision
	for _, d := range w.undecided {
		switch d.profile = commonProfile(d.link, profileOf); {
		case d.kind == MergedForReview && d.profile != 0:
			reviews = append(reviews, d)
		case d.kind == Detached && d.profile == 0:
			splits = append(splits, decision{profileOf[d.link.A[0]], Detached, d.link}, decision{profileOf[d.link.B[0]], Detached, d.link})
		}
	}
	w.tx.insertReviews(reviews)
	w.tx.insertHistory(slices.DeleteFunc(splits, func(d decision) bool { return d.profile == 0 }))
}

// page unpacks the customers from a place in ids on. Each has the record of its first order last, which makes that its anchor.
func (w *firstWriter) page(first int) (profiles []match.Profile, issued []issuedID) {
	profiles = parallel.Map(w.ids[first:min(first+customersInPage, len(w.ids))], func(id int64) match.Profile {
		p := w.customers.Customer(id)
		p.ID = w.profileNumbers[id]
		slices.Reverse(p.Records)
		return p
	})
	for i, p := range profiles {
		issued = append(issued, issuedID{customer: w.customerIDs[first+i], profile: p.ID, anchor: anchorOf(p)})
	}
	return profiles, issued
}

func (w *firstWriter) writePage(profiles []match.Profile, issued []issuedID) {
	rows, members, entries := make([]*profile, len(profiles)), make([][]member, len(profiles)), make([]string, len(profiles))
	parallel.For(len(profiles), func(i int) {
		now, id := derive(profiles[i]), issued[i].customer
		rows[i] = &profile{
			Profile: match.Profile{ID: now.ID}, customer: id, evaluatedAt: w.now, keys: now.keys, terms: now.terms,
			summary: customerOf(id, now.summary).Encode(),
		}
		members[i], entries[i] = membersOf(now.Records), now.searchEntry
		for n := range members[i] {
			members[i][n].profile = now.ID
		}
	})
	var keys []keyEntry
	search := make(searchEntries, len(rows))
	for i, p := range rows {
		p.keys = slices.DeleteFunc(p.keys, func(key match.Key) bool { return w.holders[key] == match.FanOut })
		for _, key := range p.keys {
			w.holders[key]++
			keys = append(keys, keyEntry{key, p.ID})
		}
		for _, term := range p.terms {
			w.terms[term]++
		}
		p.searchHash = search.update(p.ID, entries[i], 0)
		if len(members[i]) > w.large { // Stage2 gives it an archive
			w.work = append(w.work, workItem{origin: w.oldest, stage: Stage2, key: profileKey(p.ID), reason: sameData})
		}
	}
	w.tx.insertMembers(slices.Concat(members...))
	w.tx.insertEvaluatedProfiles(rows)
	w.tx.insertIDs(issued)
	w.tx.insertKeys(keys)
	search.write(w.tx)
}

// placeOldIDs gives the customers their imported ids, a page at a time, as the rounds of Stage2 do.
func (w *firstWriter) placeOldIDs(ctx context.Context) error {
	for first := 0; first < len(w.ids) && w.highestOldID > 0; first += customersInPage {
		w.report(placingOldIDs, first, len(w.ids))
		o := &outcome{round: w.newRound()}
		o.results, o.issued = w.page(first)
		o.readAt = w.now
		work, err := o.placeOldIDs(ctx, w.tx, w.highestOldID)
		if err != nil {
			return err
		}
		for i := range work {
			work[i].origin = w.oldest
		}
		w.tx.addPending(work)
		w.work = append(w.work, work...)
	}
	return nil
}
