package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// TestUpgrade starts today's binary on what each earlier release stored. That comes from the fixtures in
// testdata/upgrade, so the test needs no old binary.
//
// If TAILRACE_OLD_BIN names a binary, the test also upgrades an installation that this binary has just run,
// with nothing adapted. If TAILRACE_NEW_FIXTURE is set too, that installation is saved as a fixture of this name.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	oldBinary, newFixture := os.Getenv("TAILRACE_OLD_BIN"), os.Getenv("TAILRACE_NEW_FIXTURE")
	if newFixture != "" {
		site := newUpgradeSite(t, testkit.StartNATS(t).URL)
		site.runOldRelease(oldBinary)
		site.saveFixture(upgradeFixturePath(newFixture))
	} else if oldBinary != "" {
		t.Run("old binary", func(t *testing.T) {
			t.Parallel()
			site := newUpgradeSite(t, "")
			site.runOldRelease(oldBinary)
			site.requireUpgradeLosesNothing()
		})
	}

	paths, err := filepath.Glob(upgradeFixturePath("*"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			site := newUpgradeSite(t, testkit.StartNATS(t).URL)
			site.loadFixture(path)
			site.requireUpgradeLosesNothing()
		})
	}
}

// upgradeSite is an installation with both processors. Its servers are private, because a fixture
// needs the same database names and the same MySQL transaction numbers in every run.
type upgradeSite struct {
	*agency
	crawl   *crawlSite
	sources map[string]*testkit.DB
	past    upgradePast
}

// upgradePast is what happened before the upgrade.
type upgradePast struct {
	// Setup is the SQL that ran on the sources before tailrace first started, and Changes the SQL that ran later.
	// Each change is one transaction that writes to a captured table.
	Setup, Changes []sourceSQL
	// Events (by source), Reviews and DeadLetters are what the old release's commands printed at the end.
	Events               map[string]string
	Reviews, DeadLetters string
	// UnsyncedCustomer is the id of a customer who is in the store but not yet in analytics.
	UnsyncedCustomer string
}

type sourceSQL struct{ Source, SQL string }

// newUpgradeSite uses the embedded NATS server if natsURL is empty.
func newUpgradeSite(t *testing.T, natsURL string) *upgradeSite {
	postgres, mysql := testkit.PrivateServer(t, devdb.Postgres), testkit.PrivateServer(t, devdb.MySQL)
	a := &agency{
		t: t, rainbow: testkit.NamedDB(t, postgres, "rainbow"),
		store: testkit.NamedDB(t, postgres, "store"), analytics: testkit.NamedDB(t, postgres, "analytics"),
	}
	crawl := &crawlSite{analyzer: testkit.NamedDB(t, mysql, "gb_analyzer"), console: testkit.NamedDB(t, mysql, "gb_console")}
	// With this merge threshold every merge gets a review. The short sync interval lets the slot advance, as it has in any old installation.
	a.App = testkit.NewApp(t, fmt.Sprintf(`
nats: {url: %q, sync_interval: 10ms}
sources:
  rainbow: {url: %q, tables: [orders, order_persons, notes]}
  analyzer: {url: %q, tables: [%s], snapshot: false}
  console: {url: %q, tables: [%s]}
identity: {source: rainbow, store: %q, analytics: %q, thresholds: {merge: 1000}}
crawl: {analyzer: analyzer, console: console}
`, natsURL, a.rainbow.URL, crawl.analyzer.URL, crawlAnalyzerTables, crawl.console.URL, crawlConsoleTables, a.store.URL, a.analytics.URL))
	return &upgradeSite{agency: a, crawl: crawl, sources: map[string]*testkit.DB{"rainbow": a.rainbow, "analyzer": crawl.analyzer, "console": crawl.console}}
}

func (s *upgradeSite) execAll(steps []sourceSQL) {
	for _, step := range steps {
		s.sources[step.Source].Exec(step.SQL)
	}
}

// change runs transactions on the sources, and records them for the fixture.
func (s *upgradeSite) change(steps ...sourceSQL) {
	s.execAll(steps)
	s.past.Changes = append(s.past.Changes, steps...)
}

