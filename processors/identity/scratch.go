package identity

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Scratch is a store in a schema of its own, in which a trial runs Stage1 and Stage2
// without NATS or analytics. It shares nothing with the live profiles.
type Scratch struct {
	*Store
	schema string
}

// openScratch opens the named schema in settings.Store, creating it if need be, and drops other scratch stores that are abandoned.
func openScratch(ctx context.Context, settings *config.Identity, schema string) (*Scratch, error) {
	store, err := openStore(settings, schema)
	if err != nil {
		return nil, err
	}
	scratch := &Scratch{store, schema}
	if err := scratch.create(ctx); err != nil {
		store.Close()
		return nil, err
	}
	store.tryDroppingAbandoned(ctx)
	return scratch, nil
}

// create makes the schema. That takes a privilege which nothing else needs, so `check` has not asked for it.
func (s *Scratch) create(ctx context.Context) error {
	var (
		database, user string
		allowed        bool
	)
	err := s.db.QueryRow(ctx, `SELECT current_database(), current_user, has_database_privilege(current_database(), 'CREATE')`).Scan(&database, &user, &allowed)
	if err != nil {
		return err
	}
	if !allowed {
		return cdc.Refusal([]cdc.Finding{{
			Problem: fmt.Sprintf("user %s may not create the scratch schema that a dry run needs", user),
			Fix:     fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s;", pgdb.Quote(database), pgdb.Quote(user)),
		}})
	}
	_, err = s.db.Exec(ctx, `CREATE SCHEMA IF NOT EXISTS `+pgdb.Quote(s.schema)+`; `+s.renewal())
	return err
}

const (
	// scratchLife is how long a scratch store, with its personal data, outlasts its last use.
	scratchLife = 24 * time.Hour
	// expiryMark starts the comment by which a scratch store's schema is known. A time follows it.
	expiryMark = "Scratch space of tailrace, which drops it after "
)

func expiry(at time.Time) string { return expiryMark + at.UTC().Format(time.RFC3339) }

// renewal is the statement that puts off the schema's expiry.
func (s *Scratch) renewal() string {
	return `COMMENT ON SCHEMA ` + pgdb.Quote(s.schema) + ` IS '` + expiry(time.Now().Add(scratchLife)) + `'`
}

// dropAbandoned drops the scratch stores that have expired, and all that `tailrace sweep` left while it still worked
// in the store, since nothing can resume those.
func (s *database) dropAbandoned(ctx context.Context) error {
	var schemas []string
	err := s.db.QueryRow(ctx, `
		SELECT ARRAY(SELECT nspname::text FROM pg_namespace, obj_description(oid, 'pg_namespace') AS comment
			WHERE pg_has_role(nspowner, 'USAGE') AND starts_with(comment, $1)
			AND (comment COLLATE "C" <= $2 OR starts_with(nspname, 'tailrace_sweep_')))`, expiryMark, expiry(time.Now())).Scan(&schemas)
	for _, schema := range schemas {
		zerolog.Ctx(ctx).Info().Str("schema", schema).Msg("dropping an abandoned scratch schema")
		err = errors.Join(err, s.dropSchema(ctx, schema))
	}
	return err
}

// DropAbandoned drops the abandoned scratch schemas in settings.Store. It creates nothing there.
func DropAbandoned(ctx context.Context, settings *config.Identity) error {
	store, err := OpenStore(settings)
	if err != nil {
		return err
	}
	defer store.Close()
	return store.dropAbandoned(ctx)
}

// tryDroppingAbandoned only logs a failure, as the next call tries again.
func (s *database) tryDroppingAbandoned(ctx context.Context) {
	if err := s.dropAbandoned(ctx); err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not drop abandoned scratch schemas")
	}
}

// keepDroppingAbandoned returns when ctx ends.
func (s *database) keepDroppingAbandoned(ctx context.Context) {
	for err := error(nil); err == nil; err = clock.Sleep(ctx, time.Hour) {
		s.tryDroppingAbandoned(ctx)
	}
}

func (s *database) dropSchema(ctx context.Context, schema string) error {
	_, err := s.db.Exec(ctx, `DROP SCHEMA IF EXISTS `+pgdb.Quote(schema)+` CASCADE`)
	return err
}

// RunStages runs the stages until no work is pending.
func (s *Scratch) RunStages(ctx context.Context) error {
	return s.Pending.drain(ctx, func(ctx context.Context, stage Stage, keys []string) (workList, error) {
		switch stage {
		case Stage1:
			return s.stage1.identify(ctx, keys)
		case Stage2:
			return s.stage2.resolve(ctx, keys)
		}
		return nil, s.write(ctx, func(tx *storeTx) error {
			tx.takePending(Analytics, keys, new(workList)) // a trial goes no further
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

// Drop removes the schema with all that is in it. Close is still needed.
func (s *Scratch) Drop(ctx context.Context) error { return s.dropSchema(ctx, s.schema) }
