package identity

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// Scratch is a store in a schema of its own, which runs Stage1 and Stage2 over a sample
// without NATS or analytics. It shares nothing with the live profiles.
type Scratch struct {
	*Store
	schema string
}

// SamplePerson is one person on one order, which counts as sold. An order's persons may come in any sequence.
type SamplePerson struct {
	PersonID, OrderID string
	// OrderedAt may be zero. Role is the source's value, which identity.roles maps.
	OrderedAt time.Time
	Role      string
	person.Raw
}

// OpenScratch opens the named schema in settings.Store, creating it if need be. Of the other
// settings it uses Roles and Thresholds. What an earlier run left in the schema is still there.
// Other scratch stores that have expired are dropped.
func OpenScratch(ctx context.Context, settings config.Identity, schema string) (*Scratch, error) {
	settings.SoldStatus, settings.OnDelete, settings.PersonColumns = []string{""}, config.Withdraw, nil // a sample's orders have no status
	settings.Orders, settings.Persons = config.OrderMapping{}, &config.PersonMapping{}
	config.UseDefaultNames(append(settings.Orders.Columns(), settings.Persons.Columns()...))
	return openScratch(ctx, &settings, schema)
}

// openScratch keeps the mapping in the settings.
func openScratch(ctx context.Context, settings *config.Identity, schema string) (*Scratch, error) {
	store, err := openStore(settings, schema)
	if err != nil {
		return nil, err
	}
	scratch := &Scratch{store, schema}
	if _, err := store.db.Exec(ctx, `CREATE SCHEMA IF NOT EXISTS `+pgdb.Quote(schema)+`; `+scratch.renewal()); err != nil {
		store.Close()
		return nil, err
	}
	store.dropAbandoned(ctx)
	return scratch, nil
}

const (
	// scratchLife is how long a scratch store, with its sample's personal data, outlasts its last use.
	scratchLife = 24 * time.Hour
	// expiryMark starts the comment by which a scratch store's schema is known. A time follows it.
	expiryMark = "Scratch space of tailrace, which drops it after "
)

func expiry(at time.Time) string { return expiryMark + at.UTC().Format(time.RFC3339) }

// renewal is the statement that puts off the schema's expiry.
func (s *Scratch) renewal() string {
	return `COMMENT ON SCHEMA ` + pgdb.Quote(s.schema) + ` IS '` + expiry(time.Now().Add(scratchLife)) + `'`
}

// dropAbandoned drops the scratch stores that have expired. It only logs a failure, as the next call tries again.
func (s *database) dropAbandoned(ctx context.Context) {
	var schemas []string
	err := s.db.QueryRow(ctx, `
		SELECT ARRAY(SELECT nspname::text FROM pg_namespace WHERE pg_has_role(nspowner, 'USAGE')
			AND obj_description(oid, 'pg_namespace') COLLATE "C" BETWEEN $1 AND $2)`, expiryMark, expiry(time.Now())).Scan(&schemas)
	for _, schema := range schemas {
		zerolog.Ctx(ctx).Info().Str("schema", schema).Msg("dropping an abandoned sweep")
		err = errors.Join(err, s.dropSchema(ctx, schema))
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not clear away abandoned sweeps")
	}
}

// keepDroppingAbandoned returns when ctx ends.
func (s *database) keepDroppingAbandoned(ctx context.Context) {
	for err := error(nil); err == nil; err = clock.Sleep(ctx, time.Hour) {
		s.dropAbandoned(ctx)
	}
}

func (s *database) dropSchema(ctx context.Context, schema string) error {
	_, err := s.db.Exec(ctx, `DROP SCHEMA IF EXISTS `+pgdb.Quote(schema)+` CASCADE`)
	return err
}

// scratchCursor is the caller's cursor as identity_scanner holds it.
type scratchCursor struct {
	At string `json:"at"`
}

// Cursor returns what the last Feed was given as `to`, or "" if there was none.
func (s *Scratch) Cursor(ctx context.Context) (string, error) {
	var cursor scratchCursor
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT cursor FROM identity_scanner`), &cursor)
		return nil
	})
	return cursor.At, err
}

// Feed stores persons, a few thousand at a time, and moves the cursor in the same transaction.
// It returns consume.ErrCursorMoved if the cursor is not at `from`, as when the sweep runs twice at once.
func (s *Scratch) Feed(ctx context.Context, persons []SamplePerson, from, to string) error {
	return s.write(ctx, func(tx *storeTx) error {
		if err := moveCursor(ctx, tx, scratchCursor{from}, scratchCursor{to}); err != nil {
			return err
		}
		tx.Queue(s.renewal())
		scan := newScan(tx, s.settings)
		for _, p := range persons {
			scan.orders.put(p.OrderID, p.OrderID, textRow("ordered_at", p.OrderedAt.UTC().Format(time.RFC3339Nano)))
			scan.persons.put(p.PersonID, p.OrderID, textRow(
				"role", p.Role, "first_name", p.FirstName, "last_name", p.LastName, "gender", p.Gender, "birth_date", p.BirthDate,
				"email", p.Email, "phone", p.Phone, "street", p.Street, "postal_code", p.PostalCode, "city", p.City, "lde_id", p.LDE))
		}
		_, err := scan.finish(ctx)
		return err
	})
}

// textRow takes names and values in turns.
func textRow(columns ...string) cdc.Row {
	row := []byte{'{'}
	for i, text := range columns {
		row = append(cdc.AppendString(row, text), ":,"[i%2])
	}
	row[len(row)-1] = '}'
	return cdc.Row(row)
}

// RunStages runs the stages until no work is pending. It may run while another goroutine feeds.
func (s *Scratch) RunStages(ctx context.Context) error {
	return s.Pending.drain(ctx, func(ctx context.Context, stage Stage, keys []string) (workList, error) {
		switch stage {
		case Stage1:
			return s.stage1.identify(ctx, keys)
		case Stage2:
			return s.stage2.resolve(ctx, keys)
		}
		return nil, s.write(ctx, func(tx *storeTx) error {
			tx.claim(Analytics, keys, new(workList)) // a sample goes no further
			return nil
		})
	})
}

// drain stands in for the queues: it hands each stage its pending keys, until none are left.
func (s PendingWork) drain(ctx context.Context, handle func(context.Context, Stage, []string) (workList, error)) error {
	for busy := true; busy; {
		busy = false
		for _, stage := range Stages {
			for keys, err := range s.pages(ctx, stage, batchSizes[stage]) {
				if err == nil {
					_, err = handle(ctx, stage, keys)
				}
				if err != nil {
					return err
				}
				busy = true
			}
		}
	}
	return nil
}

// EachPerson calls each for every person that was fed, in order of id. A skipped person's customer is 0.
func (s *Scratch) EachPerson(ctx context.Context, each func(personID string, customer int64) error) error {
	return s.read(ctx, func(tx *storeTx) error {
		var (
			id       string
			customer int64
		)
		tx.Queue(`SET LOCAL enable_seqscan = on`)
		pgdb.Each(tx.Queue(`
			SELECT p.id, coalesce(c.customer, 0) FROM identity_persons p
			LEFT JOIN identity_members m ON m.person_id = p.id LEFT JOIN identity_profiles c USING (profile)
			ORDER BY length(p.id), p.id`), []any{&id, &customer}, func() error { return each(id, customer) })
		return nil
	})
}

// Drop removes the schema with all that is in it. Close is still needed.
func (s *Scratch) Drop(ctx context.Context) error { return s.dropSchema(ctx, s.schema) }