// soldOrderSQL adds an order with one person, whose id is 10*id + 1.
func soldOrderSQL(id int, person string) sourceSQL {
	return sourceSQL{"rainbow", fmt.Sprintf(`
		INSERT INTO orders (id, status, amount, ordered_at) VALUES (%[1]d, 'Sprzedana', 4999.00, timestamptz '2026-01-01Z' + interval '%[1]d days');
		INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, phone)
		VALUES (%[1]d1, %[1]d, 'orderer', %[2]s)`, id, person)}
}

func queuedQuerySQL(id int, keyword string) sourceSQL {
	return sourceSQL{"console", fmt.Sprintf(
		"INSERT INTO summary_wishlist_search_queries (id, mall_id, keyword, crawl_status, updated_at) VALUES (%d, 1, '%s', 1, '%s')", id, keyword, crawlQueued)}
}

func crawledQuerySQL(keyword string) sourceSQL {
	return sourceSQL{"analyzer", fmt.Sprintf("INSERT INTO t_sq_rankings (mall_id, keyword, crawl_created_at) VALUES (1, '%s', '%s')", keyword, crawlLater)}
}

// personWithPhone gives a phone number to one of the test persons who has none.
func personWithPhone(person, phone string) string {
	return strings.TrimSuffix(person, "NULL") + "'" + phone + "'"
}

func personWithoutContacts(first, last, born string) string {
	return fmt.Sprintf("'%s', '%s', 'M', '%s', NULL, NULL", first, last, born)
}

const (
	upgradeEwa      = `'Ewa', 'Lis', 'K', '1985-02-17', 'ewa.lis@wp.example', NULL`
	upgradeTomasz   = `'Tomasz', 'Mazur', 'M', '1972-09-09', 'tomasz.mazur@wp.example', NULL`
	upgradeNoteSize = 1_200_000 // more than fits in one message
)

// runOldRelease has the binary store one of everything, and stops it with work waiting at every stage.
// Fixtures of earlier releases were made by this function, so requireUpgradeLosesNothing cannot rely on anything added to it later.
func (s *upgradeSite) runOldRelease(binary string) {
	require.FileExists(s.t, binary, "TAILRACE_OLD_BIN")
	s.Program = binary
	defer func() { s.Program = "" }()

	s.past.Setup = []sourceSQL{
		{"rainbow", schemas.Rainbow}, {"rainbow", "CREATE TABLE notes (id int PRIMARY KEY, body text)"},
		{"analyzer", schemas.Analyzer}, {"console", schemas.Console},
		soldOrderSQL(1, janKowalski), soldOrderSQL(3, annaNowak), soldOrderSQL(5, upgradeEwa), soldOrderSQL(7, upgradeTomasz),
		queuedQuerySQL(1, "すし"),
	}
	s.execAll(s.past.Setup)
	s.Start().Wait()

	s.change(
		soldOrderSQL(2, janekKowalski), soldOrderSQL(4, personWithPhone(annaNowak, "501 204 377")), soldOrderSQL(6, personWithPhone(upgradeEwa, "602 118 943")),
		sourceSQL{"rainbow", fmt.Sprintf("INSERT INTO notes VALUES (1, repeat('x', %d))", upgradeNoteSize)},
		queuedQuerySQL(2, "そば"), queuedQuerySQL(3, "うどん"), crawledQuerySQL("not queued"),
	)
	s.Wait()
	reviews := s.Run("review", "list", "--json")
	s.Run("review", "confirm", reviewOfSurname(reviews, "Kowalski"))
	s.Run("review", "reject", reviewOfSurname(reviews, "Nowak"))
	s.Wait()
	(&ledger{t: s.t, DB: s.rainbow}).awaitConfirmed()

	// One dead letter holds a key, and the other an event.
	s.analytics.Exec("ALTER TABLE orders ADD CONSTRAINT unlucky CHECK (id <> 13)")
	s.store.Exec("ALTER TABLE identity_persons ADD CONSTRAINT unlucky CHECK (id <> '141')")
	s.change(soldOrderSQL(13, mariaZielinska), soldOrderSQL(14, piotrWisniewski))
	require.Equal(s.t, 3, s.Try("wait").Code)
	s.Stop()
	s.analytics.Exec("ALTER TABLE orders DROP CONSTRAINT unlucky")
	s.store.Exec("ALTER TABLE identity_persons DROP CONSTRAINT unlucky")

	s.leaveWorkForEachStage()
	s.past.Events = map[string]string{}
	for source := range s.sources {
		s.past.Events[source] = s.Run("tail", source, "--no-follow", "--from-seq", "1")
	}
	s.past.Reviews, s.past.DeadLetters = s.Run("review", "list", "--json"), s.Run("dead-letters", "list", "--json")
	s.past.UnsyncedCustomer = gjson.Get(s.Run("customer", "search", "Baran", "--json"), "0.id").Raw
	require.NotEmpty(s.t, s.past.UnsyncedCustomer)
}

