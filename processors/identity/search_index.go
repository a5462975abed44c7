package identity

import (
	"context"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/search"
)

// The table identity_search has one row for each customer, which Stage2 writes when the customer gets a new
// spelling or contact, and one for each person of an order that is not sold, which Stage1 writes. A customer's
// row has the profile's number as its id. The others have negative ids, so they are listed after the customers.

// searchEntries maps profiles to their new entries. An empty entry removes the row.
type searchEntries map[int64]string

func searchEntryOf(p match.Profile, s match.Summary) string {
	return search.Entry(p.Records, s.FirstName+" "+s.LastName)
}

// update notes a profile's entry if it differs from the one whose hash is given, and returns the new hash.
func (e searchEntries) update(number int64, entry string, before int64) (hash int64) {
	if hash = int64(xxhash.Sum64String(entry)); hash != before { //nolint:gosec // any 64 bits will do
		e[number] = entry
	}
	return hash
}

func (e searchEntries) write(tx *storeTx) {
	if len(e) == 0 {
		return
	}
	profiles, entries := sortedKeys(e), make([]string, len(e))
	for i, number := range profiles {
		entries[i] = e[number]
	}
	tx.Queue(`DELETE FROM identity_search WHERE id = ANY($1)`, profiles) // with the INSERT, cheaper than an upsert
	tx.Queue(`INSERT INTO identity_search (id, tokens) SELECT id, entry::tsvector FROM unnest($1::bigint[], $2::text[]) n (id, entry) WHERE entry <> ''`, profiles, entries)
}

// indexUnsold replaces the rows of some orders by those of the given persons, who are all that the unsold ones have.
func (tx *storeTx) indexUnsold(orderIDs []string, persons []member) {
	if len(orderIDs) == 0 {
		return
	}
	tx.Queue(`DELETE FROM identity_search WHERE order_id = ANY($1)`, orderIDs)
	var orders, personIDs, entries []string
	seen := map[[2]string]bool{}
	for i := range persons {
		if m := &persons[i]; !seen[[2]string{m.orderID, m.person}] { // the orderer often comes again as payer and participant
			seen[[2]string{m.orderID, m.person}] = true
			orders, personIDs = append(orders, m.orderID), append(personIDs, m.personID)
			entries = append(entries, search.Entry([]match.Record{{Person: m.decoded()}}, ""))
		}
	}
	if len(orders) > 0 {
		tx.Queue(`
			INSERT INTO identity_search (order_id, person_id, tokens)
			SELECT o, p, entry::tsvector FROM unnest($1::text[], $2::text[], $3::text[]) n (o, p, entry)`, orders, personIDs, entries)
	}
}

// indexRow is a row of identity_search. Its rowName is empty for a customer.
type indexRow struct {
	id int64
	rowName
}

// The index on tokens finds rare values at once, but in no order, so all matches have to be read and sorted. For
// a common value such as Anna it is quicker to go through the newest rows. The two limits make either take a few milliseconds.
const (
	maxSortedRows  = 4000
	maxScannedRows = 30_000
)

// findRows returns up to limit rows that meet a tsquery and have an id below a given one, the highest id first.
func (tx *storeTx) findRows(ctx context.Context, condition string, below int64, limit int) ([]indexRow, error) {
	rows, total, err := tx.findByTokens(ctx, condition, below, limit, maxSortedRows)
	if err != nil || total < maxSortedRows {
		return rows, err
	}
	rows = nil
	collectRows(tx, &rows, &total, `
		SELECT id, coalesce(order_id, ''), coalesce(person_id, ''), 0
		FROM (SELECT * FROM identity_search WHERE id < $2 ORDER BY id DESC LIMIT $4) newest
		WHERE tokens @@ $1::tsquery ORDER BY id DESC LIMIT $3`, condition, below, limit, maxScannedRows)
	if err := tx.flush(ctx); err != nil || len(rows) == limit {
		return rows, err
	}
	// The value is common only among older customers, like the phone of a travel agent who has closed.
	rows, _, err = tx.findByTokens(ctx, condition, below, limit, 1<<62)
	return rows, err
}

// findByTokens reads at most maxRead matches, and says how many it read. If that is all of them, the rows are the right ones.
func (tx *storeTx) findByTokens(ctx context.Context, condition string, below int64, limit, maxRead int) (rows []indexRow, read int, err error) {
	// A GIN index needs a bitmap scan, which our sessions avoid. `id + 0` keeps the planner from using the primary key instead.
	tx.Queue(`SET LOCAL enable_bitmapscan = on`)
	collectRows(tx, &rows, &read, `
		SELECT id, coalesce(order_id, ''), coalesce(person_id, ''), count(*) OVER ()
		FROM (SELECT id, order_id, person_id FROM identity_search WHERE tokens @@ $1::tsquery AND id + 0 < $2 LIMIT $4) found
		ORDER BY id DESC LIMIT $3`, condition, below, limit, maxRead)
	tx.Queue(`SET LOCAL enable_bitmapscan = off`)
	err = tx.flush(ctx)
	return rows, read, err
}

// findNewest is findRows for an empty query, which lists the customers.
func (tx *storeTx) findNewest(ctx context.Context, limit int) ([]indexRow, error) {
	var rows []indexRow
	collectRows(tx, &rows, new(int), `SELECT id, '', '', 0 FROM identity_search WHERE id > 0 ORDER BY id DESC LIMIT $1`, limit)
	err := tx.flush(ctx)
	return rows, err
}

func collectRows(tx *storeTx, rows *[]indexRow, total *int, sql string, args ...any) {
	var row indexRow
	pgdb.Each(tx.Queue(sql, args...), []any{&row.id, &row.orderID, &row.personID, total}, func() error {
		*rows = append(*rows, row)
		return nil
	})
}

func orderIDsOf(rows []indexRow) (ids []string) {
	for _, row := range rows {
		if row.orderID != "" {
			ids = append(ids, row.orderID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
