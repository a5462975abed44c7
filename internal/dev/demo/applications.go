package demo

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-sql-driver/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// URLs locates the three source databases.
type URLs struct{ Rainbow, Analyzer, Console string }

// Applications plays the programs that write to the sources: a tour operator's booking system, a
// crawler and the console that sends it requests.
type Applications struct{ rainbow, analyzer, console *sql.DB }

// Open prepares connections to the sources.
func Open(urls URLs) (*Applications, error) {
	rainbow, rainbowErr := sql.Open("pgx", urls.Rainbow)
	analyzer, analyzerErr := openMySQL(urls.Analyzer)
	console, consoleErr := openMySQL(urls.Console)
	return &Applications{rainbow, analyzer, console}, errors.Join(rainbowErr, analyzerErr, consoleErr)
}

func openMySQL(url string) (*sql.DB, error) {
	settings, err := mysqlurl.Config(url)
	if err != nil {
		return nil, err
	}
	settings.MultiStatements, settings.InterpolateParams = true, true
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Close ends the connections.
func (a *Applications) Close() error {
	return errors.Join(a.rainbow.Close(), a.analyzer.Close(), a.console.Close())
}

// database is one of the sources, with what it takes to set it up.
type database struct {
	name   string
	db     *sql.DB
	here   string // SQL for the schema that tables are created in
	tables string
}

// marker is a table that tells the demo's databases from real ones.
const marker = "tailrace_demo"

func (a *Applications) databases() []database {
	return []database{
		{"rainbow", a.rainbow, "current_schema()", schemas.Rainbow},
		{"analyzer", a.analyzer, "database()", schemas.Analyzer},
		{"console", a.console, "database()", schemas.Console},
	}
}

// empty reports whether the database has no tables. It fails if it has tables that Seed did not make.
func (d database) empty(ctx context.Context) (bool, error) {
	var tables, markers int
	err := d.db.QueryRowContext(ctx, `SELECT count(*), count(CASE WHEN table_name = '`+marker+`' THEN 1 END)
		FROM information_schema.tables WHERE table_schema = `+d.here).Scan(&tables, &markers)
	switch {
	case err != nil:
		return false, fmt.Errorf("%s: %w", d.name, err)
	case tables > 0 && markers == 0:
		return false, fmt.Errorf("the %s database has tables that the demo did not create; made-up rows go only into a database that was empty", d.name)
	}
	return tables == 0, nil
}

// withoutTables returns the databases that have no tables yet.
func (a *Applications) withoutTables(ctx context.Context) ([]database, error) {
	var withoutTables []database
	for _, d := range a.databases() {
		empty, err := d.empty(ctx)
		if err != nil {
			return nil, err
		}
		if empty {
			withoutTables = append(withoutTables, d)
		}
	}
	return withoutTables, nil
}

// Seed creates the reference tables in empty databases and gives Rainbow a history of orders. It can
// be run again. If any database holds other tables, it changes none.
func (a *Applications) Seed(ctx context.Context) error {
	withoutTables, err := a.withoutTables(ctx)
	if err != nil {
		return err
	}
	for _, d := range withoutTables {
		if _, err := d.db.ExecContext(ctx, "CREATE TABLE "+marker+" (id int PRIMARY KEY);\n"+d.tables); err != nil {
			return fmt.Errorf("create the tables of %s: %w", d.name, err)
		}
	}
	return errors.Join(a.seedOrders(ctx), a.seedStuckCrawls(ctx))
}

// Traffic keeps orders and crawls arriving in seeded databases, and returns nil when ctx ends.
func (a *Applications) Traffic(ctx context.Context) error {
	withoutTables, err := a.withoutTables(ctx)
	if err == nil && len(withoutTables) > 0 {
		err = fmt.Errorf("the %s database has no tables; run `tailrace demo seed` first", withoutTables[0].name)
	}
	if err == nil {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return a.takeOrders(ctx, group) })
		group.Go(func() error { return a.requestCrawls(ctx, group) })
		err = group.Wait()
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// jitter returns between one and two times least.
func jitter(least time.Duration) time.Duration { return least + rand.N(least) }

func pick[T any](choices []T) T { return choices[rand.IntN(len(choices))] }
