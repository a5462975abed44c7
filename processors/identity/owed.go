package identity

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Stage is one of the stages that work from a queue. The numbers are stored.
type Stage int16

// Stage1's keys are order ids and Stage2's are profile numbers. For Analytics, see orderKey and customerKey.
const (
	Stage1    Stage = 1
	Stage2    Stage = 2
	Analytics Stage = 3
)

// Stages lists the stages in the order that work passes through them.
var Stages = []Stage{Stage1, Stage2, Analytics}

// String returns the name of the stage's queue, which is also its name on the command line.
func (s Stage) String() string {
	return [...]string{Stage1: "stage1", Stage2: "stage2", Analytics: "analytics"}[s]
}

const (
	orderPrefix    = "order "
	customerPrefix = "customer "
	// tablesKey asks Analytics for nothing but its tables, which should exist before any order does.
	tablesKey = "tables"
)

func orderKey(id string) string      { return orderPrefix + id }
func customerKey(id int64) string    { return customerPrefix + strconv.FormatInt(id, 10) }
func profileKey(number int64) string { return strconv.FormatInt(number, 10) }

// origin says where work stems from. Work that other work causes inherits it.
type origin struct {
	// since is when the store first owed it, by the store's clock.
	since time.Time
	// committed is when the source made the change. It is null for replays and reviews.
	committed pgtype.Timestamptz
}

// earlier returns the older of two origins. The zero origin stands for none.
func (o origin) earlier(other origin) origin {
	if o.since.IsZero() || !other.since.IsZero() && other.since.Before(o.since) {
		return other
	}
	return o
}

// debt is a row of identity_owed.
type debt struct {
	origin
	id    int64
	stage Stage
	key   string
	// cause is an order that Analytics is owed once Stage2 has looked at the profile.
	// Going round by Stage2 lets Analytics write a new order once, with its final customers.
	cause string
}

// debts is the work that a transaction leaves behind.
type debts []debt

func (d *debts) add(stage Stage, key string, from origin) {
	*d = append(*d, debt{origin: from, stage: stage, key: key})
}

// keys lists one stage's keys, each once, in the order in which they were added.
func (d debts) keys(stage Stage) []string {
	var keys []string
	seen := map[string]bool{}
	for _, owed := range d {
		if owed.stage == stage && !seen[owed.key] {
			seen[owed.key] = true
			keys = append(keys, owed.key)
		}
	}
	return keys
}

// origins gives the oldest origin of each key.
func (d debts) origins() map[string]origin {
	origins := make(map[string]origin, len(d))
	for _, owed := range d {
		origins[owed.key] = origins[owed.key].earlier(owed.origin)
	}
	return origins
}

// owe records debts, leaving out repeats. One without an origin is owed from now.
func (q *session) owe(owed debts) {
	type work struct {
		stage      Stage
		key, cause string
	}
	distinct, places := make(debts, 0, len(owed)), make(map[work]int, len(owed))
	for _, d := range owed {
		if at, repeated := places[work{d.stage, d.key, d.cause}]; repeated {
			distinct[at].origin = distinct[at].earlier(d.origin)
		} else {
			places[work{d.stage, d.key, d.cause}], distinct = len(distinct), append(distinct, d)
		}
	}
	fresh := slices.DeleteFunc(slices.Clone(distinct), func(d debt) bool { return !d.since.IsZero() })
	inherited := slices.DeleteFunc(distinct, func(d debt) bool { return d.since.IsZero() })
	insert(q, "identity_owed", "stage, key, cause, committed", fresh, func(d *debt) []any {
		return []any{int16(d.stage), d.key, d.cause, d.committed}
	})
	insert(q, "identity_owed", "stage, key, cause, committed, since", inherited, func(d *debt) []any {
		return []any{int16(d.stage), d.key, d.cause, d.committed, d.since}
	})
}

