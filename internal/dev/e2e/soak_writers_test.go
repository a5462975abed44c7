package e2e

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// The writers ignore errors: during an outage nobody can tell whether a commit took place, so
// every check reads what is true from the databases afterwards.

// soakEditedMail is the domain of edited addresses, which must not turn up in a log.
const soakEditedMail = "@edited.example"

// startWriters keeps every source changing until the returned function is called.
func (s *soak) startWriters() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var writers sync.WaitGroup
	for _, source := range soakSources {
		s.writing[source] = &sync.RWMutex{}
	}
	seeds := rand.New(rand.NewPCG(s.seed, 1))
	start := func(source string, write func(*rand.Rand) (pause time.Duration)) {
		dice := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		writers.Go(func() {
			for pause := time.Duration(0); clock.Sleep(ctx, pause) == nil; {
				s.writing[source].RLock()
				if pause = time.Second; source != "console" || !s.crawlsPaused.Load() {
					pause = write(dice)
				}
				s.writing[source].RUnlock()
			}
		})
	}
	for _, source := range soakLedgers {
		l := s.ledgers[source]
		l.Exec("INSERT INTO ledger (id, version) VALUES (0, 0)")
		for writer := range 2 { // so that transactions interleave in the log
			start(source, func(dice *rand.Rand) time.Duration { return s.writeLedger(l, writer, dice) })
		}
	}
	next, release := iter.Pull(synth.Orders(synth.Options{Seed: s.seed, Noise: 2}))
	start("rainbow", (&soakSeller{ctx: s.t.Context(), db: s.rainbow, next: next, onlySell: &s.oldReleaseRuns, people: &s.people}).write)
	start("console", (&soakCrawler{ctx: s.t.Context(), crawlSite: s.crawlSite, queued: map[string][]int{}}).write)
	s.markers = s.newMarkers()
	for _, marker := range s.markers {
		start(marker.source, func(*rand.Rand) time.Duration { return marker.writeNext(s.t.Context()) })
	}

	stop = func() { cancel(); writers.Wait(); release() }
	s.t.Cleanup(stop)
	return stop
}

// soakAccountsTable has five accounts for each of a ledger's two writers. Their balances always add up to zero.
const soakAccountsTable = `CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL);
	INSERT INTO accounts VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0), (9, 0)`

// writeLedger changes a window of recent rows, between the two halves of a transfer.
func (s *soak) writeLedger(l *ledger, writer int, dice *rand.Rand) time.Duration {
	const window = 1500
	newest := l.nextID.Load()
	id := max(newest-dice.Int64N(window), 1)
	var statement string
	switch roll := dice.IntN(200); {
	case roll == 0:
		statement = l.insertStatement(window/2, 20)
	case roll < 50:
		statement = l.insertStatement(1+dice.IntN(40), 20)
	case roll < 60:
		statement = fmt.Sprintf("DELETE FROM ledger WHERE id BETWEEN 1 AND %d", newest-window)
	case roll < 70:
		statement = fmt.Sprintf("DELETE FROM ledger WHERE id BETWEEN %d AND %d", id, id+5)
	case roll < 85:
		statement = fmt.Sprintf("UPDATE ledger SET id = %d, version = 0 WHERE id = %d", l.nextID.Add(1), id)
	default:
		statement = fmt.Sprintf("UPDATE ledger SET version = version + 1 WHERE id BETWEEN %d AND %d", id, id+dice.Int64N(60))
	}
	amount := 1 + dice.IntN(1000)
	book := func(amount int) string {
		return fmt.Sprintf("UPDATE accounts SET balance = balance + %d WHERE id = %d", amount, 5*writer+dice.IntN(5))
	}
	_ = s.commit(s.t.Context(), l, book(-amount), statement, book(amount))
	return time.Duration(dice.IntN(500)) * time.Millisecond
}

