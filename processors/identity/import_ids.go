package identity

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/cutover"
)

// IDImport says what ImportIDs or CompareIDs found.
type IDImport struct {
	SourceCheck
	// Highest is the highest old id. New ids are above it.
	Highest int64 `json:"highest_id"`
	// AlreadyImported says that the store has this very file, so nothing was changed.
	AlreadyImported bool `json:"already_imported,omitempty"`
	// Comparison is set only by CompareIDs. Live says that it is about the store's customers, and not a trial's.
	Comparison *cutover.Comparison `json:"comparison,omitempty"`
	Live       bool                `json:"live,omitempty"`
}

var (
	errImportTooLate = errors.New("identity.store has already given out customer ids, which old ones could clash with, so nothing was imported. " +
		"To compare the file with today's customers, add --dry-run. To start again with the old ids, see \"Importing too late\" in docs/cutover.md")
	errOtherImport = errors.New("identity.store already has the ids of another file, so nothing was imported. " +
		"Put all persons in one file, and import that with --replace")
)

// selectStarted tells whether the stages have ever had a person.
const selectStarted = `SELECT rounds > 0 OR EXISTS (SELECT FROM identity_profiles WHERE profile > 0) FROM identity_totals`

func personsOf(ids *cutover.OldIDs) []string {
	persons := make([]string, len(ids.Rows))
	for i, row := range ids.Rows {
		persons[i] = row.Person
	}
	return persons
}

// lastReservedID leaves the old system one to two million further ids. It usually runs on
// for a while after the export, and must not give an id to one person that we give to another.
func lastReservedID(highest int64) int64 {
	const million = 1_000_000
	return (highest/million + 2) * million
}

func digestOf(ids *cutover.OldIDs) []byte {
	digest := sha256.New()
	for _, row := range ids.Rows {
		fmt.Fprintf(digest, "%q %d\n", row.Person, row.Customer)
	}
	fmt.Fprint(digest, ids.Highest)
	return digest.Sum(nil)
}

// ImportIDs stores the old system's ids, all or none, for Stage2 to give out: see old_ids.go. The store
// must never have had a person. replace allows the file to take the place of an earlier one.
func (p *Pipeline) ImportIDs(ctx context.Context, ids *cutover.OldIDs, replace bool) (report IDImport, err error) {
	report.Highest = ids.Highest
	orderOf, err := p.findInSource(ctx, personsOf(ids), &report.SourceCheck)
	if err != nil {
		return report, err
	}
	report.AlreadyImported, err = p.storeClaims(ctx, ids, orderOf, replace)
	return report, err
}

func (s *database) storeClaims(ctx context.Context, ids *cutover.OldIDs, orderOf map[string]string, replace bool) (already bool, err error) {
	digest := digestOf(ids)
	claims := make([]claim, len(ids.Rows))
	for i, row := range ids.Rows {
		claims[i] = claim{rowName: rowName{orderOf[row.Person], row.Person}, rank: int32(i), oldID: row.Customer} //nolint:gosec // a file has at most 1 GiB
	}
	err = s.write(ctx, func(tx *storeTx) error {
		var (
			started bool
			stored  []byte
		)
		readState := func() error {
			pgdb.Scan(tx.Queue(`SELECT (`+selectStarted+`), import_digest FROM identity_totals`), &started, &stored)
			return tx.flush(ctx)
		}
		if err := readState(); err != nil {
			return err
		}
		if !started { // keep Stage1 from making the first profile meanwhile
			tx.Queue(`LOCK TABLE identity_profiles IN EXCLUSIVE MODE`)
			if err := readState(); err != nil {
				return err
			}
		}
		switch already = bytes.Equal(stored, digest); {
		case already:
			return nil
		case started:
			return errImportTooLate
		case stored != nil && !replace:
			return errOtherImport
		}
		tx.Queue(`TRUNCATE identity_claims`)
		insert(tx, "identity_claims", "rank, old_id, order_id, person_id", claims, func(c *claim) []any { return []any{c.rank, c.oldID, c.orderID, c.personID} })
		// An operator may have set the sequence past a lost store's ids. That holds, whereas a replaced file's highest id does not.
		tx.Queue(`
			UPDATE identity_totals SET highest_old_id = $1, import_digest = $2, last_id_before_import =
				(SELECT CASE WHEN last_value = highest_old_id OR NOT is_called THEN last_id_before_import ELSE last_value END FROM identity_customer_ids)`,
			lastReservedID(ids.Highest), digest)
		tx.Queue(`ALTER SEQUENCE identity_customer_ids RESTART`) // this makes the setval part of the transaction
		tx.Queue(`SELECT setval('identity_customer_ids', greatest(highest_old_id, last_id_before_import)) FROM identity_totals`)
		return nil
	})
	return already, err
}
