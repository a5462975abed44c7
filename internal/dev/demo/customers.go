package demo

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/match"
)

const (
	lookPause = 50 * time.Millisecond
	// expectFor ends the wait for a person who is incomplete, or whose order is never sold.
	expectFor    = time.Minute
	reasonsShown = 3
)

// customers narrates which customer each new person belongs to, once analytics has the answer.
type customers struct {
	store     *identity.Store
	analytics *sql.DB
	screen    *screen

	mu       sync.Mutex
	expected map[int64]arrival // by person id
}

// arrival is a person as they were typed into an order.
type arrival struct {
	person, order, name string
	at                  time.Time
}

// alias gives the name as typed and, if it differs, another that the person goes by.
func (a arrival) alias(first, last string) string {
	return join(" = ", slices.Compact([]string{a.name, first + " " + last})...)
}

func openCustomers(settings *config.Identity, screen *screen) (*customers, error) {
	analytics, err := sql.Open("pgx", settings.Analytics)
	if err != nil {
		return nil, err
	}
	store, err := identity.OpenStore(settings)
	return &customers{store: store, analytics: analytics, screen: screen, expected: map[int64]arrival{}}, err
}

func (c *customers) close() {
	c.store.Close()
	c.analytics.Close()
}

// expect takes note of a row of order_persons.
func (c *customers) expect(row gjson.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expected[row.Get("id").Int()] = arrival{
		person: row.Get("id").String(), order: row.Get("order_id").String(), at: time.Now(),
		name: join(" ", row.Get("first_name").Str, row.Get("last_name").Str),
	}
}

func (c *customers) watch(ctx context.Context) error {
	return clock.Every(ctx, lookPause, func() error {
		arrivals, err := c.arrivals(ctx)
		if err != nil {
			return fmt.Errorf("read analytics: %w", err)
		}
		for _, id := range slices.Sorted(maps.Keys(arrivals)) {
			customer, err := c.store.Customers.Get(ctx, id)
			if errors.Is(err, identity.ErrNotFound) {
				continue // The order has just been withdrawn.
			}
			if err != nil {
				return err
			}
			c.screen.tell(describe(customer, arrivals[id]))
		}
		return nil
	})
}

// arrivals returns the expected persons that have reached analytics, by customer id.
func (c *customers) arrivals(ctx context.Context) (map[int64][]arrival, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.expected, func(_ int64, a arrival) bool { return time.Since(a.at) > expectFor })
	if len(c.expected) == 0 {
		return nil, nil
	}
	rows, err := c.analytics.QueryContext(ctx, `SELECT id, customer_id FROM order_persons WHERE id = ANY($1) ORDER BY id`,
		slices.Collect(maps.Keys(c.expected)))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	arrivals := map[int64][]arrival{}
	for rows.Next() {
		var person, customer int64
		if err := rows.Scan(&person, &customer); err != nil {
			return nil, err
		}
		arrivals[customer] = append(arrivals[customer], c.expected[person])
		delete(c.expected, person)
	}
	return arrivals, rows.Err()
}

// describe says how the arrivals, one person in one or more roles, came to be this customer.
func describe(customer identity.Customer, arrivals []arrival) (about topic, text, detail string) {
	orders := map[string]bool{}
	for _, appearance := range customer.Appearances {
		orders[appearance.OrderID] = true
	}
	if len(orders) == 1 {
		return newcomer, arrivals[0].name, fmt.Sprint("customer ", customer.ID)
	}

	outcome := fmt.Sprintf("customer %d, %d orders", customer.ID, len(orders))
	for _, decision := range slices.Backward(customer.History) {
		for _, a := range arrivals {
			other, ok := mergedWith(customer, decision, a)
			if !ok {
				continue
			}
			about = merged
			if decision.Review {
				about = doubted
			}
			return about, a.alias(other.FirstName, other.LastName) + " → " + outcome, strongest(decision.Reasons)
		}
	}
	return returning, arrivals[0].alias(customer.FirstName, customer.LastName), outcome
}

// mergedWith returns the person of another order with whom the decision joined the arrival.
func mergedWith(customer identity.Customer, decision identity.Decision, a arrival) (identity.Appearance, bool) {
	var others []string
	switch {
	case decision.Kind != identity.Merged && decision.Kind != identity.MergedForReview:
	case slices.Contains(decision.A, a.person):
		others = decision.B
	case slices.Contains(decision.B, a.person):
		others = decision.A
	}
	for _, other := range customer.Appearances {
		if other.OrderID != a.order && slices.Contains(others, other.PersonID) {
			return other, true
		}
	}
	return identity.Appearance{}, false
}

func strongest(reasons []match.Reason) string {
	reasons = slices.SortedStableFunc(slices.Values(reasons), func(a, b match.Reason) int { return cmp.Compare(b.Bits, a.Bits) })
	var words []string
	for _, reason := range reasons[:min(len(reasons), reasonsShown)] {
		if reason.Bits > 0 {
			words = append(words, reason.Field+": "+reason.Finding)
		}
	}
	return join(" · ", words...)
}

// join joins the texts that are not empty.
func join(separator string, texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), separator)
}