// commit also counts the transaction in row 0, whose versions thereby give the order of all commits.
func (s *soak) commit(ctx context.Context, l *ledger, statements ...string) error {
	tx, err := l.SQL.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	var changes int64
	for _, statement := range append(statements, "UPDATE ledger SET version = version + 1 WHERE id = 0") {
		result, err := tx.ExecContext(ctx, statement)
		if err != nil {
			return err
		}
		rows, _ := result.RowsAffected() // neither driver fails here
		changes += rows
	}
	if err = tx.Commit(); err == nil {
		s.written.Add(changes)
	}
	return err
}

// soakOrders is how many of the latest orders Rainbow keeps, so that a reload costs the same in a run of any length.
const soakOrders = 600

// soakSeller takes orders, and then sells, cancels, edits and deletes them.
//
// By the rules of docs/lasting-ids.md, someone who changes orders and contacts at once may be new. So every fifth person may be moved but is never edited.
type soakSeller struct {
	ctx           context.Context
	db            *testkit.DB
	next          func() (synth.Order, bool)
	order, person int64 // the latest ids
	onlySell      *atomic.Bool
	people        *soakPeople
}

func (w *soakSeller) write(dice *rand.Rand) time.Duration {
	_, _ = w.db.SQL.ExecContext(w.ctx, w.nextStatement(dice))
	return 80 * time.Millisecond
}

func (w *soakSeller) nextStatement(dice *rand.Rand) (statement string) {
	// Mostly a recent one, which may still be on its way through the stages.
	pick := func(latest int64) int64 {
		return latest - dice.Int64N(1+min(latest, []int64{10, 10, soakOrders}[dice.IntN(3)]))
	}
	order, person := pick(w.order), pick(w.person)
	movable, editable := person-person%5, person-person%5+max(person%5, 1)
	switch roll := dice.IntN(20); {
	case roll < 9 || w.onlySell.Load():
		statement = w.place([]string{"Sprzedana", "Sprzedana", "Sprzedana", "W trakcie"}[dice.IntN(4)])
	case roll < 12:
		statement = fmt.Sprintf("UPDATE orders SET status = 'Sprzedana' WHERE id = %d", order)
	case roll < 13:
		statement = fmt.Sprintf("UPDATE orders SET status = 'Anulowane' WHERE id = %d", order)
	case roll < 15:
		statement = fmt.Sprintf("UPDATE orders SET amount = amount + 1 WHERE id = %d", order)
	case roll < 16:
		statement = fmt.Sprintf("UPDATE order_persons SET email = 'p%d%s' WHERE id = %d", dice.Uint32(), soakEditedMail, editable)
	case roll < 17:
		statement = fmt.Sprintf("UPDATE order_persons SET birth_date = birth_date - 4000 WHERE id = %d", editable)
		w.people.reborn[fmt.Sprint(editable)] = true
	case roll < 18:
		statement = fmt.Sprintf("UPDATE order_persons SET order_id = %d, role = 'participant' WHERE id = %d", order, movable)
	case roll < 19:
		statement = fmt.Sprintf("DELETE FROM order_persons WHERE id = %d", person)
	default:
		statement = fmt.Sprintf("DELETE FROM orders WHERE id = %d", order)
	}
	return statement
}

func (w *soakSeller) place(status string) string {
	order, _ := w.next()
	w.order, w.person = order.ID, order.Persons[len(order.Persons)-1].ID
	for _, p := range order.Persons {
		w.people.truth[fmt.Sprint(p.ID)] = p.Truth
	}
	return fmt.Sprintf(`INSERT INTO orders (id, status, amount, ordered_at) VALUES (%d, '%s', 4999, '%s');
		INSERT INTO order_persons VALUES %s; DELETE FROM orders WHERE id BETWEEN 1 AND %d`,
		order.ID, status, order.OrderedAt.Format(time.RFC3339), strings.Join(personRows(order), ","), order.ID-soakOrders)
}

