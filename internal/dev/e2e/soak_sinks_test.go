package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Both ledgers are copied to the warehouse, into the schemas from_pg_ledger and from_my_ledger. One is also posted to a webhook.
const soakPostedLedger = "pg_ledger"

// soakOptionalTable matches the ledgers' pattern, but every other SIGHUP leaves it out.
const soakOptionalTable = "extra_0"

// sinks returns the config's section.
func (s *soakSite) sinks() string {
	section := fmt.Sprintf("\nsinks:\n  crm: {source: %s, tables: [ledger], webhook: %q, secret: %q, timeout: 4s}", soakPostedLedger, s.receiver.URL, testkit.WebhookSecret)
	for _, source := range soakLedgers {
		section += fmt.Sprintf("\n  %[1]s_copy: {source: %[1]s, schema: from_%[1]s, postgres: %q}", source, s.copied.URL)
	}
	return section
}

// soakReceiver is the webhook's endpoint. It skips the events that it has had, as the manual tells it to.
type soakReceiver struct {
	*testkit.Receiver
	mu    sync.Mutex
	audit *ledgerAudit
}

func newSoakReceiver(receiver *testkit.Receiver) *soakReceiver {
	// A new sink may start with a snapshot.
	audit := newLedgerAudit()
	audit.mayRepeat, audit.mayResync, audit.lost = true, true, true
	return &soakReceiver{Receiver: receiver, audit: audit}
}

// with audits what has arrived, and then hands the audit to do.
func (r *soakReceiver) with(do func(*ledgerAudit)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, event := range r.Take() {
		r.audit.add(event.Raw)
	}
	do(r.audit)
}

func (s *soakStrike) answerWebhook(answer testkit.Answer) {
	s.receiver.AnswerWith(answer)
	s.last()
	s.receiver.AnswerWith(nil)
}

func (s *soakStrike) failWebhook() {
	status := []int{http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusNotFound, http.StatusUnauthorized}[s.dice.IntN(4)]
	s.note(http.StatusText(status))
	s.answerWebhook(func(http.ResponseWriter, *http.Request, []gjson.Result) int { return status })
}

func (s *soakStrike) limitWebhook() {
	s.answerWebhook(func(w http.ResponseWriter, _ *http.Request, _ []gjson.Result) int {
		w.Header().Set("Retry-After", "1")
		return http.StatusTooManyRequests
	})
}

// hangWebhook holds requests, and accepts them all in the end, even those that tailrace has given up on.
func (s *soakStrike) hangWebhook() {
	over := make(chan struct{})
	defer close(over)
	s.answerWebhook(func(http.ResponseWriter, *http.Request, []gjson.Result) int {
		<-over
		return http.StatusOK
	})
}

// createTable creates a table that the source's pattern matches, in the place of any that had its name, and fills it.
func (s *soakStrike) createTable() {
	db, table := s.ledgers[s.target].DB, fmt.Sprint("extra_", s.dice.IntN(3))
	s.note(table)
	s.exec(db, "DROP TABLE IF EXISTS "+table, "CREATE TABLE IF NOT EXISTS "+table+" (id int PRIMARY KEY, version int)")
	for range 1 + s.dice.IntN(20) {
		s.exec(db, fmt.Sprintf("INSERT INTO %[1]s SELECT coalesce(max(id), 0) + 1, %d FROM %[1]s", table, s.dice.IntN(1000)))
		time.Sleep(100 * time.Millisecond)
	}
}

// reloadConfig takes a table into the config or out of it, in one copy after the other.
func (s *soakStrike) reloadConfig() {
	s.optionalLeftOut = !s.optionalLeftOut
	for i, name := range soakCopies {
		s.targets[name].Lock()
		s.copies[i].Configure(s.config(name))
		s.hangUp(s.copies[i])
		s.targets[name].Unlock()
	}
}

