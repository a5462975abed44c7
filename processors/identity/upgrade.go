package identity

import (
	"context"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// The first release normalised some phones, names and loyalty ids otherwise than today's, and had no search index. A store that it
// wrote is brought up to date before any other use: first its orders, and then its customers. Each page of them is a transaction
// that records how far it got, so the upgrade resumes after an interruption, and copies that start together share it.
//
// Stage1 could renormalise the orders too, but would take each difference for an edit,
// and have the customer evaluated again. Here the profiles are only marked as sameData,
// which makes Stage2 derive their summaries and keys anew and decide nothing.

const upgradePageSize = 2000

// upgradeProgress is identity_totals.upgrade, which is null once the upgrade is done.
type upgradeProgress struct {
	// AfterOrder is nil until the first page of orders is done.
	AfterOrder   *string `json:"after_order"`
	OrdersDone   bool    `json:"orders_done"`
	AfterProfile int64   `json:"after_profile"`
	// Rejected lists the persons of unsold orders whom the first release remembered for a rejection.
	Rejected []struct {
		OrderID     string `json:"order_id"`
		PersonID    string `json:"person_id"`
		Fingerprint int64  `json:"fingerprint"`
	} `json:"rejected"`
}

func (s *database) upgrade(ctx context.Context) error {
	var unfinished bool
	if err := s.db.QueryRow(ctx, `SELECT upgrade IS NOT NULL FROM identity_totals`).Scan(&unfinished); err != nil || !unfinished {
		return pgdb.Redact(err)
	}
	zerolog.Ctx(ctx).Info().Msg("upgrading the customer store: correcting phones and names, and building the search index")
	for unfinished {
		err := s.writeUnmigrated(ctx, func(tx *storeTx) (err error) {
			unfinished, err = s.upgradePage(ctx, tx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *database) upgradePage(ctx context.Context, tx *storeTx) (unfinished bool, err error) {
	var (
		progress *upgradeProgress
		key      hashKey
		mapping  string
	)
	pgdb.Scan(tx.Queue(`SELECT upgrade, secret, (`+selectMapping+`) FROM identity_totals FOR UPDATE`), &progress, (*[]byte)(&key), &mapping)
	if err := tx.flush(ctx); err != nil || progress == nil {
		return false, err
	}
	switch unfinished = true; {
	case progress.OrdersDone:
		unfinished, err = tx.indexCustomers(ctx, progress)
	case s.checkMapping(mapping) != nil:
		// With another mapping, a difference may be more than normalisation. Stage1 has to decide that.
		tx.addAllPending(Stage1)
		progress.OrdersDone = true
	default:
		err = s.upgradeOrders(ctx, tx, key, progress)
	}
	if err != nil {
		return false, err
	}
	tx.Queue(`UPDATE identity_totals SET upgrade = CASE WHEN $2 THEN $1::jsonb END`, progress, unfinished)
	return unfinished, tx.flush(ctx)
}

// upgradeOrders renormalises a page of orders. It leaves out those that are pending for Stage1, which will do the same for them.
func (s *database) upgradeOrders(ctx context.Context, tx *storeTx, key hashKey, progress *upgradeProgress) error {
	var ids []string
	pgdb.Scan(tx.Queue(`
		SELECT ARRAY(SELECT id FROM identity_orders WHERE id >= coalesce($1, '') AND id IS DISTINCT FROM $1 ORDER BY id LIMIT $2)`,
		progress.AfterOrder, upgradePageSize), &ids)
	if err := tx.flush(ctx); err != nil || len(ids) == 0 {
		progress.OrdersDone = true
		return err
	}
	progress.AfterOrder = &ids[len(ids)-1]

	var (
		pending workList
		m       member
	)
	tx.peek(Stage1, ids, &pending)
	orders, stored := tx.readOrders(ids, true), map[string][]member{}
	pgdb.Each(tx.Queue(`SELECT `+memberColumns+` FROM identity_members WHERE order_id = ANY($1)`, ids), m.fields(), func() error {
		stored[m.orderID] = append(stored[m.orderID], m)
		return nil
	})
	if err := tx.flush(ctx); err != nil {
		return err
	}

	var (
		changes renormalised
		unsold  []member
	)
	isPending := pending.origins()
	for _, id := range ids {
		if _, skip := isPending[id]; skip {
			continue
		}
		records, skipped := orders[id].records(s.settings, id)
		if skipped > 0 || !sold(s.settings, orders[id].row) { // Stage1 has to file its uncounted persons
			changes.work.add(Stage1, id, origin{})
		}
		persons := make([]member, len(records))
		for i := range records {
			persons[i] = memberOf(&records[i])
		}
		if sold(s.settings, orders[id].row) {
			changes.compare(id, stored[id], persons)
		} else {
			unsold = append(unsold, persons...)
		}
	}
	changes.write(tx)
	tx.indexUnsold(ids, unsold)
	tx.rehashRejected(key, progress, unsold)
	return nil
}

// renormalised collects the members that are to change, and the work that follows.
type renormalised struct {
	members []member
	work    workList
}

func (r *renormalised) compare(orderID string, stored, now []member) {
	byID := make(map[string]member, len(now))
	for _, m := range now {
		byID[m.personID] = m
	}
	samePersons := len(stored) == len(now)
	for _, before := range stored {
		after, complete := byID[before.personID]
		if samePersons = samePersons && complete; complete && !after.sameAs(&before) {
			after.profile = before.profile
			r.members = append(r.members, after)
			r.work = append(r.work, workItem{stage: Stage2, key: profileKey(after.profile), reason: sameData})
		}
	}
	if !samePersons { // somebody has become complete or incomplete
		r.work.add(Stage1, orderID, origin{})
	}
}

func (r *renormalised) write(tx *storeTx) {
	for i := range r.members {
		m := &r.members[i]
		tx.Queue(`UPDATE identity_members SET (person, fellows, fingerprint) = ($3, $4, $5) WHERE order_id = $1 AND person_id = $2`,
			m.orderID, m.personID, m.person, m.coTravellers, m.fingerprint())
	}
	tx.markArchivesStale(columnsOf(r.members).profiles)
	tx.addPending(r.work)
}

// rehashRejected lets the absent members that came from the first release be recognised by their data as it is normalised today.
func (tx *storeTx) rehashRejected(key hashKey, progress *upgradeProgress, unsold []member) {
	for _, old := range progress.Rejected {
		if at := slices.IndexFunc(unsold, func(m member) bool { return m.name() == rowName{old.OrderID, old.PersonID} }); at >= 0 {
			tx.Queue(`UPDATE identity_absent SET (lookup, data) = ($3, $3) WHERE order_id = $1 AND data = $2`,
				old.OrderID, key.sum('d', old.Fingerprint, ""), key.data(&unsold[at]))
		}
	}
}

// indexCustomers writes the search entries of a page of profiles, and reports whether there were any.
// It leaves search_hash at 0, so each entry is written once more when Stage2 next saves its profile.
func (tx *storeTx) indexCustomers(ctx context.Context, progress *upgradeProgress) (found bool, err error) {
	var numbers []int64
	pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT profile FROM identity_profiles WHERE profile > $1 ORDER BY profile LIMIT $2)`,
		progress.AfterProfile, upgradePageSize), &numbers)
	if err := tx.flush(ctx); err != nil || len(numbers) == 0 {
		return false, err
	}
	progress.AfterProfile = numbers[len(numbers)-1]
	profiles, entries := map[int64]*profile{}, searchEntries{}
	tx.readProfiles(numbers, "", profiles)
	if err := tx.readUnarchived(ctx, numbers, profiles); err != nil {
		return false, err
	}
	for _, p := range withMembers(profiles) {
		if profiles[p.ID].shown() {
			entries.update(p.ID, searchEntryOf(p, p.Summary()), 0)
		}
	}
	entries.write(tx)
	return true, nil
}
