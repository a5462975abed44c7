package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/search"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// SearchRequest asks for one page of results.
type SearchRequest struct {
	// Query is what somebody has typed. An empty one lists all customers.
	Query string
	// Offset results are skipped, and at most Limit returned.
	Offset, Limit int
	// CustomersOnly leaves out the persons who have no sold order.
	CustomersOnly bool
}

// SearchPage is some results, the best first.
type SearchPage struct {
	Results []SearchResult `json:"results"`
	// More says that there is a next page.
	More bool `json:"more"`
}

// SearchResult is a person who was found, and why.
type SearchResult struct {
	analytics.Customer
	// NoSoldOrder says that the person is not a customer now. ID is then the id that they had, or 0.
	NoSoldOrder bool           `json:"no_sold_order,omitempty"`
	Matches     []search.Match `json:"matches"`
}

// Search lists first the persons of the order whose id the query is, and the customer who has or had that id. Then come those
// who have every part of the query among their names, birth dates, contacts and towns, the closest first and then the newest.
func (s Customers) Search(ctx context.Context, request SearchRequest) (page SearchPage, err error) {
	err = s.read(ctx, func(tx *storeTx) error {
		f := &finder{
			database: s.database, tx: tx, request: request, query: search.Parse(request.Query),
			byOwner: map[owner]*hit{}, profiles: map[int64]*profile{},
		}
		for _, step := range []func(context.Context) error{f.findByOrderID, f.findByCustomerID, f.findByTokens} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		page, err = f.page(ctx)
		return err
	})
	return page, err
}

// finder is one search. It collects the results from the first up to the one after the page.
type finder struct {
	*database
	tx      *storeTx
	request SearchRequest
	query   search.Query

	hits     []*hit
	byOwner  map[owner]*hit
	profiles map[int64]*profile
}

// owner is a profile, or else the fingerprint of a person who has none.
type owner struct{ profile, fingerprint int64 }

// hit is a result before its values are read.
type hit struct {
	owner
	// unsold is an appearance of the person on an order that is not sold, if that is how they were found.
	unsold *unsoldPerson
	// byID says why, if the person was found by an id.
	byID []search.Match
}

func (f *finder) wanted() int { return f.request.Offset + f.request.Limit + 1 }

// add lists a person unless they are listed already.
func (f *finder) add(who owner, unsold *unsoldPerson, byID ...search.Match) {
	if f.byOwner[who] == nil {
		f.byOwner[who] = &hit{owner: who, unsold: unsold, byID: byID}
		f.hits = append(f.hits, f.byOwner[who])
	}
}

func (f *finder) addUnsold(p *unsoldPerson, byID ...search.Match) {
	if f.isCustomer(p.profile) || !f.request.CustomersOnly {
		f.add(p.owner, p, byID...)
	}
}

// isCustomer takes a profile that has been read.
func (f *finder) isCustomer(number int64) bool {
	return f.profiles[number] != nil && f.profiles[number].shown()
}

func (f *finder) findByOrderID(ctx context.Context) error {
	if len(f.query.OrderIDs) == 0 {
		return nil
	}
	var (
		m       member
		members []member
	)
	pgdb.Each(f.tx.Queue(`
		SELECT profile, order_id, role FROM identity_members WHERE order_id = ANY($1) ORDER BY role <> 'orderer', length(person_id), person_id`, f.query.OrderIDs),
		[]any{&m.profile, &m.orderID, &m.role}, func() error {
			members = append(members, m)
			return nil
		})
	unsold, err := f.readUnsold(ctx, f.query.OrderIDs)
	if err == nil && len(members) > 0 {
		f.tx.readProfiles(columnsOf(members).profiles, "", f.profiles)
		err = f.tx.flush(ctx)
	}
	for _, p := range unsold {
		f.addUnsold(p, search.Match{Field: "order", Value: p.OrderID, Note: string(p.Role), OrderID: p.OrderID, UnsoldStatus: p.status})
	}
	for _, m := range members {
		if f.isCustomer(m.profile) {
			f.add(owner{profile: m.profile}, nil, search.Match{Field: "order", Value: m.orderID, Note: m.role, OrderID: m.orderID})
		}
	}
	return err
}