// reloadMistake gives one copy a config that it must refuse, and then the right one.
func (s *soakStrike) reloadMistake() {
	app, right := s.copies[slices.Index(soakCopies, s.target)], s.config(s.target)
	s.awaitListening(app) // a copy that is starting would read the mistake, and rightly exit
	app.Configure(strings.Replace(right, "source: "+soakPostedLedger, "source: misspelt", 1))
	s.hangUp(app)
	time.Sleep(time.Second)
	app.Configure(right)
	s.hangUp(app)
}

// hangUp sends a copy SIGHUP once it listens. That signal ends any process in the first moments of its life.
func (s *soak) hangUp(app *testkit.App) {
	s.awaitListening(app)
	app.Reload()
}

func (s *soak) awaitListening(app *testkit.App) {
	s.persist("reach a copy", func(context.Context) error {
		if status, problem := app.Get("/metrics"); status == 0 {
			return errors.New(problem)
		}
		return nil
	})
}

// readCopies keeps reading the PostgreSQL copies until the test ends. No reading may find half a transfer, or a table empty or missing.
func (s *soak) readCopies() {
	const undefinedTable = "42P01"
	var reader sync.WaitGroup
	s.t.Cleanup(reader.Wait)
	reader.Go(func() {
		for turn := 0; clock.Sleep(s.t.Context(), 50*time.Millisecond) == nil && !s.t.Failed(); turn++ {
			schema, seen := soakLedgers[turn%len(soakLedgers)], ""
			err := s.copied.SQL.QueryRowContext(s.t.Context(), fmt.Sprintf(`
				SELECT format('%%s accounts hold %%s; row 0 stands %%s times', count(*), sum(balance), (SELECT count(*) FROM from_%[1]s.ledger WHERE id = 0))
				FROM from_%[1]s.accounts`, schema)).Scan(&seen)
			if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == undefinedTable {
				seen = refusal.Message
			} else if err != nil {
				continue
			}
			assert.Equal(s.t, "10 accounts hold 0; row 0 stands 1 times", seen, "%s: the copy of %s", time.Now().Format(time.StampMilli), schema)
			s.history.add("readings of a PostgreSQL copy", 1)
		}
	})
}

// judgeSinks compares the receiver and the PostgreSQL copies with the ledgers' databases.
func (s *soak) judgeSinks() {
	s.receiver.with(func(a *ledgerAudit) {
		assert.Empty(s.t, a.compare(s.ledgers[soakPostedLedger].Rows("SELECT id, version FROM ledger")), "the webhook's receiver")
	})
	for source, l := range s.ledgers {
		tables := l.Strings("SELECT table_name FROM information_schema.tables WHERE table_schema IN ('public', '" + l.Name + "') AND table_name LIKE 'extra%'")
		for _, table := range append(tables, "accounts", "ledger") {
			if table != soakOptionalTable || !s.optionalLeftOut {
				testkit.Copied{Source: l.DB, Copy: s.copied, Table: config.Table{Name: table}, Schema: "from_" + source}.RequireEqual(s.t)
			}
		}
	}
}

// ledgerMarker is the version of a ledger's row 0, which every transaction raises.
func (s *soak) ledgerMarker(source string) *soakMarker {
	marker := &soakMarker{
		source: source,
		write: func(ctx context.Context) (version int, err error) {
			err = s.ledgers[source].SQL.QueryRowContext(ctx, "SELECT version FROM ledger WHERE id = 0").Scan(&version)
			return version, err
		},
		arrived: map[string]func(context.Context, int) (bool, error){"the PostgreSQL copy": hasRow(s.copied, "from_"+source+".ledger WHERE id = 0 AND version >= %d")},
	}
	if source == soakPostedLedger {
		marker.arrived["the webhook's receiver"] = func(_ context.Context, version int) (arrived bool, _ error) {
			s.receiver.with(func(a *ledgerAudit) { arrived = a.commits >= version })
			return arrived, nil
		}
	}
	return marker
}
