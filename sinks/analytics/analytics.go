// Package analytics keeps the tables that analysts read: orders, order_persons, customers and
// customer_aliases. After every commit, each customer id in them belongs to a row of customers.
package analytics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Changes is the present state of some orders and customers.
type Changes struct {
	Issuer Issuer
	// Snapshots counts the snapshots of the source's tables that have begun. Capture starts one
	// after a column changes its type, so a new count makes the sink read the source's columns again.
	Snapshots int64
	// Orders replace what is there, persons included. Withdrawn holds the ids of orders to delete.
	Orders    []Order
	Withdrawn []string
	// Customers are Customer values in JSON. They include every one that Orders and Aliases name.
	Customers []string
	// Aliases maps retired ids to current ones. Erased holds ids that have no successor.
	Aliases map[int64]int64
	Erased  []int64
}

// Order is a sold order with the persons that have a customer.
type Order struct {
	ID  string
	Row cdc.Row
	// JSONNull names the columns of Row that hold JSON's null, and not SQL's.
	JSONNull []string
	// Customer is the orderer's id, or zero.
	Customer int64
	Persons  []Person
}

// Person is a row of order_persons.
type Person struct {
	ID, Role string
	// Customer is zero while it is being decided. The person's row, if there is one, then stays as it is.
	Customer int64
}

// Customer is a row of customers. Empty values become null.
type Customer struct {
	ID         int64    `json:"id"`
	FirstName  string   `json:"first_name"`
	LastName   string   `json:"last_name"`
	Gender     string   `json:"gender"`
	BirthDate  string   `json:"birth_date"`
	Emails     []string `json:"emails"`
	Phones     []string `json:"phones"`
	Street     string   `json:"street,omitempty"`
	PostalCode string   `json:"postal_code,omitempty"`
	City       string   `json:"city,omitempty"`
	LDE        string   `json:"lde_id,omitempty"`
}

// Encode gives the form that Changes.Customers takes.
func (c Customer) Encode() string {
	text, _ := json.Marshal(c) // strings and numbers always encode
	return string(text)
}

// Result tells what became of Changes.
type Result struct {
	// Orders and Customers hold the ids that were not written, each with its reason.
	// A reason is either ErrPostponed or a cdc.Permanent error.
	Orders    map[string]error
	Customers map[int64]error
	// Findings are all the present problems with the tables.
	Findings []cdc.Finding
}

// ErrPostponed means that a row needs a change to its table that cannot be made yet. Write the row again later.
var ErrPostponed = errors.New("the row waits for a change to its table")

// NeedsWrite reports whether Write should be called every few seconds even if there
// are no changes: the tables have not been prepared yet, or a finding may have been repaired.
func (s *Sink) NeedsWrite() bool { return false }

// Sink writes to one analytics database.
type Sink struct {
	db       *pgdb.DB
	describe func(context.Context) (Shape, error)

	mu     sync.Mutex
	layout *layout // nil until the tables have been looked at, and again after an error
}

// Open prepares a sink without connecting yet. describe tells it the source's present columns.
func Open(url string, describe func(context.Context) (Shape, error)) (*Sink, error) {
	db, err := pgdb.Open(url, "")
	if err != nil {
		return nil, fmt.Errorf("identity.analytics: %w", err)
	}
	return &Sink{db: db, describe: describe}, nil
}

// Close ends the sink's connections.
func (s *Sink) Close() { s.db.Close() }

// takeTurn also narrows the search path to the current schema. Otherwise the name of a table of
// ours that was dropped could lead to somebody else's, further along the path.
const takeTurn = `
	SELECT pg_advisory_xact_lock(hashtextextended('tailrace analytics ' || current_schema(), 0)),
	       set_config('search_path', quote_ident(current_schema()), true)`

// Write applies what read returns in one transaction, creating and widening tables as needed.
// Writers take turns, and read is called only once it is this one's: so whatever commits
// later was also read later, even if its process was frozen in between.
func (s *Sink) Write(ctx context.Context, read func() (Changes, error)) (Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	write := func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, takeTurn); err != nil {
			return err
		}
		changes, err := read()
		if err != nil {
			return err
		}
		if !s.layout.fits(changes.Orders) {
			if s.layout, err = s.prepare(ctx, tx, changes); err != nil {
				return err
			}
		}
		var batch pgx.Batch
		queueCustomers(&batch, changes)
		s.layout.queueOrders(&batch, changes)
		return tx.SendBatch(ctx, &batch).Close()
	}

	remembered := s.layout != nil
	err := s.db.Write(ctx, write)
	if err != nil && remembered {
		// A column's type may have changed, here or in the source: look before blaming the data.
		s.layout = nil
		err = s.db.Write(ctx, write)
	}
	if err != nil {
		s.layout = nil
		return Result{}, fmt.Errorf("write to analytics: %w", err)
	}
	return Result{}, nil
}
