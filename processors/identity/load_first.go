package identity

import (
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/bulk"
	"github.com/tailrace/tailrace/processors/identity/match"
)

// A store without profiles has no candidates to look up, and no ids or answers to keep. So its first load matches
// all persons in memory with package bulk, as a sweep does, and then writes the customers (load_first_write.go).
// It is one transaction: after a crash the store is as it was, and the orders are still pending.

// errStoreInUse means that the store has profiles, so that a load must go in steps.
var errStoreInUse = errors.New("the store has customers")

// firstLoad is the transaction of a first load.
type firstLoad struct {
	*database
	tx     *storeTx
	report loadReport
	key    hashKey
	// highestOldID is not 0 if ids have been imported.
	highestOldID int64

	customers *bulk.Load
	records   int
	// profileNumbers has a number for each record. A customer's profile gets the one at its id in customers.
	profileNumbers numbers
	// undecided holds the reviews and splits, whose profiles are known only at the end.
	undecided []decision

	// oldest is the origin of all the load's work, and work what it leaves to the stages.
	oldest origin
	work   workList
	counts decisionCounts
}

// loadFirst does a first load of some orders, which have about the given number of persons.
// It returns the work that follows.
func (s *database) loadFirst(ctx context.Context, orders []string, persons int, report loadReport) (workList, error) {
	var f *firstLoad
	err := s.write(ctx, func(tx *storeTx) error {
		defer tx.keepAlive(ctx)()
		f = &firstLoad{database: s, tx: tx, report: report, counts: decisionCounts{}}
		pgdb.Scan(tx.Queue(`SELECT secret, highest_old_id FROM identity_totals`), (*[]byte)(&f.key), &f.highestOldID)
		if err := tx.requireNoProfiles(ctx); err != nil {
			return err
		}
		if err := f.read(ctx, orders, persons); err != nil {
			return err
		}
		if err := f.match(ctx); err != nil {
			return err
		}
		return f.write(ctx)
	})
	if err != nil {
		return nil, err
	}
	f.counts.report()
	return f.work, nil
}

const selectAnyProfile = `SELECT EXISTS (SELECT FROM identity_profiles WHERE profile > 0)`

// requireNoProfiles flushes.
func (tx *storeTx) requireNoProfiles(ctx context.Context) error {
	var inUse bool
	pgdb.Scan(tx.Queue(selectAnyProfile), &inUse)
	if err := tx.flush(ctx); err != nil || !inUse {
		return err
	}
	return errStoreInUse
}

// orderPage is some orders of a first load, as a flush has read them.
type orderPage struct {
	taken   workList
	mapping string
	orders  map[string]sourceOrder
}

// read does Stage1's part: it takes the orders' work, and normalises their persons while the server sends the next page.
func (f *firstLoad) read(ctx context.Context, orders []string, persons int) (err error) {
	records := func(yield func([]match.Record) bool) {
		var previous *orderPage
		for first := 0; first < len(orders) || previous != nil; first += batchSizes[Stage1] {
			f.report(readingPersons, first, len(orders))
			var page *orderPage
			if first < len(orders) {
				page = f.queuePage(orders[first:min(first+batchSizes[Stage1], len(orders))])
			}
			if err = f.tx.flushAhead(ctx); err == nil && previous != nil {
				err = f.identify(previous, yield)
			}
			if previous = page; err != nil {
				return
			}
		}
		f.tx.reserve("identity_profile_numbers", f.records, &f.profileNumbers)
		err = f.tx.flushAhead(ctx)
	}
	f.customers = bulk.New(bulk.Input{Orders: records, Size: persons, Thresholds: f.thresholds})
	return err
}

func (f *firstLoad) queuePage(ids []string) *orderPage {
	page := &orderPage{}
	f.tx.takePending(Stage1, ids, &page.taken)
	pgdb.Scan(f.tx.Queue(selectMapping), &page.mapping)
	page.orders = f.tx.readOrders(ids, true)
	return page
}

// identify yields the records of each sold order, and queues what Stage1 stores about the persons who become no members.
func (f *firstLoad) identify(page *orderPage, yield func([]match.Record) bool) error {
	if err := f.checkMapping(page.mapping); err != nil {
		return err
	}
	var (
		ids  []string
		held workList
	)
	for id, from := range page.taken.origins() {
		if f.oldest = f.oldest.earlier(from); page.orders[id].held {
			held.add(Stage1, id, from)
		} else {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, match.CompareIDs)

	records, changes := make([][]match.Record, len(ids)), make([]*orderChange, len(ids))
	parallel.For(len(ids), func(i int) {
		order, change := page.orders[ids[i]], &orderChange{id: ids[i]}
		records[i], change.skipped = order.records(f.settings, ids[i])
		if !sold(f.settings, order.row) {
			records[i], change.unsold, change.skipped = nil, membersOf(records[i]), 0
		} else if f.highestOldID > 0 {
			change.later = membersOf(records[i])
		}
		changes[i] = change
	})
	var unsold []member
	for i, change := range changes {
		unsold = append(unsold, change.unsold...)
		f.counts[skipped] += change.skipped
		f.records += len(records[i])
		yield(records[i])
	}
	f.tx.fileUncounted(f.settings, f.key, changes, page.orders)
	f.tx.indexUnsold(ids, unsold)
	if f.highestOldID > 0 {
		f.tx.followWaitingClaims(f.key, changes)
	}
	f.tx.addPending(held)
	return nil
}

// match does Stage2's part. The history of each round's merges is written during the next, as it would take more memory than the persons.
func (f *firstLoad) match(ctx context.Context) error {
	records := f.records
	if err := f.tx.flush(ctx); err != nil {
		return err
	}
	f.counts[created] = len(f.customers.IDs())
	f.counts[attached] = records - f.counts[created]
	hasHistory := make([]bool, records)
	for f.customers.Pending() > 0 {
		f.report(matchingPersons, records-f.customers.Pending(), records)
		f.logRound(f.customers.Round(), hasHistory)
		if err := f.tx.flushAhead(ctx); err != nil {
			return err
		}
	}
	return nil
}

// logRound queues the history of a round's merges. hasHistory says, by customer, whether any has been written before.
func (f *firstLoad) logRound(plan match.Plan, hasHistory []bool) {
	var (
		history []decision
		moves   pairs
	)
	for _, merge := range plan.Merges {
		id := slices.Min(merge.Customers)
		for _, source := range merge.Customers {
			if source != id && hasHistory[source] {
				moves.add(f.profileNumbers[source], f.profileNumbers[id])
			}
			hasHistory[source] = source == id
		}
		for _, link := range merge.Links {
			d := decision{f.profileNumbers[id], mergeKind(link), link}
			if history = append(history, d); link.Review {
				f.undecided = append(f.undecided, d)
			}
			f.counts[d.kind]++
		}
	}
	for _, split := range plan.Splits {
		for _, detachment := range split.Detached {
			f.undecided = append(f.undecided, decision{kind: Detached, link: detachment.Link})
			f.counts[Detached]++
		}
	}
	f.tx.reassign("identity_decisions", "profile", moves)
	f.tx.insertHistory(history)
}
