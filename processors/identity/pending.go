package identity

import (
	"context"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// PendingWork is the record of what each stage has yet to do: the table identity_owed.
type PendingWork struct{ *database }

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
	// allOrdersKey stands for the keys of all orders: see sync_all.go.
	allOrdersKey = "all orders"
)

func orderKey(id string) string      { return orderPrefix + id }
func customerKey(id int64) string    { return customerPrefix + strconv.FormatInt(id, 10) }
func profileKey(number int64) string { return strconv.FormatInt(number, 10) }

// origin says where work stems from. Work that other work causes inherits it.
type origin struct {
	// since is when the store first recorded it, by the store's clock.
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

// workItem says that a stage has to handle a key. It is a row of identity_owed.
type workItem struct {
	origin
	id    int64
	stage Stage
	key   string
	// cause is an order that goes to Analytics once Stage2 has evaluated the profile.
	// Going round by Stage2 lets Analytics write a new order once, with its final customers.
	cause string
	// leftAt is when the member in question left the profile, if one did.
	reason reason
	leftAt pgtype.Timestamptz
}

const workColumns = `id, key, cause, reason, left_at, since, committed`

func (w *workItem) fields() []any {
	return []any{&w.id, &w.key, &w.cause, (*int16)(&w.reason), &w.leftAt, &w.since, &w.committed}
}

// reason says what has happened to a profile, and so how much Stage2 has to decide. The numbers are stored.
type reason int16

const (
	// newData needs a refresh and a search for duplicates.
	newData reason = 0
	// memberLeft needs only a refresh.
	memberLeft reason = 1
	// sameData means that a member is back, or has another row id. Stage2 has evaluated all of the data before.
	sameData reason = 2
	// editUndone asks for a rollback to the item's leftAt, which is when the edit was made.
	editUndone reason = 3
	// leftForLater is the one reason for Stage1. It says that the order's new persons wait for another order: see awaitOldOrders.
	leftForLater reason = 4
	// notCompared says that a round has regrouped the profile without comparing it with its candidates, some of which may be new.
	notCompared reason = 5
	// namesRestored is newData of a row that has its former names and birth date again, with other contacts: see lapsed.go.
	namesRestored reason = 6
)

// workList is the work that a transaction leaves for later ones.
type workList []workItem

func (d *workList) add(stage Stage, key string, from origin) {
	*d = append(*d, workItem{origin: from, stage: stage, key: key})
}

// keys lists one stage's keys, each once, in the order in which they were added.
func (d workList) keys(stage Stage) []string {
	var keys []string
	seen := map[string]bool{}
	for _, work := range d {
		if work.stage == stage && !seen[work.key] {
			seen[work.key] = true
			keys = append(keys, work.key)
		}
	}
	return keys
}

// origins gives the oldest origin of each key.
func (d workList) origins() map[string]origin {
	origins := make(map[string]origin, len(d))
	for _, work := range d {
		origins[work.key] = origins[work.key].earlier(work.origin)
	}
	return origins
}

// addPending records work, leaving out repeats. An item without an origin is pending from now.
func (tx *storeTx) addPending(work workList) {
	type itemKey struct {
		stage      Stage
		key, cause string
		reason     reason
		leftAt     int64
	}
	distinct, places := make(workList, 0, len(work)), make(map[itemKey]int, len(work))
	for _, d := range work {
		key := itemKey{d.stage, d.key, d.cause, d.reason, d.leftAt.Time.UnixMicro()}
		if at, repeated := places[key]; repeated {
			distinct[at].origin = distinct[at].earlier(d.origin)
		} else {
			places[key], distinct = len(distinct), append(distinct, d)
		}
	}
	fresh := slices.DeleteFunc(slices.Clone(distinct), func(d workItem) bool { return !d.since.IsZero() })
	inherited := slices.DeleteFunc(distinct, func(d workItem) bool { return d.since.IsZero() })
	insert(tx, "identity_owed", "stage, key, cause, reason, left_at, committed", fresh, func(d *workItem) []any {
		return []any{int16(d.stage), d.key, d.cause, int16(d.reason), d.leftAt, d.committed}
	})
	insert(tx, "identity_owed", "stage, key, cause, reason, left_at, committed, since", inherited, func(d *workItem) []any {
		return []any{int16(d.stage), d.key, d.cause, int16(d.reason), d.leftAt, d.committed, d.since}
	})
}

func nullable(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

// takePending deletes the pending work of some keys. Until the transaction ends that also locks each key that
// had any: another copy tries to delete the same row, and waits. Work that is added meanwhile stays pending.
func (tx *storeTx) takePending(stage Stage, keys []string, into *workList) {
	tx.collectWork(`DELETE FROM identity_owed WHERE stage = $1 AND key = ANY($2) RETURNING `+workColumns, stage, keys, into)
}

// peek reads the pending work of some keys and leaves it pending.
func (tx *storeTx) peek(stage Stage, keys []string, into *workList) {
	tx.collectWork(`SELECT `+workColumns+` FROM identity_owed WHERE stage = $1 AND key = ANY($2)`, stage, keys, into)
}

func (tx *storeTx) collectWork(sql string, stage Stage, keys []string, into *workList) {
	d := workItem{stage: stage}
	pgdb.Each(tx.Queue(sql, int16(stage), keys), d.fields(), func() error {
		*into = append(*into, d)
		return nil
	})
}

// clear deletes the items that peek returned, and no later ones of the same keys.
func (tx *storeTx) clear(stage Stage, done workList) {
	tx.changePeeked(`DELETE FROM identity_owed`, stage, done)
}

// parkPeeked parks the items that peek returned, and no later ones of the same keys.
func (tx *storeTx) parkPeeked(stage Stage, refused workList) {
	tx.changePeeked(`UPDATE identity_owed SET parked = true`, stage, refused)
}

func (tx *storeTx) changePeeked(change string, stage Stage, peeked workList) {
	ids := make([]int64, len(peeked))
	for i, d := range peeked {
		ids[i] = d.id
	}
	tx.Queue(change+` WHERE stage = $1 AND key = ANY($2) AND id IN (SELECT unnest($3::bigint[]))`, int16(stage), peeked.keys(stage), ids)
}

// pages yields the keys that are pending for a stage, at most size at a time.
func (s PendingWork) pages(ctx context.Context, stage Stage, size int) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for after := ""; ; {
			var keys []string
			err := s.read(ctx, func(tx *storeTx) error {
				pgdb.Scan(tx.Queue(`
					SELECT ARRAY(SELECT DISTINCT key FROM (SELECT key FROM identity_owed WHERE stage = $1 AND key > $2 AND NOT parked ORDER BY key LIMIT $3) page ORDER BY key)`,
					int16(stage), after, size), &keys)
				return nil
			})
			if err == nil && len(keys) == 0 || !yield(keys, err) || err != nil {
				return
			}
			after = keys[len(keys)-1]
		}
	}
}

// unannounced returns keys that are pending for a stage although its queue has run dry. There may be more.
func (s PendingWork) unannounced(ctx context.Context, stage Stage) ([]string, error) {
	for keys, err := range s.pages(ctx, stage, pageSize) {
		return keys, err
	}
	return nil, nil
}

// park stops reminding a stage of a key that became a dead letter. Its work stays for a retry to take.
func (s PendingWork) park(ctx context.Context, stage Stage, key string) error {
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`UPDATE identity_owed SET parked = true WHERE stage = $1 AND key = $2`, int16(stage), key)
		return nil
	})
}
