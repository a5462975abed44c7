package identity

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/cutover"
)

// CompareIDs compares the old system's customers with the store's. If the store has had none yet, it matches the
// source's persons in a scratch store, and calls progress with the number of rows read. It leaves nothing changed.
func (p *Pipeline) CompareIDs(ctx context.Context, ids *cutover.OldIDs, examples int, progress func(rows int)) (report IDImport, err error) {
	report.Highest = ids.Highest
	persons := personsOf(ids)
	if _, err := p.findInSource(ctx, persons, &report.SourceCheck); err != nil {
		return report, err
	}
	var hasTables bool // asking through p.read would create them
	if err := p.db.QueryRow(ctx, `SELECT to_regclass('identity_totals') IS NOT NULL`).Scan(&hasTables); err != nil {
		return report, fmt.Errorf("identity.store: %w", err)
	}
	if hasTables {
		if err := p.db.QueryRow(ctx, selectStarted).Scan(&report.Live); err != nil {
			return report, fmt.Errorf("identity.store: %w", err)
		}
	}

	store := p.Store
	if !report.Live {
		scratch, openErr := openScratch(ctx, p.settings, "tailrace_trial_"+strings.ToLower(rand.Text()))
		if openErr != nil {
			return report, fmt.Errorf("identity.store: %w", openErr)
		}
		defer scratch.Close()
		defer func() { err = errors.Join(err, scratch.Drop(context.WithoutCancel(ctx))) }()
		if hasTables {
			if err := p.copyVerdicts(ctx, scratch); err != nil {
				return report, err
			}
		}
		if err := p.matchSource(ctx, scratch, progress); err != nil {
			return report, err
		}
		store = scratch.Store
	}
	var matched map[string]cutover.Matched
	err = store.read(ctx, func(tx *storeTx) error {
		matched = tx.readMatched(persons)
		return nil
	})
	report.Comparison = new(cutover.Compare(ids.Rows, matched, examples))
	return report, err
}

// readMatched returns a map that the next flush fills with those of the persons who are members, each with the
// number of their profile as the customer. It reads all members, as they have no index by person.
func (tx *storeTx) readMatched(persons []string) map[string]cutover.Matched {
	var m member
	matched := map[string]cutover.Matched{}
	tx.Queue(`SET LOCAL enable_seqscan = on`)
	query := tx.Queue(`SELECT person_id, profile, person FROM identity_members WHERE person_id IN (SELECT unnest($1::text[]))`, persons)
	pgdb.Each(query, []any{&m.personID, &m.profile, &m.person}, func() error {
		p := m.decoded()
		matched[m.personID] = cutover.Matched{Customer: m.profile, Label: p.FirstName + " " + p.LastName + ", " + p.Birth.String()}
		return nil
	})
	tx.Queue(`SET LOCAL enable_seqscan = off`)
	return matched
}

// copyVerdicts gives a scratch store the verdicts that were imported into this one.
func (s *database) copyVerdicts(ctx context.Context, scratch *Scratch) error {
	if err := scratch.migrate(ctx); err != nil {
		return err
	}
	return s.write(ctx, func(tx *storeTx) error {
		schema := pgdb.Quote(scratch.schema)
		for _, table := range []string{"identity_rejections", "identity_awaited"} {
			tx.Queue(`INSERT INTO ` + schema + `.` + table + ` SELECT * FROM ` + table)
		}
		tx.Queue(`SELECT setval(pg_get_serial_sequence($1, 'id'), max(review)) FROM (SELECT review FROM identity_awaited UNION SELECT review FROM identity_rejections) r`,
			schema+".identity_reviews")
		return nil
	})
}

// matchSource copies the mapped columns of the source's tables into a scratch store, and runs its stages.
func (p *Pipeline) matchSource(ctx context.Context, scratch *Scratch, progress func(rows int)) error {
	tables, err := p.describeMapped(ctx)
	if err != nil {
		return err
	}
	read := 0
	for _, table := range tables {
		var batch []sourceRow
		store := func() error {
			read += len(batch)
			progress(read)
			return scratch.storeRows(ctx, table, batch)
		}
		err := p.eachRow(ctx, table, table.mapped, func(row sourceRow) (err error) {
			if batch = append(batch, row); len(batch) == batchSizes[Stage1] {
				err, batch = store(), nil
			}
			return err
		})
		if err == nil {
			err = store()
		}
		if err != nil {
			return err
		}
	}
	return scratch.RunStages(ctx)
}

func (s *Scratch) storeRows(ctx context.Context, table mappedTable, rows []sourceRow) error {
	return s.write(ctx, func(tx *storeTx) error {
		scan := newScan(tx, s.settings)
		mirror := scan.persons
		if table.isOrders {
			mirror = scan.orders
		}
		for _, row := range rows {
			mirror.put(row.id, row.orderID, row.row)
		}
		_, err := scan.finish(ctx)
		return err
	})
}