// leaveWorkForEachStage books four orders, each with one stage fewer running than the order before.
func (s *upgradeSite) leaveWorkForEachStage() {
	book := func(parts, stopsAt string, changes ...sourceSQL) {
		s.Start("--only", parts)
		s.change(changes...)
		testkit.Eventually(s.t, "the work waits for "+stopsAt, func() bool {
			return strings.Contains(s.Try("wait", "--timeout", "2s").Stderr, stopsAt+" is not running")
		})
		s.Stop()
	}
	book("capture,crawl,scanner,stage1,stage2", "analytics", soldOrderSQL(20, personWithoutContacts("Adam", "Baran", "1961-04-02")))
	book("capture,crawl,scanner,stage1", "stage2", soldOrderSQL(21, personWithoutContacts("Marek", "Cichy", "1994-08-23")))
	book("capture,crawl,scanner", "stage1", soldOrderSQL(22, personWithoutContacts("Leon", "Duda", "1957-12-14")))

	s.Start("--only", "capture")
	s.change(soldOrderSQL(23, personWithoutContacts("Igor", "Gajda", "2001-06-27")), crawledQuerySQL("すし"))
	for source, text := range map[string]string{"rainbow": "Gajda", "analyzer": "すし"} {
		testkit.Eventually(s.t, "the change is in the stream", func() bool {
			return strings.Contains(s.Run("tail", source, "--no-follow", "--from-seq", "1"), text)
		})
	}
	s.Stop()
}

func reviewOfSurname(reviews, surname string) (id string) {
	return gjson.Get(reviews, `#(a.summary.last_name=="`+surname+`").id`).Raw
}

