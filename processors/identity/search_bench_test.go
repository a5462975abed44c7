package identity

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
)

// BenchmarkSearch measures a page of 50 results in a store of 3,000,000 persons, or of as many as TAILRACE_PERSONS says:
//
//	go test ./processors/identity -run '^$' -bench Search -benchtime 20x
//
// The stages take in 30,000 persons, and SQL multiplies their customers. So names are as common as in the sample, while contacts stay unique.
func BenchmarkSearch(b *testing.B) {
	const sample = 30_000
	persons, err := strconv.Atoi(cmp.Or(os.Getenv("TAILRACE_PERSONS"), "3000000"))
	require.NoError(b, err)
	r := newRig(b, "")
	for order := range synth.Orders(synth.Options{Seed: 1, Persons: sample}) {
		r.sellGenerated(order)
		if order.ID%20 == 0 {
			r.putOrder(order.ID, "Anulowane")
		}
	}
	r.sell(900_000, aleksandra)
	r.runAll()
	r.multiplyCustomers(persons/sample - 1)

	for _, query := range []string{
		"", "Anna", "Nowak", "Anna Nowak", "Nowak Warszawa", "Warszawa", "Ola", "Lis", "ma", "Kowal", "M Kowalski", "Rzydek", "Anna Żydek", "Maria Anna Ola",
		"16 grudnia 1995", "1980", "728-854-759", "ola.nz@poczta.example", "LDE40719265", "#20", "nobody at all",
	} {
		b.Run(cmp.Or(query, "everybody"), func(b *testing.B) {
			for b.Loop() {
				r.search(query)
			}
		})
	}
	b.Run("Nowak, tenth page", func(b *testing.B) {
		for b.Loop() {
			_, err := r.Customers.Search(r.ctx, SearchRequest{Query: "Nowak", Offset: 450, Limit: 50})
			require.NoError(b, err)
		}
	})
}

// multiplyCustomers copies the tables that a search reads for a customer. It builds their indexes afterwards, which is quicker.
func (r *rig) multiplyCustomers(copies int) {
	const plainIndexes = `FROM pg_indexes WHERE tablename IN ('identity_members', 'identity_search') AND indexname NOT LIKE '%pkey'`
	create := r.store.Strings(`SELECT indexdef ` + plainIndexes)
	for _, name := range r.store.Strings(`SELECT indexname ` + plainIndexes) {
		r.store.Exec(`DROP INDEX ` + name)
	}
	for _, statement := range []string{
		`INSERT INTO identity_profiles (profile, customer, summary)
		 SELECT profile + n * 100000, customer + n * 100000, summary FROM generate_series(1, $1::integer) n, identity_profiles ORDER BY 1`,
		`INSERT INTO identity_members (profile, fingerprint, ordered_at, order_id, person_id, role, person, fellows)
		 SELECT profile + n * 100000, fingerprint # n, ordered_at, n || '-' || order_id, n || '-' || person_id, role, person, fellows
		 FROM generate_series(1, $1::integer) n, identity_members`,
		`WITH entries AS MATERIALIZED (SELECT id, regexp_replace(tokens::text, ' ''([epl])', ' ''\1#', 'g') AS entry FROM identity_search WHERE id > 0)
		 INSERT INTO identity_search (id, tokens)
		 SELECT id + n * 100000, replace(entry, '#', n::text)::tsvector FROM generate_series(1, $1::integer) n, entries ORDER BY 1`,
	} {
		r.store.Exec(statement, copies)
	}
	for _, statement := range append(create, `VACUUM identity_search`) {
		r.store.Exec(statement)
	}
}
