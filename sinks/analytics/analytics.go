// Package analytics keeps the tables that analysts read: orders, order_persons, customers and
// customer_aliases. After every commit, each customer id in them belongs to a row of customers.
package analytics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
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
	// Customers are Customer values in JSON. They include every one that Orders and Aliases name,
	// unless earlier changes of the transaction have had it.
	Customers []string
	// Aliases maps retired ids to current ones. Erased holds ids that have no successor.
	Aliases map[int64]int64
	Erased  []int64
	// ResendAll, if set, is called before a missing table or a dropped column is created.
	// It must see to it that every order and customer is written again, even after a crash.
	ResendAll func() error
	// FirstLoad says that these and the further changes are many orders with their customers, and nothing else.
	// If the tables have no order yet, their indexes are built at the end, and readers wait for that.
	FirstLoad bool
	// Next, if set, reads further changes, which are written in the same transaction.
	Next func() (Changes, error)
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
var ErrPostponed = pgtable.ErrPostponed

// setting is the config key of the database's URL.
const setting = "identity.analytics"

// Sink writes to one analytics database.
type Sink struct {
	db       *pgdb.DB
	describe func(context.Context) (Shape, error)
	keeper   keeper
	// tablesReady says that the last write found nothing wrong with the tables.
	tablesReady atomic.Bool

	mu      sync.Mutex
	writers map[string]*pgtable.Writer
	// describedAt is the state in which the writers were given the source's columns. It is nil if they must be read again.
	describedAt *schemaVersion
	// resent says that Changes.ResendAll has been called for the tables and columns that are missing now.
	resent bool
}

// Open prepares a sink without connecting yet. describe tells it the source's present columns.
func Open(url string, describe func(context.Context) (Shape, error), memory Memory) (*Sink, error) {
	db, err := pgdb.Open(url, "")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	s := &Sink{db: db, describe: describe, keeper: keeper{Memory: memory}, writers: map[string]*pgtable.Writer{}}
	for _, name := range tableNames {
		s.writers[name] = &pgtable.Writer{}
	}
	return s, nil
}

// Close ends the sink's connections.
func (s *Sink) Close() { s.db.Close() }

// NeedsWrite reports whether Write should be called every few seconds even if there
// are no changes: the tables have not been prepared yet, a finding may have been repaired, or kept values are due to be deleted.
func (s *Sink) NeedsWrite() bool { return !s.tablesReady.Load() || s.keeper.expiryDue() }

// Write applies what read returns in one transaction, leaving out what the Result lists. Before that it creates
// and alters the tables as needed, in transactions of their own, so read may be called several times.
//
// Only one copy writes at a time, and read is called only once this one has the lock. So whatever
// commits later was also read later, even if its process was frozen in between.
func (s *Sink) Write(ctx context.Context, read func() (Changes, error)) (Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tablesReady.Store(false)

	w := &write{sink: s, read: read}
	for {
		err := s.db.Write(ctx, func(tx pgx.Tx) error { return w.run(ctx, tx) })
		switch {
		case errors.Is(err, errStartOver), err == nil && w.altered:
		case errors.Is(err, errLost):
			if err := w.resendAll(); err != nil {
				return Result{}, err
			}
			s.resent = true
		case err != nil:
			return Result{}, fmt.Errorf("write to analytics: %w", s.withRepair(ctx, err, w.tables))
		default:
			s.tablesReady.Store(len(w.result.Findings) == 0 && s.describedAt != nil)
			return w.result, s.keeper.expire(ctx, s.db)
		}
	}
}

// withRepair adds to an error that holds up all writing what an operator can do about it.
func (s *Sink) withRepair(ctx context.Context, err error, tables map[string]pgtable.Table) error {
	switch pgdb.CauseOf(err) {
	case pgdb.AboutStatement:
		return fmt.Errorf("%w. For the repair, run: tailrace check", err)
	case pgdb.AboutLock:
		var writers []pgtable.Session
		for _, name := range tableNames {
			holders, _ := tables[name].LockHolders(ctx, s.db) // without them the message is only less exact
			writers = append(writers, slices.DeleteFunc(holders, func(h pgtable.Session) bool { return !h.Writes || slices.Contains(writers, h) })...)
		}
		who, fix := pgtable.WaitingFor(writers)
		return fmt.Errorf("a table or row is locked by %s: %w. Fix: %s", who, err, fix)
	}
	return err
}