func (f *finder) findByCustomerID(ctx context.Context) error {
	id := f.query.CustomerID
	if id == 0 {
		return nil
	}
	var (
		numbers  []int64
		orderIDs []string
	)
	pgdb.Scan(f.tx.Queue(`
		SELECT numbers, ARRAY(SELECT order_id FROM identity_absent WHERE profile = ANY(numbers) AND order_id || '' IS NOT NULL LIMIT 1)
		FROM (SELECT ARRAY(SELECT profile FROM identity_ids WHERE customer = $1)) found (numbers)`, id), &numbers, &orderIDs)
	if err := f.tx.flush(ctx); err != nil || len(numbers) == 0 {
		return err
	}
	f.tx.readProfiles(numbers, "", f.profiles)
	unsold, err := f.readUnsold(ctx, orderIDs)
	if err != nil {
		return err
	}
	why := search.Match{Field: "customer id", Value: strconv.FormatInt(id, 10)}
	if f.profiles[numbers[0]].customer != id {
		why.Note = "retired"
	}
	if f.isCustomer(numbers[0]) {
		f.add(owner{profile: numbers[0]}, nil, why)
	}
	for _, p := range unsold {
		if p.profile == numbers[0] {
			why.OrderID, why.UnsoldStatus = p.OrderID, p.status
			f.addUnsold(p, why)
		}
	}
	return nil
}

// findByTokens tries ever looser conditions until the page is full.
func (f *finder) findByTokens(ctx context.Context) error {
	if f.query.Empty {
		rows, err := f.tx.findNewest(ctx, f.wanted())
		return cmp.Or(err, f.addRows(ctx, rows))
	}
	for _, condition := range f.query.Conditions() {
		for below := int64(math.MaxInt64); len(f.hits) < f.wanted(); {
			rows, err := f.tx.findRows(ctx, condition, below, f.wanted())
			if err != nil {
				return err
			}
			if err := f.addRows(ctx, rows); err != nil {
				return err
			}
			if len(rows) < f.wanted() {
				break
			}
			below = rows[len(rows)-1].id
		}
	}
	return nil
}

func (f *finder) addRows(ctx context.Context, rows []indexRow) error {
	unsold, err := f.readUnsold(ctx, orderIDsOf(rows))
	byName := map[rowName]*unsoldPerson{}
	for _, p := range unsold {
		byName[rowName{p.OrderID, p.PersonID}] = p
	}
	for _, row := range rows {
		if row.id > 0 {
			f.add(owner{profile: row.id}, nil)
		} else if p := byName[row.rowName]; p != nil { // otherwise the order has just changed, and Stage1 has yet to see it
			f.addUnsold(p)
		}
	}
	return err
}

// page reads the values of the hits that were asked for.
func (f *finder) page(ctx context.Context) (SearchPage, error) {
	page := SearchPage{Results: []SearchResult{}, More: len(f.hits) >= f.wanted()}
	hits := f.hits[min(f.request.Offset, len(f.hits)):min(f.wanted()-1, len(f.hits))]
	numbers := make([]int64, len(hits))
	for i, h := range hits {
		numbers[i] = h.profile
	}
	profiles := map[int64]*profile{}
	f.tx.readProfiles(numbers, "", profiles)
	if err := f.tx.readUnarchived(ctx, numbers, profiles); err != nil {
		return page, err
	}
	for _, h := range hits {
		result, err := h.result(f.query, cmp.Or(profiles[h.profile], &profile{}))
		if err != nil {
			return page, err
		}
		page.Results = append(page.Results, result)
	}
	return page, nil
}

func (h *hit) result(query search.Query, p *profile) (SearchResult, error) {
	result := SearchResult{NoSoldOrder: !p.shown(), Matches: append([]search.Match{}, h.byID...)}
	records := p.Records
	slices.SortFunc(records, func(a, b match.Record) int {
		return cmp.Or(b.OrderedAt.Compare(a.OrderedAt), match.CompareIDs(b.OrderID, a.OrderID))
	})
	if h.unsold != nil {
		records = append(records, h.unsold.Record)
	}
	if !p.shown() {
		result.Customer = customerOf(p.customer, match.Profile{Records: records}.Summary())
	} else if err := json.Unmarshal([]byte(p.summary), &result.Customer); err != nil {
		return result, err
	}
	if len(h.byID) > 0 {
		return result, nil
	}
	for _, m := range query.Explain(records, result.FirstName+" "+result.LastName) {
		if h.unsold != nil && m.OrderID == h.unsold.OrderID {
			m.UnsoldStatus = h.unsold.status
		}
		result.Matches = append(result.Matches, m)
	}
	return result, nil
}