// soakCrawler queues records and crawls them. No crawl is dated after the clock, so a row that verifies a
// record was committed after the record was queued. The rule therefore allows one final status only.
type soakCrawler struct {
	ctx context.Context
	*crawlSite
	// clock counts seconds, and gives each record its id.
	clock  int
	queued map[string][]int
}

func (w *soakCrawler) write(dice *rand.Rand) time.Duration {
	w.clock++
	kind := crawlKinds[dice.IntN(len(crawlKinds))]
	ids := w.queued[kind.records]
	if len(ids) == 0 || dice.IntN(4) == 0 {
		w.queue(kind)
		return 0
	}
	id := ids[len(ids)-1-dice.IntN(min(len(ids), 4))]
	switch roll := dice.IntN(12); {
	case roll < 3:
		w.crawl(kind, fmt.Sprint("key", id), w.clock)
	case roll < 5: // queued again while the update for the crawl is on its way
		w.crawl(kind, fmt.Sprint("key", id), w.clock)
		fallthrough
	case roll < 6:
		w.exec(w.console, "UPDATE %s SET crawl_status = 1, updated_at = %s WHERE id = %d", kind.records, soakTime(w.clock), id)
	case roll < 8: // stale, or at the very second of queueing
		w.crawl(kind, fmt.Sprint("key", id), id-dice.IntN(2))
	case roll < 9: // equal by the collation only
		w.crawl(kind, fmt.Sprint("KEY", id), w.clock)
	case roll < 11 && kind.temporary:
		w.exec(w.analyzer, "DELETE FROM %s", kind.rows)
	case kind.temporary && dice.IntN(10) == 0:
		w.exec(w.analyzer, "TRUNCATE %s", kind.rows)
	}
	return 60 * time.Millisecond
}

func soakTime(clock int) string { return fmt.Sprintf("'2026-01-01' + INTERVAL %d SECOND", clock) }

func (w *soakCrawler) exec(db *testkit.DB, format string, args ...any) {
	_, _ = db.SQL.ExecContext(w.ctx, fmt.Sprintf(format, args...))
}

func (w *soakCrawler) queue(kind crawlKind) {
	const product = "INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at) VALUES (%[1]d, 1, 'asin', 'key%[1]d', %d, %s)"
	id, now := w.clock, soakTime(w.clock)
	switch {
	case kind.temporary:
		w.exec(w.console, "INSERT INTO %s (id, mall_id, %s, crawl_status, updated_at) VALUES (%d, 1, 'key%[3]d', 1, %s)", kind.records, kind.key, id, now)
	case kind.key != "":
		w.exec(w.console, product, id, 1, now)
	default:
		w.exec(w.console, product, id, 0, now)
		w.exec(w.console, "INSERT INTO %s (id, summary_wishlist_product_id, crawl_status, updated_at) VALUES (%d, %[2]d, 1, %s)", kind.records, id, now)
	}
	w.queued[kind.records] = append(w.queued[kind.records], id)
}

func (w *soakCrawler) crawl(kind crawlKind, key string, clock int) {
	column := "mall_product_id"
	if kind.temporary {
		column = kind.key
	}
	w.exec(w.analyzer, "INSERT INTO %s (mall_id, %s, crawl_created_at) VALUES (1, '%s', %s)", kind.rows, column, key, soakTime(clock))
}

// logCrawls has the server keep every analyzer row that is committed, and every record as it is marked.
func (s *soakSite) logCrawls() {
	(&crawlWorld{crawlSite: s.crawlSite}).logSuccesses()
	s.analyzer.Exec("CREATE TABLE seen (kind text, mall int, input_type text, value text, jan text, at timestamp NULL)")
	for _, kind := range crawlKinds {
		s.analyzer.Exec(fmt.Sprintf("CREATE TRIGGER log_%[1]s AFTER INSERT ON %[1]s FOR EACH ROW INSERT INTO seen SELECT '%[1]s', %s",
			kind.rows, regexp.MustCompile(`[a-z]+_\w+|keyword`).ReplaceAllString(kind.rowView, "NEW.$0")))
	}
}
