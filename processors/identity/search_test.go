package identity

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/processors/identity/search"
)

var aleksandra = person.Raw{
	FirstName: "Aleksandra", LastName: "Nowak Żydek", Gender: "K", BirthDate: "1995-12-16",
	Email: "ola.nz@poczta.example", Phone: "728854759", City: "Bielsko-Biała", LDE: "LDE40719265",
}

func (r *rig) search(query string) []SearchResult {
	page, err := r.Customers.Search(r.ctx, SearchRequest{Query: query, Limit: 50})
	require.NoError(r.t, err, query)
	return page.Results
}

func (r *rig) foundNames(query string) (names []string) {
	for _, result := range r.search(query) {
		names = append(names, result.FirstName+" "+result.LastName)
	}
	return names
}

// traveller has a birth date of their own for each number.
func traveller(first, last string, n int) person.Raw {
	return person.Raw{FirstName: first, LastName: last, Gender: "K", BirthDate: dateOf(int64(n)).AddDate(-60, 0, 97*n).Format("2006-01-02"), Email: fmt.Sprint(n, "@lis.example")}
}

func TestSearchUnderstandsWhatACallerSays(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(501, aleksandra)
	r.sell(502, janek)
	r.sell(503, person.Raw{FirstName: "Sergii", LastName: "O'Brien-van Berg", Gender: "M", BirthDate: "1971-04-09", Phone: "+44 20 7946 0958"})
	r.sell(504, person.Raw{FirstName: "ゲン", LastName: "森", Gender: "M", BirthDate: "1988-02-03"})
	r.runAll()

	for want, queries := range map[string][]string{
		"Aleksandra Nowak Żydek": {
			"16.12.1995", "16/12/1995", "16-12-1995", "16 12 1995", "16.12.95", "16.12.1995 r.", "ur. 16.12.1995", "1995-12-16", "19951216", "12/16/1995", "1995", "1995-12",
			"16 grudnia 1995", "16 GRUDNIA 1995 roku", "16 gru 1995", "16 XII 1995", "16th December 1995", "December 16, 1995", "１６．１２．１９９５",
			"728-854-759", "0048 728 854 759", "(+48) 728 854 759", "+48728854759", "0728854759", "tel. 728 854 759", "728.854.759", "854759",
			"Ola", "Oleńka", "Sandra", "Nowak-Żydek", "zydek-nowak", "Żydek, Aleksandra", "Nowak,Ola", "pani Żydek", "A. Żydek", "Aleks Żyd", "Rzydek", "Ｎｏｗａｋ",
			"OLA.NZ@poczta.example", "<ola.nz@poczta.example>", "ola.nz", "ola.nz@", "@poczta.example", "LDE40719265", "lde 4071 9265", "40719265",
			"Nowak Bielsko-Biala", "Nowak, Ola 16 grudnia 1995", "Nowak 16.12.1995 728 854 759", "501", "#501", "zamówienie nr 501",
		},
		"Jan Kowalski":            {"Janek", "Kowalska", "Kowalski, Jan", "Jan 5 marca 1980", "5.3.1980"},
		"Sergii O'Brien-van Berg": {"OBrien", "o’brien", "van der Berg", "020 7946 0958", "0044 20 7946 0958", "Берг"},
		"ゲン 森":                    {"森", "ｹﾞﾝ", "げん"},
		"":                        {"17.12.1995", "728 854 758", "Ola Kowalski", "ケン", "%", "'", `\`, "@", "#", "#9999", "Nowak 1980", "&|!:*"},
	} {
		for _, query := range queries {
			assert.Equal(t, want, strings.Join(r.foundNames(query), "|"), query)
		}
	}

	rapid.Check(t, func(rt *rapid.T) {
		query := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-c0-9 .@#:*&'\\()\x00ż-]{0,16}`)).Draw(rt, "query")
		_, err := r.Customers.Search(r.ctx, SearchRequest{Query: query + "\xff", Limit: 5})
		require.NoError(rt, err)
	})
}

func TestSearchListsTheBestMatchesFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	once, now := traveller("Ewa", "Lis", 1), traveller("Ewa", "Wrona", 1)
	for i, p := range []person.Raw{
		traveller("Maria", "Lis", 2), once, now, traveller("Anna", "Lisowska", 3), traveller("Zofia", "Kliska", 4), traveller("Ola", "Baran", 5), traveller("Aleksandra", "Sowa", 6),
	} {
		r.sell(int64(i+1), p)
		r.runAll()
	}
	assert.Equal(t, []string{"Maria Lis", "Ewa Wrona", "Anna Lisowska"}, r.foundNames("Lis"))
	assert.Equal(t, []search.Match{{Field: "surname", Value: "Lis", Note: "on another order", OrderID: "2"}}, r.search("Lis")[1].Matches)
	assert.Equal(t, []string{"Ola Baran", "Aleksandra Sowa"}, r.foundNames("Ola"))
	assert.Equal(t, []string{"Aleksandra Sowa", "Ola Baran"}, r.foundNames("Aleksandra"))

	assert.Equal(t, search.Match{Field: "customer id", Value: "2", Note: "retired"}, r.search("customer 2")[0].Matches[0])

	r.store.Exec(`SELECT setval('identity_customer_ids', 14670)`)
	r.sell(100, traveller("Iga", "Kot", 7))
	r.runAll()
	r.sell(14671, traveller("Hanna", "Mazur", 8))
	r.runAll()
	assert.Equal(t, []string{"Hanna Mazur", "Iga Kot"}, r.foundNames("#14671"), "the order's person, and then the customer with that id")
	assert.Equal(t, []string{"Iga Kot"}, r.foundNames("customer 14671"))
	assert.Equal(t, []string{"Hanna Mazur"}, r.foundNames("order 14671"))
}

func TestSearchFindsUnsoldOrdersUntilTheyAreDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(501, jan)
	r.sell(502, janek)
	r.sell(503, maria)
	r.runAll()
	janID, mariaID := r.customerOf(501), r.customerOf(503)
	r.putOrder(502, "Anulowane")
	r.putOrder(503, "Anulowane")
	r.putPerson(504, 504, "orderer", aleksandra)
	r.putOrder(504, "W trakcie")
	r.runAll()

	found := r.search("600 312 088")
	require.Len(t, found, 1)
	assert.Equal(t, janID, found[0].ID)
	assert.False(t, found[0].NoSoldOrder)
	assert.Equal(t, []search.Match{{Field: "phone", Value: "+48600312088", OrderID: "502", UnsoldStatus: "Anulowane"}}, found[0].Matches)
	assert.Equal(t, []string{"Jan Kowalski"}, r.foundNames("Kowalski"), "he is listed once")
	assert.Equal(t, "Anulowane", r.search("502")[0].Matches[0].UnsoldStatus)
	for _, query := range []string{"Zielińska", "503", fmt.Sprint("customer ", mariaID)} {
		found = r.search(query)
		require.Len(t, found, 1, query)
		assert.Equal(t, []any{mariaID, true, "Anulowane"}, []any{found[0].ID, found[0].NoSoldOrder, found[0].Matches[0].UnsoldStatus}, query)
	}
	assert.Equal(t, "W trakcie", r.search("Żydek")[0].Matches[0].UnsoldStatus)
	page, err := r.Customers.Search(r.ctx, SearchRequest{Query: "Żydek", Limit: 5, CustomersOnly: true})
	require.NoError(t, err)
	assert.Empty(t, page.Results)

	r.putOrder(504, "Sprzedana")
	r.deleteOrder(502)
	r.deletePerson(503)
	r.runAll()
	assert.False(t, r.search("Żydek")[0].NoSoldOrder)
	assert.Empty(t, append(r.search("600 312 088"), r.search("Zielińska")...))
	assert.NotRegexp(t, "zielinska|880213006", r.store.Strings(`SELECT string_agg(t::text, '') FROM identity_search t`)[0])
	r.requireConsistent()
}

// A common value is found in another way than a rare one, and again differently if only old customers have it.
func TestSearchPagesHoldEveryMatchOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	const people = 23
	for n := range people {
		r.sell(int64(1000+n), traveller("Anna", []string{"Lis", "Lisek"}[n%2], n))
		if n%5 == 0 {
			r.putOrder(int64(1000+n), "Anulowane")
		}
	}
	r.runAll()
	seen := map[string]bool{}
	for offset, more := 0, true; more; offset += 5 {
		page, err := r.Customers.Search(r.ctx, SearchRequest{Query: "Lis", Offset: offset, Limit: 5})
		require.NoError(t, err)
		require.Len(t, page.Results, min(5, people-offset))
		for _, result := range page.Results {
			seen[result.BirthDate] = true
		}
		more = page.More
	}
	assert.Len(t, seen, people)

	r.store.Exec(`
		INSERT INTO identity_search (id, tokens)
		SELECT 1000 + n, (CASE WHEN n <= $1 THEN 'old' ELSE 'new' END)::tsvector FROM generate_series(1, $1::integer + $2::integer) n`, 2*maxSortedRows, maxScannedRows)
	for condition, highest := range map[string]int64{"old": 1000 + 2*maxSortedRows, "new": 1000 + 2*maxSortedRows + maxScannedRows} {
		require.NoError(t, r.read(r.ctx, func(tx *storeTx) error {
			rows, err := tx.findRows(r.ctx, condition, 1<<40, 2)
			assert.Equal(t, []indexRow{{id: highest}, {id: highest - 1}}, rows, condition)
			return err
		}))
	}
}