func nullable(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

// claim deletes the debts of some keys. Until the transaction ends that is also a lock on each
// key that had one: another copy sees the same row, and waits. A debt added meanwhile survives.
func (q *session) claim(stage Stage, keys []string, into *debts) {
	q.collectDebts(`DELETE FROM identity_owed WHERE stage = $1 AND key = ANY($2) RETURNING id, key, cause, since, committed`, stage, keys, into)
}

// peek reads the debts of some keys and leaves them owed.
func (q *session) peek(stage Stage, keys []string, into *debts) {
	q.collectDebts(`SELECT id, key, cause, since, committed FROM identity_owed WHERE stage = $1 AND key = ANY($2)`, stage, keys, into)
}

func (q *session) collectDebts(sql string, stage Stage, keys []string, into *debts) {
	d := debt{stage: stage}
	pgdb.Each(q.Queue(sql, int16(stage), keys), []any{&d.id, &d.key, &d.cause, &d.since, &d.committed}, func() error {
		*into = append(*into, d)
		return nil
	})
}

// clear deletes debts that peek returned, and no later ones of the same keys.
func (q *session) clear(stage Stage, paid debts) {
	q.changePeeked(`DELETE FROM identity_owed`, stage, paid)
}

// parkPeeked parks debts that peek returned, and no later ones of the same keys.
func (q *session) parkPeeked(stage Stage, refused debts) {
	q.changePeeked(`UPDATE identity_owed SET parked = true`, stage, refused)
}

func (q *session) changePeeked(change string, stage Stage, peeked debts) {
	ids := make([]int64, len(peeked))
	for i, d := range peeked {
		ids[i] = d.id
	}
	q.Queue(change+` WHERE stage = $1 AND key = ANY($2) AND id IN (SELECT unnest($3::bigint[]))`, int16(stage), peeked.keys(stage), ids)
}

// owedPages yields the keys that a stage owes, at most size at a time.
func (s *Store) owedPages(ctx context.Context, stage Stage, size int) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for after := ""; ; {
			var keys []string
			err := s.read(ctx, func(q *session) error {
				pgdb.Scan(q.Queue(`SELECT ARRAY(SELECT key FROM identity_owed WHERE stage = $1 AND key > $2 AND NOT parked ORDER BY key LIMIT $3)`,
					int16(stage), after, size), &keys)
				return nil
			})
			if keys = slices.Compact(keys); err == nil && len(keys) == 0 || !yield(keys, err) || err != nil {
				return
			}
			after = keys[len(keys)-1]
		}
	}
}

// overdue returns keys that a stage owes although its queue has run dry. There may be more.
func (s *Store) overdue(ctx context.Context, stage Stage) ([]string, error) {
	for keys, err := range s.owedPages(ctx, stage, pageSize) {
		return keys, err
	}
	return nil, nil
}

// park stops reminding a stage of a key that became a dead letter. The debt stays for a retry to claim.
func (s *Store) park(ctx context.Context, stage Stage, key string) error {
	return s.write(ctx, func(q *session) error {
		q.Queue(`UPDATE identity_owed SET parked = true WHERE stage = $1 AND key = $2`, int16(stage), key)
		return nil
	})
}

// Backlog is the work that one stage owes.
type Backlog struct {
	Stage string `json:"stage"`
	Owed  int64  `json:"owed"`
	// Age is the time since the oldest of it entered the pipeline.
	Age time.Duration `json:"age"`
}

func (b Backlog) String() string {
	return fmt.Sprintf("%s has %d keys to do (the oldest for %s)", b.Stage, b.Owed, b.Age.Round(time.Second))
}

// Backlogs returns an entry for each of Stages. Dead letters are not counted.
func (s *Store) Backlogs(ctx context.Context) ([]Backlog, error) {
	backlogs := make([]Backlog, len(Stages))
	for i, stage := range Stages {
		backlogs[i].Stage = stage.String()
	}
	err := s.read(ctx, func(q *session) error {
		var (
			stage int16
			owed  int64
			age   time.Duration
		)
		pgdb.Each(q.Queue(`
			SELECT stage, count(*), clock_timestamp() - min(since)
			FROM (SELECT stage, min(since) AS since FROM identity_owed WHERE NOT parked GROUP BY key, stage) keys GROUP BY stage`),
			[]any{&stage, &owed, &age}, func() error {
				backlog := &backlogs[slices.Index(Stages, Stage(stage))]
				backlog.Owed, backlog.Age = owed, age
				return nil
			})
		return nil
	})
	return backlogs, err
}

// owes reports whether any work is left that stems from a moment or before; a zero moment is set
// to the present. A transaction hands work on as it clears its own, so none is ever out of sight.
func (s *Store) owes(ctx context.Context, moment *time.Time) (bool, error) {
	var owes bool // the condition on key makes for an index scan, which skips deleted rows faster
	err := s.read(ctx, func(q *session) error {
		pgdb.Scan(q.Queue(`
			SELECT at, EXISTS (SELECT FROM identity_owed WHERE key >= '' AND since <= at AND NOT parked)
			FROM coalesce($1, clock_timestamp()) at`, nullable(*moment)), moment, &owes)
		return nil
	})
	return owes, err
}
