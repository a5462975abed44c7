package identity

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Backlog is the work that is pending for one stage.
type Backlog struct {
	Stage string `json:"stage"`
	Keys  int64  `json:"owed"`
	// Age is the time since the oldest of it entered the pipeline.
	Age time.Duration `json:"age"`
}

func (b Backlog) String() string {
	return fmt.Sprintf("%s has %d keys to do (the oldest for %s)", b.Stage, b.Keys, b.Age.Round(time.Second))
}

// Backlogs returns an entry for each of Stages. Dead letters are not counted.
func (s PendingWork) Backlogs(ctx context.Context) ([]Backlog, error) {
	backlogs := make([]Backlog, len(Stages))
	for i, stage := range Stages {
		backlogs[i].Stage = stage.String()
	}
	err := s.read(ctx, func(tx *storeTx) error {
		var (
			stage int16
			work  int64
			age   time.Duration
		)
		pgdb.Each(tx.Queue(`
			SELECT stage, count(*), clock_timestamp() - min(since)
			FROM (SELECT stage, min(since) AS since FROM identity_owed WHERE NOT parked GROUP BY key, stage) keys GROUP BY stage`),
			[]any{&stage, &work, &age}, func() error {
				backlog := &backlogs[slices.Index(Stages, Stage(stage))]
				backlog.Keys, backlog.Age = work, age
				return nil
			})
		return nil
	})
	return backlogs, err
}

// anySince reports whether work is pending that entered the pipeline at a moment or before; a zero moment is set
// to the present. A stage records the next stage's work in the transaction that clears its own, so none is missed.
func (s PendingWork) anySince(ctx context.Context, moment *time.Time) (bool, error) {
	var found bool // the condition on key makes for an index scan, which skips deleted rows faster
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`
			SELECT at, EXISTS (SELECT FROM identity_owed WHERE key >= '' AND since <= at AND NOT parked)
			        OR EXISTS (SELECT FROM identity_held WHERE order_id >= '' AND since <= at)
			FROM coalesce($1, clock_timestamp()) at`, nullable(*moment)), moment, &found)
		return nil
	})
	return found, err
}

// Wait returns once all work that was pending before the call has been through every
// stage. Later traffic does not hold it up, and it waits through outages. If ctx ends
// first, it returns an error, and the stages that have pending work if the store answers.
func (s PendingWork) Wait(ctx context.Context) ([]Backlog, error) {
	var moment time.Time
	for pause := pollEvery; ctx.Err() == nil; pause = min(pause+pause/8, 20*pollEvery) {
		if found, err := s.anySince(ctx, &moment); err == nil && !found {
			return nil, nil
		}
		time.Sleep(pause)
	}

	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	backlogs, err := s.Backlogs(parting)
	if err != nil {
		return nil, fmt.Errorf("identity.store does not answer: %w", err)
	}
	return slices.DeleteFunc(backlogs, func(b Backlog) bool { return b.Keys == 0 }), context.Cause(ctx)
}