func (s *upgradeSite) requireUpgradeLosesNothing() {
	t := s.t
	const personsSQL, aliasesSQL = "SELECT id, customer_id FROM order_persons", "SELECT retired_id, customer_id FROM customer_aliases"
	persons, aliases := s.analytics.Rows(personsSQL), s.analytics.Rows(aliasesSQL)
	require.Len(t, persons, 7, "persons in analytics before the upgrade")
	require.NotEmpty(t, aliases)
	require.Equal(t, "1 1 1", s.crawl.statuses("search_queries"))

	// The applications go on writing while tailrace is being replaced.
	s.change(soldOrderSQL(30, personWithoutContacts("Oskar", "Hajduk", "1988-10-10")), crawledQuerySQL("そば"), queuedQuerySQL(4, "もち"))
	s.Run("check")
	s.Start()

	letters := gjson.Get(s.past.DeadLetters, "#.id").Value()
	require.Len(t, letters, 2)
	require.ElementsMatch(t, letters, gjson.Get(s.Run("dead-letters", "list", "--json"), "#.id").Value())
	ofScanner := gjson.Get(s.past.DeadLetters, `#(consumer=="scanner").id`).Str
	require.Contains(t, s.Run("dead-letters", "show", ofScanner), "Piotr")
	s.Run("dead-letters", "drop", ofScanner) // Retrying the Scanner's letter would ask for a snapshot.
	s.Run("dead-letters", "retry", "--all")
	travellers := []string{
		"Jan Kowalski 1,2", "Anna Nowak 3", "Anna Nowak 4", "Ewa Lis 5,6", "Tomasz Mazur 7", "Maria Zielińska 13",
		"Adam Baran 20", "Marek Cichy 21", "Leon Duda 22", "Igor Gajda 23", "Oskar Hajduk 30",
	}
	s.expectTravellers(travellers...)
	require.Equal(t, "2 2 1 1", s.crawl.statuses("search_queries"))
	require.Equal(t, s.past.UnsyncedCustomer, s.analytics.String("SELECT customer_id FROM orders WHERE id = 20"))

	// Deciding about every customer again changes no id, and overturns no answer.
	s.Run("replay", "stage2", "--all")
	s.expectTravellers(travellers...)
	require.Subset(t, s.analytics.Rows(personsSQL), persons)
	require.ElementsMatch(t, aliases, s.analytics.Rows(aliasesSQL))
	for _, alias := range aliases {
		require.Contains(t, s.Run("customer", "show", alias[0]), "Customer "+alias[1])
	}
	openReview := reviewOfSurname(s.past.Reviews, "Lis")
	require.JSONEq(t, "["+openReview+"]", gjson.Get(s.Run("review", "list", "--json"), "#.id").Raw, "only the unanswered review is open")
	require.Contains(t, strings.ToLower(s.Run("customer", "show", s.analytics.String("SELECT customer_id FROM orders WHERE id = 1"))), "confirmed")

	// After one more start, now from what today's binary stored, new work builds on the old.
	s.Stop()
	s.Start()
	s.Run("review", "reject", openReview)
	s.change(soldOrderSQL(31, personWithPhone(upgradeTomasz, "503 771 260")), soldOrderSQL(32, annaNowak), crawledQuerySQL("うどん"))
	s.expectTravellers(append([]string{"Jan Kowalski 1,2", "Anna Nowak 3,32", "Anna Nowak 4", "Ewa Lis 5", "Ewa Lis 6", "Tomasz Mazur 31,7"}, travellers[5:]...)...)
	require.Equal(t, "2 2 2 1", s.crawl.statuses("search_queries"))

	s.requireStreamContinues("rainbow", "cccccc") // three orders, each with a person
	s.requireStreamContinues("analyzer", "cc")
	s.requireStreamContinues("console", "cuuu")
	require.True(t, slices.ContainsFunc(s.Tail("rainbow"), func(event gjson.Result) bool {
		return event.Get("after.body").Str == strings.Repeat("x", upgradeNoteSize)
	}), "the large event is whole")

	// The old answers are listed, and can be undone. Mazur is in the queue because of order 31.
	answered := gjson.Parse(s.Run("review", "list", "--answered", "--json"))
	require.JSONEq(t, `["rejected", "rejected", "confirmed"]`, answered.Get("#.kind").Raw)
	s.Run("review", "undo", answered.Get("1.id").Raw)
	s.Run("review", "undo", answered.Get("2.id").Raw)
	require.ElementsMatch(t, []any{"Kowalski", "Nowak", "Mazur"}, gjson.Get(s.Run("review", "list", "--json"), "#.a.summary.last_name").Value())
	s.Run("status")
	s.Stop()
}

// requireStreamContinues requires that a stream has its old events unchanged, followed by events with just
// these operations. A snapshot, a repeated change or a missing one would alter them.
func (s *upgradeSite) requireStreamContinues(source, newOps string) {
	old := slices.Collect(strings.Lines(s.past.Events[source]))
	require.NotEmpty(s.t, old)
	events := s.Tail(source)
	require.GreaterOrEqual(s.t, len(events), len(old), source)
	for i, line := range old {
		require.True(s.t, strings.TrimSpace(line) == events[i].Raw, "event %d of %s was\n%.500s\nand is now\n%.500s", i, source, line, events[i].Raw)
	}
	var ops strings.Builder
	for _, event := range events[len(old):] {
		ops.WriteString(event.Get("op").Str)
	}
	require.Equal(s.t, newOps, ops.String(), "operations in %s since the upgrade", source)
}
