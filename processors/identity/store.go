package identity

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
)

//go:embed migrations/*.sql
var migrations embed.FS

const migrationsTable = config.StoreMigrations

// Store is the customer store. Each of its fields does one job on it.
type Store struct {
	*database
	Customers Customers
	Reviews   Reviews
	Pending   PendingWork
	Replay    Replay

	scanner scanner
	stage1  stage1
	stage2  stage2
	sync    analyticsSync
}

// database is what the jobs of a Store share. It connects, and migrates its tables, on first use.
type database struct {
	db         *pgdb.DB
	settings   *config.Identity
	thresholds match.Thresholds
	// These are largeProfile, personsInStep and fewestForRebuild, which tests lower.
	large, stepSize, rebuildFrom int
	migrated                     atomic.Bool
}

// OpenStore prepares the store that the settings name.
func OpenStore(settings *config.Identity) (*Store, error) { return openStore(settings, "") }

// ThresholdsOf fills in the thresholds that the settings leave out.
func ThresholdsOf(settings *config.Identity) (match.Thresholds, error) {
	thresholds := match.DefaultThresholds()
	if given := settings.Thresholds.Review; given != nil {
		thresholds.Review = *given
	}
	if given := settings.Thresholds.Merge; given != nil {
		thresholds.Merge = *given
	}
	if thresholds.Merge < thresholds.Review {
		return thresholds, fmt.Errorf("identity.thresholds: merge (%g) must be at least review (%g)", thresholds.Merge, thresholds.Review)
	}
	return thresholds, nil
}

func openStore(settings *config.Identity, schema string) (*Store, error) {
	thresholds, err := ThresholdsOf(settings)
	if err != nil {
		return nil, err
	}
	db, err := pgdb.Open(settings.Store, schema)
	if err != nil {
		return nil, fmt.Errorf("identity.store: %w", err)
	}
	d := &database{db: db, settings: settings, thresholds: thresholds, large: largeProfile, stepSize: personsInStep, rebuildFrom: fewestForRebuild}
	return &Store{
		database: d, Customers: Customers{d}, Reviews: Reviews{d}, Pending: PendingWork{d}, Replay: Replay{d},
		scanner: scanner{d}, stage1: stage1{d}, stage2: stage2{d, new(atomic.Bool)}, sync: analyticsSync{d},
	}, nil
}

// Close ends the store's connections.
func (s *Store) Close() { s.db.Close() }

func (s *database) migrate(ctx context.Context) error {
	if s.migrated.Load() {
		return nil
	}
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	oneAtATime, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 60))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(s.db.Pool), files,
		goose.WithTableName(migrationsTable), goose.WithSessionLocker(oneAtATime))
	if err != nil {
		return err
	}
	defer provider.Close()
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("prepare identity.store: %w", err)
	}
	if err := s.upgrade(ctx); err != nil {
		return fmt.Errorf("upgrade identity.store: %w", err)
	}
	s.migrated.Store(true)
	return nil
}

// write runs work in a transaction. It may run more than once: see pgdb.DB.RetryOnLocks.
func (s *database) write(ctx context.Context, work func(*storeTx) error) error {
	if err := s.migrate(ctx); err != nil {
		return err
	}
	return s.writeUnmigrated(ctx, work)
}

func (s *database) writeUnmigrated(ctx context.Context, work func(*storeTx) error) error {
	return s.db.RetryOnLocks(ctx, func() error { return transact(ctx, s.db, `BEGIN`, work) })
}

// read runs work on one consistent view of the store.
func (s *database) read(ctx context.Context, work func(*storeTx) error) error {
	if err := s.migrate(ctx); err != nil {
		return err
	}
	return pgdb.Redact(transact(ctx, s.db, beginView, work))
}

const beginView = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`

// storeView is a transaction like that of read, for a caller that reads now and then while it does something else.
type storeView struct {
	*storeTx
	close func(context.Context)
}

// openView returns a view of the store as it is at the first flush.
func (s *database) openView(ctx context.Context) (*storeView, error) {
	if err := s.migrate(ctx); err != nil {
		return nil, err
	}
	conn, err := s.db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	tx := &storeTx{conn: conn.Conn()}
	tx.Queue(beginView)
	stopPinging := tx.keepAlive(ctx)
	return &storeView{tx, func(ctx context.Context) {
		stopPinging()
		tx.rollBackIfOpen(ctx)
		conn.Release()
	}}, nil
}
