// Package pgcopy keeps a copy of a source's tables in a PostgreSQL database. docs/copy.md describes it for users.
//
// A session follows the stream over one connection, and commits its cursor together with the rows, and only between
// two transactions of the source. Any error ends the session, and the next one starts from the stored cursor.
//
//	session.go      starts a session, and decides when to commit
//	write.go        turns events into changes, and attempt.go those into statements
//	cascade.go      repeats what MySQL's foreign keys do without logging it, within cascade_limits.go
//	table.go        creates and alters the tables, and inspect.go notices what users have done to them
//	snapshot.go     fills a table, and refill.go asks for the snapshot that it needs
//	held.go         stores a transaction that is too large or too slow to keep open
//	state.go        the sink's own table, with its cursor
package pgcopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// ProcessorKind builds a PostgreSQL copy for each of the config's sinks that has a postgres URL.
var ProcessorKind = processors.Kind{Section: "sinks", Open: openProcessors}

// Sink is one PostgreSQL copy.
type Sink struct {
	settings *config.Sink
	source   *config.Source
	catalog  capture.Source
	db       *pgdb.DB
	// home is the schema that holds the sink's own tables.
	home string
	// streamBytes is the limit of the source's stream.
	streamBytes int64
	// neighbours are the sinks that come earlier in the config's list and write to the same database.
	neighbours []*Sink
}

// Open prepares a sink without connecting yet.
func Open(env processors.Env, settings *config.Sink) (*Sink, error) {
	source := env.Config.Sources[settings.Source]
	k := &Sink{
		settings: settings, source: source, catalog: env.Sources[settings.Source],
		home: cmp.Or(settings.Schema, source.DefaultSchema(), "public"), streamBytes: int64(env.Config.NATS.MaxBytes),
	}
	var err error
	if k.db, err = pgdb.Open(settings.Postgres, k.home); err != nil {
		return nil, fmt.Errorf("%s: %w", k.setting(), err)
	}
	return k, nil
}

// Close ends the sink's connections.
func (k *Sink) Close() { k.db.Close() }

// setting is the config key of the database's URL.
func (k *Sink) setting() string { return "sinks." + k.settings.Name + ".postgres" }

// Wants reports whether the copy has one of the source's tables.
func (k *Sink) Wants(table cdc.TableName) bool { return k.settings.Wants(table.Schema, table.Name) }

func openProcessors(_ context.Context, env processors.Env) (opened []*processors.Processor, err error) {
	var earlier []*Sink
	for _, settings := range env.Config.SinkList() {
		if settings.Postgres == "" {
			continue
		}
		k, err := Open(env, settings)
		if err != nil {
			return opened, err
		}
		k.neighbours = slices.DeleteFunc(slices.Clone(earlier), func(other *Sink) bool { return !settings.SharesDatabase(other.settings) })
		earlier, opened = append(earlier, k), append(opened, k.processor())
	}
	return opened, nil
}

func (k *Sink) processor() *processors.Processor {
	name, source := k.settings.Name, k.settings.Source
	follower := &processors.Consumer{
		Name: name, Job: "Copies to PostgreSQL", Sources: []string{source}, Run: k.run,
		Retry: func(ctx context.Context, bus *stream.Bus, letter consume.DeadLetter) error {
			return k.ReadAgain(ctx, bus, letter.Table)
		},
		Replay: processors.Replay{Events: k.replayEvents, All: k.replayAll},
	}
	return &processors.Processor{
		Name: "sink " + name, Consumers: []*processors.Consumer{follower}, Check: k.checkAtStart, Survey: k.survey, Verify: k.verify, Locks: k.locks, Close: k.Close,
		Exclusive: &processors.Exclusive{Setting: k.setting(), DB: k.db.Pool, Schema: k.home, Follower: name, Source: source, Cursor: k.storedCursor},
	}
}

// lessons is what one session passes on to the next.
type lessons struct {
	// writers remember what was in the way of altering each table.
	writers map[cdc.TableName]*pgtable.Writer
	// mustHold says that the next unfinished transaction is to be stored until its end: see held.go.
	mustHold bool
	// missed says that the stream lacks messages after the stored cursor.
	missed bool
}

// destinationTask names the sink's faults and findings in its part's report.
const destinationTask = "destination"

func (k *Sink) run(ctx context.Context, bus *stream.Bus) error {
	part, learned := bus.Parts.Part(k.settings.Name), &lessons{writers: map[cdc.TableName]*pgtable.Writer{}}
	return part.Lead(ctx, func(ctx context.Context) error {
		for pauses := clock.RetryPauses(); ; {
			s, err := k.openSession(ctx, bus, learned)
			if err != nil {
				return k.explain(err)
			}
			started := time.Now()
			switch err := s.follow(ctx); {
			case ctx.Err() != nil:
				return nil
			case errors.Is(err, errMustHold):
				learned.mustHold = true
			case cdc.IsGap(err):
				zerolog.Ctx(ctx).Warn().Msg("the stream no longer has the changes that follow the copy's cursor, so all tables are read again")
				learned.missed = true
			default: // unlike an error returned to Lead, this stays in the report until a session gets further
				part.SetFault(ctx, destinationTask, k.explain(err))
			}
			if time.Since(started) > time.Minute {
				pauses.Reset()
			}
			if clock.Sleep(ctx, pauses.NextBackOff()) != nil {
				return nil
			}
		}
	})
}

// explain takes personal data out of an error that stops the copy, and adds what an operator can do about it.
// The result wraps nothing, since even a refusal that is cdc.Permanent is retried here.
func (k *Sink) explain(err error) error {
	var advice string
	switch err = pgdb.Redact(err); pgdb.CauseOf(err) {
	case pgdb.AboutLock:
		advice = ". Another session has locked a table or a row; `tailrace status` names it"
	case pgdb.AboutStatement:
		advice = ". For the repair, run: tailrace check"
	}
	return errors.New(k.setting() + ": " + err.Error() + advice)
}
