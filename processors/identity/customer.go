package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// Customer is a customer with all that led to it.
type Customer struct {
	analytics.Customer
	RetiredIDs []int64 `json:"retired_ids"`
	// Appearances are newest first, and History oldest first.
	Appearances []Appearance `json:"appearances"`
	History     []Decision   `json:"history"`
	// Reviews holds the ids of the customer's merges that await review.
	Reviews []int64 `json:"reviews"`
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
}

// Decision is a step in a customer's history, with its reasons.
type Decision struct {
	At   time.Time `json:"at"`
	Kind Kind      `json:"kind"`
	match.Link
}

// shownIDs puts a word in place of the names of absent members.
func shownIDs(personIDs []string) (shown []string) {
	for _, id := range personIDs {
		if isAbsent(id) {
			id = "(withdrawn)"
		}
		shown = appendNew(shown, id)
	}
	return shown
}

func listed(first string, more []string) string {
	return strings.Join(append([]string{first}, more...), ", ")
}

func appearances(records []match.Record) []Appearance {
	list := make([]Appearance, len(records))
	for i := range records {
		r, p := &records[i], &records[i].Person
		list[i] = Appearance{
			PersonID: r.PersonID, OrderID: r.OrderID, Role: string(r.Role), OrderedAt: r.OrderedAt,
			FirstName: p.FirstName, LastName: p.LastName, Gender: string(p.Gender), BirthDate: p.Birth.String(),
			Email: listed(p.Email, p.MoreEmails()), Phone: listed(p.Phone, p.MorePhones()),
			Street: p.Street, PostalCode: p.PostalCode, City: p.City, LDE: p.LDE,
		}
	}
	slices.SortFunc(list, func(a, b Appearance) int {
		return cmp.Or(b.OrderedAt.Compare(a.OrderedAt), match.CompareIDs(b.OrderID, a.OrderID), match.CompareIDs(a.PersonID, b.PersonID))
	})
	return list
}

// Get returns the customer that has the id, or had it before a merge.
func (s Customers) Get(ctx context.Context, id int64) (Customer, error) {
	c := Customer{History: []Decision{}}
	err := s.read(ctx, func(tx *storeTx) error {
		var found []int64
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT profile FROM identity_ids WHERE customer = $1)`, id), &found)
		if err := tx.flush(ctx); err != nil {
			return err
		}
		if len(found) == 0 {
			return fmt.Errorf("customer %d: %w; it never existed, or its last order is gone", id, ErrNotFound)
		}

		number, profiles := found[0], map[int64]*profile{}
		tx.readProfiles(found, "", profiles)
		tx.readMembers(found, profiles)
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT customer FROM identity_ids WHERE profile = $1)`, number), &c.RetiredIDs)
		pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT id FROM identity_reviews WHERE profile = $1 AND `+isOpen+` ORDER BY made)`, number), &c.Reviews)
		var d Decision
		pgdb.Each(tx.Queue(`SELECT made, kind, link::json FROM identity_decisions WHERE profile = $1 ORDER BY id`, number), []any{&d.At, &d.Kind, &d.Link}, func() error {
			d.A, d.B = shownIDs(d.A), shownIDs(d.B)
			c.History, d = append(c.History, d), Decision{}
			return nil
		})
		if err := tx.flush(ctx); err != nil {
			return err
		}
		p := profiles[number]
		if !p.shown() {
			return fmt.Errorf("customer %d: %w; its last order is gone, and it returns under this id if the person does", id, ErrNotFound)
		}
		c.Appearances = appearances(p.Records)
		c.RetiredIDs = slices.DeleteFunc(c.RetiredIDs, func(id int64) bool { return id == p.customer })
		slices.Sort(c.RetiredIDs)
		return json.Unmarshal([]byte(p.summary), &c.Customer)
	})
	return c, err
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
