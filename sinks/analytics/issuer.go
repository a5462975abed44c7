package analytics

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Issuer is the store that gives out the customer ids. A new store, or one restored from a backup,
// gives out some again, which would hand the orders already in analytics to other people.
type Issuer struct {
	// Store is the store's own id, and LastID the highest customer id that it has given out.
	Store  string
	LastID int64
	// Schema is the one that holds the store, quoted.
	Schema string
}

// note is the text by which the comment on customers names the store whose ids the table holds.
func (i Issuer) note() string { return strings.TrimSpace("Store " + i.Store) }

// checkIssuer reports if customers holds ids that the store did not give out.
// It reads analytics before the store, which meanwhile can only get further ahead.
func checkIssuer(ctx context.Context, tx pgx.Tx, customers pgtable.Table, read func() (Issuer, error)) ([]cdc.Finding, error) {
	if !customers.Exists {
		return nil, nil
	}
	var (
		highest int64
		schema  string
	)
	err := tx.QueryRow(ctx, `SELECT coalesce(max(id), 0), quote_ident(current_schema()) FROM `+customers.Quoted()).Scan(&highest, &schema)
	if err != nil || highest == 0 {
		return nil, err
	}
	issuer, err := read()
	if err != nil {
		return nil, err
	}
	// The operator's own search path may lead to other tables of these names.
	rebuild := "in analytics run SET search_path = " + schema + "; TRUNCATE orders, order_persons, customers, customer_aliases; "
	if highest > issuer.LastID { // other systems may hold these ids, so they must not come to mean other people
		rebuild += "in the store run SET search_path = " + issuer.Schema + "; " + skipIDs(highest-issuer.LastID) + "; "
	}
	rebuild += "and then: tailrace replay analytics --all"
	switch {
	case customers.Note() != issuer.note():
		return []cdc.Finding{{
			Problem: setting + " holds the customers of another identity.store",
			Fix:     "if that store is gone for good, " + rebuild + ". Otherwise " + pgdb.OtherSchema(setting),
		}}, nil
	case highest > issuer.LastID:
		return []cdc.Finding{{
			Problem: setting + " holds customer ids that identity.store has not given out, as after the store is restored from a backup",
			Fix:     rebuild,
		}}, nil
	}
	return nil, nil
}

// skipIDs returns statements that use up a store's next customer ids. They work on a
// store that has no tables yet, too. Unlike setval, they cannot turn the sequence back.
func skipIDs(count int64) string {
	return fmt.Sprintf("CREATE SEQUENCE IF NOT EXISTS identity_customer_ids; SELECT max(nextval('identity_customer_ids')) FROM generate_series(1, %d)", count)
}
