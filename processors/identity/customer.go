package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// ErrNotFound says that there is no such customer or review.
var ErrNotFound = errors.New("not found")

// Customers looks customers up.
type Customers struct{ *database }

// Customer is all that the store holds about a customer.
type Customer struct {
	analytics.Customer
	RetiredIDs []int64 `json:"retired_ids"`
	// Orders and appearances are newest first, and History oldest first. Orders includes those of the Uncounted appearances.
	Orders      []Order      `json:"orders"`
	Appearances []Appearance `json:"appearances"`
	Uncounted   []Appearance `json:"uncounted_appearances"`
	History     []Decision   `json:"history"`
	// Reviews holds the ids of the customer's merges that await review.
	Reviews []int64 `json:"reviews"`
	// Version changes when an appearance does: see Corrector.
	Version string `json:"version"`
}

// Order is an order as the source has it.
type Order struct {
	ID        string    `json:"id"`
	Status    string    `json:"status"`
	Sold      bool      `json:"sold"`
	OrderedAt time.Time `json:"ordered_at,omitzero"`
	// Details holds its other captured columns, but for those that describe persons.
	Details json.RawMessage `json:"details"`
}

// Appearance is one person on one order, normalised.
type Appearance struct {
	PersonID   string    `json:"person_id"`
	OrderID    string    `json:"order_id"`
	Role       string    `json:"role"`
	OrderedAt  time.Time `json:"ordered_at,omitzero"`
	FirstName  string    `json:"first_name"`
	LastName   string    `json:"last_name"`
	Gender     string    `json:"gender"`
	BirthDate  string    `json:"birth_date"`
	Email      string    `json:"email,omitempty"`
	Phone      string    `json:"phone,omitempty"`
	Street     string    `json:"street,omitempty"`
	PostalCode string    `json:"postal_code,omitempty"`
	City       string    `json:"city,omitempty"`
	LDE        string    `json:"lde_id,omitempty"`
	// WrittenName is the name as the source spells it. SourceRow, which only Customers.Get sets, has all the person's captured columns.
	WrittenName string          `json:"written_name"`
	SourceRow   json.RawMessage `json:"source_row,omitempty"`
	// NotCounted says why an uncounted appearance is one. Presumed says that it has never been matched, and only looks like this customer's.
	NotCounted string `json:"not_counted,omitempty"`
	Presumed   bool   `json:"presumed,omitempty"`
}

func listed(first string, more []string) string {
	return strings.Join(append([]string{first}, more...), ", ")
}

func (e *explainer) appearance(r *match.Record) Appearance {
	p := &r.Person
	first, last := e.spelling(r)
	a := Appearance{
		PersonID: r.PersonID, OrderID: r.OrderID, Role: string(r.Role), OrderedAt: r.OrderedAt,
		FirstName: p.FirstName, LastName: p.LastName, WrittenName: strings.TrimSpace(first + " " + last), Gender: string(p.Gender),
		Email: listed(p.Email, p.MoreEmails()), Phone: listed(p.Phone, p.MorePhones()),
		Street: p.Street, PostalCode: p.PostalCode, City: p.City, LDE: p.LDE,
	}
	if p.Birth != 0 {
		a.BirthDate = p.Birth.String()
	}
	return a
}

func (e *explainer) appearances(records []match.Record) []Appearance {
	list := make([]Appearance, len(records))
	for i := range records {
		list[i] = e.appearance(&records[i])
	}
	return newestFirst(list)
}

func newestFirst(list []Appearance) []Appearance {
	slices.SortFunc(list, func(a, b Appearance) int {
		return cmp.Or(b.OrderedAt.Compare(a.OrderedAt), match.CompareIDs(b.OrderID, a.OrderID), match.CompareIDs(a.PersonID, b.PersonID))
	})
	return list
}

// Get returns the customer that has the id, or had it before a merge.
func (s Customers) Get(ctx context.Context, id int64) (c Customer, err error) {
	err = s.read(ctx, func(tx *storeTx) error {
		numbers, err := tx.profilesOf(ctx, id)
		if err != nil {
			return err
		}
		history := tx.readHistory(numbers[0])
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT id FROM identity_reviews WHERE profile = $1 AND `+isOpen+` ORDER BY id)`, numbers[0]), &c.Reviews)
		e, err := s.explain(ctx, tx, numbers)
		if err != nil {
			return err
		}
		p := e.evaluated[numbers[0]]
		uncounted, err := e.readUncounted(ctx, tx, p)
		if err != nil {
			return err
		}
		e.narrate(p, *history)
		c.Appearances, c.Uncounted, c.History, c.Version = e.appearances(p.Records), newestFirst(uncounted), *history, versionOf(p.Records)
		e.addSourceRows(c.Appearances)
		e.addSourceRows(c.Uncounted)
		c.Orders, c.RetiredIDs = e.ordersOf(newestFirst(slices.Concat(c.Appearances, c.Uncounted))), []int64{}
		for _, issued := range e.ids[p.ID] {
			if issued.customer != p.customer {
				c.RetiredIDs = append(c.RetiredIDs, issued.customer)
			}
		}
		slices.Sort(c.RetiredIDs)
		return json.Unmarshal([]byte(p.summary), &c.Customer)
	})
	return c, err
}

func (e *explainer) addSourceRows(list []Appearance) {
	for i := range list {
		for _, w := range e.personsOn(list[i].OrderID) {
			if w.id == list[i].PersonID {
				list[i].SourceRow = json.RawMessage(w.row)
			}
		}
	}
}

// ordersOf takes appearances in which those of one order follow each other.
func (e *explainer) ordersOf(list []Appearance) (orders []Order) {
	for _, a := range slices.CompactFunc(list, func(a, b Appearance) bool { return a.OrderID == b.OrderID }) {
		order := e.orders[a.OrderID]
		orders = append(orders, Order{
			ID: a.OrderID, Status: textOf(order.row.Get(e.settings.Orders.Status)), Sold: sold(e.settings, order.row),
			OrderedAt: a.OrderedAt, Details: json.RawMessage(order.details(e.settings)),
		})
	}
	return orders
}

// Totals counts what the store holds.
type Totals struct {
	Customers int64 `json:"customers"`
	// Reviews is the length of the review queue.
	Reviews int64 `json:"reviews"`
}

// Totals is cheap enough to poll.
func (s Customers) Totals(ctx context.Context) (Totals, error) {
	var totals Totals
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT customers, (SELECT count(*) FROM identity_reviews WHERE `+isOpen+`) FROM identity_totals`), &totals.Customers, &totals.Reviews)
		return nil
	})
	return totals, err
}
