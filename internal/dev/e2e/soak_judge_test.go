package e2e

import (
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// catchUpAndJudge pauses the writers and calls `wait`. The moment that it succeeds, everything must be right.
// It ends the run if anything is wrong.
func (s *soak) catchUpAndJudge() {
	defer s.pause(soakSources...)()
	s.catchUp()

	sales, crawls := readSales(s.rainbow, s.analytics), s.readCrawls()
	s.judgeSinks()
	rejections := gjson.Get(s.copies[0].Run("review", "list", "--answered", "--json"), `#(in_force==true)#|#(kind=="rejected")#`)
	for _, rejection := range rejections.Array() {
		for _, id := range rejection.Get("customers.#.id").Array() {
			sales.parted = append(sales.parted, id.Raw)
		}
	}
	s.judgeSales("analytics", sales)
	for i, kind := range crawls {
		assert.Empty(s.t, kind.problems(), crawlKinds[i].records)
	}
	for source, l := range s.ledgers {
		assert.Empty(s.t, s.witnesses[source].compare(s.t, l.Rows("SELECT id, version FROM ledger")), "the stream of %s", source)
	}
	for pair, together := range s.together {
		customers := s.analytics.Int("SELECT count(DISTINCT customer_id) FROM orders WHERE id IN ($1, $2)", soakPairOrder(pair, 0), soakPairOrder(pair, 1))
		assert.Equal(s.t, together, customers == 1, "whether pair %d is one customer, as corrected by hand", pair)
	}
	assert.Empty(s.t, s.analytics.Strings("SELECT id FROM marked JOIN orders o USING (id) WHERE to_jsonb(o)->>'loud' IS DISTINCT FROM 'GOLD'"),
		"orders that have lost the analyst's values")
	s.copies[0].Run("verify", "analytics")
	for _, source := range soakLedgers {
		s.copies[0].Run("verify", source+"_copy")
	}

	if a := s.upgraded; a != nil {
		a.Wait()
		s.judgeSales("the upgraded installation", readSales(s.rainbow, a.analytics))
		dumpIfFailed(s.t, "upgraded-store", a.store)
		dumpIfFailed(s.t, "upgraded-analytics", a.analytics)
		a.Stop()
		a.Run("teardown", "branch", "--yes")
		a.store.SQL.SetMaxIdleConns(0)
		a.analytics.SQL.SetMaxIdleConns(0)
		s.upgraded = nil
	}
	require.False(s.t, s.t.Failed())
}

func (s *soak) judgeSales(whose string, sales soakSales) {
	assert.Empty(s.t, sales.problems(), whose)
	lost, checked := sales.lostIDs(s.people)
	assert.Empty(s.t, lost, whose)
	s.history.add("customer ids followed to their persons", checked)
}

// judgeTheRun requires that the run has exercised what it claims to, and has left nothing behind.
func (s *soak) judgeTheRun() {
	for _, witness := range s.witnesses {
		witness.with(func(a *ledgerAudit) { s.history.add("ledger changes followed in the streams", a.changes) })
	}
	s.receiver.with(func(a *ledgerAudit) { s.history.add("ledger changes followed at the webhook", a.changes) })
	assert.Positive(s.t, s.analytics.Int("SELECT count(*) FROM customer_aliases"), "customers must have been merged")
	assert.Zero(s.t, s.store.Int("SELECT count(*) FROM identity_owed"), "work still pending")
	for i, kind := range s.readCrawls() {
		assert.NotEmpty(s.t, kind.success, "some of %s must have been verified", crawlKinds[i].records)
		s.history.add("crawl records", len(kind.success)+len(kind.crawling))
	}

	logs := s.logs()
	assert.True(s.t, strings.Contains(logs, soakStreamIsFull), "a full stream must be reported")
	forbidden := []string{"panic", soakEditedMail, s.receiver.URL, testkit.WebhookSecret}
	for _, server := range s.servers {
		forbidden = append(forbidden, server.Password)
	}
	for _, text := range forbidden {
		assert.False(s.t, strings.Contains(logs, text), "the logs hold %q", text)
	}
}

// logs returns all that the copies have logged.
func (s *soak) logs() string {
	var logs strings.Builder
	for _, app := range s.copies {
		logs.WriteString(app.Log())
	}
	return logs.String()
}

// judgeGrowth gives the survivor time to collect its garbage, and the servers to notice who has gone.
func (s *soak) judgeGrowth(before soakUsage) {
	after := s.usage()
	for deadline := time.Now().Add(testkit.Patience + 10*time.Second); len(before.growth(after)) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Second)
		after = s.usage()
	}
	s.logf("usage before: %v", before)
	s.logf("usage after:  %v", after)
	assert.Empty(s.t, before.growth(after))
}
