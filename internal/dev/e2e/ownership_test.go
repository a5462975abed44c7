package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// requireRefused requires that each command fails, and that its output has the text.
func requireRefused(t *testing.T, app *testkit.App, text string, commands ...string) {
	t.Helper()
	for _, command := range commands {
		result := app.Try(strings.Fields(command)...)
		require.NotZero(t, result.Code, "%s\n%s", command, result.Stdout)
		require.Contains(t, strings.Join(strings.Fields(result.Stdout+result.Stderr), " "), text, command)
	}
}

// requireStranger requires that every command that must refuse a second installation does.
func requireStranger(t *testing.T, app *testkit.App, source string) {
	t.Helper()
	requireRefused(t, app, "nats.namespace", commandsThatRefuseAStranger(source)...)
}

func commandsThatRefuseAStranger(source string) []string {
	return []string{"check", "run", "status", "wait", "snapshot " + source, "teardown --yes " + source, "dead-letters drop --all"}
}

var dropStatement = regexp.MustCompile(`SELECT pg_drop_replication_slot\S+ DROP PUBLICATION IF EXISTS \w+;`)

func slotsOf(db *testkit.DB) []string {
	return db.Strings("SELECT slot_name FROM pg_replication_slots WHERE database = current_database() ORDER BY 1")
}

// forgetOwners makes NATS look as it does when only a version that recorded no owners has used it.
func forgetOwners(t *testing.T, natsURL string) {
	state, err := testkit.JetStream(t, natsURL).KeyValue(t.Context(), "tailrace_state")
	require.NoError(t, err)
	require.NoError(t, state.Purge(t.Context(), "owners"))
}

func TestOneSourceNameOverTwoDatabases(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		production, staging, natsURL := newLedger(t, engine), newLedger(t, engine), testkit.InProcessNATS(t)
		production.insert(3, 1)
		staging.insert(5, 1)
		first := production.start("url: " + natsURL)
		second := testkit.NewApp(t, staging.config("url: "+natsURL))
		requireStranger(t, second, "db")
		requireRefused(t, second, "stop it first", "snapshot db --new-database")
		first.Stop()
		requireRefused(t, second, "nats.namespace", "run", "snapshot db", "snapshot db --take-over", "teardown db --yes")

		// A stranger whose database does not answer cannot show who it is.
		unreachable := testkit.NewProxy(t, staging.URL)
		unreachable.Refuse()
		requireRefused(t, testkit.NewApp(t, ledgerConfig(unreachable.URL, "url: "+natsURL)), "cannot tell", "snapshot db", "teardown db --yes")

		forgetOwners(t, natsURL)
		if engine == devdb.Postgres {
			production.Exec("COMMENT ON PUBLICATION tailrace_db IS NULL")
		}
		requireRefused(t, second, "nats.namespace", "run", "teardown db --yes")

		// A copy adopts the stream, with another data_dir and another spelling of the URL.
		production.insert(2, 1)
		copied := testkit.NewApp(t, ledgerConfig(testkit.NewProxy(t, production.URL).URL, "url: "+natsURL))
		copied.Run("check")
		production.requireExact(copied.Start())
		first.Run("check")
		first.Run("status")

		second.Configure(staging.config("namespace: staging, url: " + natsURL))
		second.Run("check")
		staging.requireExact(second.Start())
		second.Stop()
		second.Run("teardown", "db", "--yes")
		production.insert(1, 1)
		production.requireExact(first)
	})
}

func TestTwoPipelinesOnOneAccount(t *testing.T) {
	t.Parallel()
	natsURL := testkit.InProcessNATS(t)
	production, staging := newAgency(t), newAgency(t)
	production.Configure(production.configWithNATS(natsURL))
	production.book(1, "Sprzedana", janKowalski)
	production.Start().Wait()
	staging.book(7, "Sprzedana", annaNowak)

	renamed := strings.NewReplacer("{rainbow:", "{test:", "source: rainbow", "source: test").Replace(staging.configWithNATS(natsURL))
	staging.Configure(renamed)
	requireStranger(t, staging.App, "test")
	requireRefused(t, staging.App, "nats.namespace", "replay stage1 --all", "teardown rainbow --yes")

	sameSource := strings.Replace(staging.configWithNATS(natsURL), staging.rainbow.URL, production.rainbow.URL, 1)
	staging.Configure(sameSource)
	requireRefused(t, staging.App, "scanner fills another store", "check", "run")

	namespaced := strings.Replace(staging.configWithNATS(natsURL), "nats: {", "nats: {namespace: staging, ", 1)
	sameStore := strings.NewReplacer(staging.store.URL, production.store.URL).Replace(namespaced)
	staging.Configure(sameStore)
	requireRefused(t, staging.App, "identity.store belongs to another installation", "check", "run")
	staging.Configure(strings.Replace(namespaced, staging.analytics.URL, production.analytics.URL, 1))
	requireRefused(t, staging.App, "another identity.store", "check", "run")

	// The same holds for what an earlier version made, and then its owner still adopts it.
	production.Stop()
	forgetOwners(t, natsURL)
	production.store.Exec("DROP TABLE tailrace_owner")
	production.rainbow.Exec("COMMENT ON PUBLICATION tailrace_rainbow IS NULL")
	for _, config := range []string{renamed, sameSource, sameStore} {
		staging.Configure(config)
		requireRefused(t, staging.App, "nats.namespace", "run")
	}
	production.Start()

	staging.Configure(namespaced)
	staging.Start()
	production.book(2, "Sprzedana", janekKowalski)
	production.expectTravellers("Jan Kowalski 1,2")
	staging.expectTravellers("Anna Nowak 7")
	staging.analytics.Exec("ALTER TABLE orders ADD CONSTRAINT unlucky CHECK (id <> 13)")
	staging.book(13, "Sprzedana", mariaZielinska)
	require.Equal(t, 3, staging.Try("wait").Code)
	production.Wait()

	// A copy may have a source more, or run one part only.
	extra := newLedger(t, devdb.Postgres)
	grown := testkit.NewApp(t, strings.Replace(production.configWithNATS(natsURL), "sources: {", fmt.Sprintf("sources: {db: {url: %q, tables: [ledger]}, ", extra.URL), 1))
	grown.Start("--only", "capture").Wait()
	require.NotContains(t, production.Run("status"), "teardown")
	grown.Stop()
	require.Contains(t, production.Run("check"), "tailrace teardown db")
	production.Run("teardown", "db", "--yes")
	require.Empty(t, slotsOf(extra.DB))

	// On purpose, a new store can replace the old one.
	successor := newMappedAgency(t, production.rainbow, "orders, order_persons", "")
	successor.Configure(successor.configWithNATS(natsURL))
	requireRefused(t, successor.App, "stop it first", "snapshot rainbow --take-over")
	production.Stop()
	successor.Run("snapshot", "rainbow", "--take-over")
	successor.Start()
	successor.expectTravellers("Jan Kowalski 1,2")
}

func TestTwoInstallationsOnOnePostgresDatabase(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(3, 1)
	first := l.start("")
	second := first.Copy()
	requireRefused(t, second, "nats.namespace", "check", "run", "status", "snapshot db", "snapshot db --take-over", "teardown db --yes")
	first.Stop()
	l.insert(3, 1)
	requireRefused(t, second, "nats.namespace", "check", "run", "snapshot db", "teardown db --yes")
	l.Exec("COMMENT ON PUBLICATION tailrace_db IS NULL") // as an earlier version left it, or a role that does not own it
	requireRefused(t, second, "tailrace snapshot db --take-over", "run", "snapshot db", "teardown db --yes")

	second.Configure(l.config("namespace: second"))
	first.Start()
	second.Start().Wait()
	l.insert(3, 1)
	l.requireExact(first)
	l.requireExact(second)
	require.Equal(t, []string{"tailrace__second_db_" + l.Name, "tailrace_db_" + l.Name}, slotsOf(l.DB))
	second.Stop()
	second.Run("teardown", "db", "--yes")
	l.insert(1, 1)
	l.requireExact(first)

	// The first one's machine is lost, and a new one takes its place. Should the old one return, it is the stranger.
	first.Kill()
	l.Exec("DELETE FROM ledger WHERE id = 1")
	successor := first.Copy()
	testkit.Eventually(t, "the slot is taken over", func() bool { return successor.Try("snapshot", "db", "--take-over").Code == 0 })
	l.requireConverged(successor.Start())
	successor.Stop()
	requireRefused(t, first, "nats.namespace", "run", "snapshot db", "teardown db --yes")
}

func TestANewMachineTakesOverTheStore(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak)
	a.Start().Wait()
	id := a.analytics.String("SELECT customer_id FROM orders WHERE id = 1")
	a.Stop()
	a.rainbow.Exec("DELETE FROM orders WHERE id = 2")
	a.book(3, "Sprzedana", piotrWisniewski)

	a.App = a.Copy()
	requireRefused(t, a.App, "tailrace snapshot rainbow --take-over", "run")
	a.Run("snapshot", "rainbow", "--take-over")
	a.Start()
	a.expectTravellers("Jan Kowalski 1", "Piotr Wiśniewski 3")
	require.Equal(t, id, a.analytics.String("SELECT customer_id FROM orders WHERE id = 1"))

	// Renaming the source keeps the customers too.
	a.Stop()
	a.rainbow.Exec("DELETE FROM orders WHERE id = 3")
	a.Configure(strings.NewReplacer("{rainbow:", "{sales:", "source: rainbow", "source: sales").Replace(a.config("orders, order_persons", "")))
	requireRefused(t, a.App, "tailrace teardown rainbow", "run")
	a.Run("teardown", "rainbow", "--yes")
	a.Start()
	a.expectTravellers("Jan Kowalski 1")
	require.Equal(t, id, a.analytics.String("SELECT customer_id FROM orders WHERE id = 1"))
	require.Equal(t, []string{"tailrace_sales_" + a.rainbow.Name}, slotsOf(a.rainbow))
}

// In a container, each command may run under another host name.
func TestTeardownAndStartAgainOnAnotherMachine(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.Configure(a.configWithNATS(testkit.InProcessNATS(t)))
	a.book(1, "Sprzedana", janKowalski)
	a.book(2, "Sprzedana", annaNowak)
	a.Start().Wait()
	id := a.analytics.String("SELECT customer_id FROM orders WHERE id = 1")
	a.Stop()
	a.Copy().Run("teardown", "rainbow", "--yes")
	a.rainbow.Exec("DELETE FROM orders WHERE id = 2")

	a.App = a.Copy()
	a.Run("check")
	a.Start()
	a.expectTravellers("Jan Kowalski 1")
	require.Equal(t, id, a.analytics.String("SELECT customer_id FROM orders WHERE id = 1"))
}

func TestAUsersConsumerWithAFollowersName(t *testing.T) {
	t.Parallel()
	a, natsURL := newAgency(t), testkit.InProcessNATS(t)
	a.Configure(fmt.Sprintf("nats: {url: %q}\nsources: {rainbow: {url: %q, tables: [orders, order_persons]}}", natsURL, a.rainbow.URL))
	a.Start().Wait()
	a.Stop()
	js := testkit.JetStream(t, natsURL)
	theirs, err := js.CreateConsumer(t.Context(), "CDC_rainbow", jetstream.ConsumerConfig{Durable: "scanner", Description: "mine"})
	require.NoError(t, err)
	a.Configure(a.configWithNATS(natsURL))
	requireRefused(t, a.App, "give your consumer another name", "check", "run")
	info, err := theirs.Info(t.Context())
	require.NoError(t, err)
	require.Equal(t, "mine", info.Config.Description)
}

func TestTwoInstallationsOnOneMySQLServer(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.MySQL)
	config := l.config("")
	if !l.Server.MariaDB { // MariaDB allows one connection for each server id
		config = strings.Replace(config, "tables:", "server_id: 4711, tables:", 1)
	}
	apps := []*testkit.App{testkit.NewApp(t, config).Start(), testkit.NewApp(t, config).Start()}
	for _, app := range apps {
		app.Wait()
	}
	l.insert(3, 1)
	for _, app := range apps {
		l.requireExact(app)
		require.NotContains(t, app.Log(), "server id")
	}
}

func TestASourceMovesToAnotherDatabase(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		old, moved := newLedger(t, engine), newLedger(t, engine)
		old.insert(5, 1)
		moved.insert(2, 1)
		app := old.start("")
		app.Stop()
		app.Configure(moved.config(""))
		requireRefused(t, app, "tailrace snapshot db --new-database", "check", "run", "snapshot db")
		app.Run("snapshot", "db", "--new-database")
		app.Start().Wait()
		moved.insert(1, 1)
		app.Wait()
		require.Equal(t, 3, countRows(app, moved))
		if engine == devdb.Postgres {
			moved.requireConverged(app)
			require.Empty(t, slotsOf(old.DB))
			require.Zero(t, old.Int("SELECT count(*) FROM pg_publication"))
		}
		require.NotContains(t, app.Run("status"), "slot")
	})
}

// countRows counts the rows that the stream has given a ledger since its table was last cleared.
func countRows(app *testkit.App, l *ledger) (rows int) {
	for _, event := range app.Tail("db") {
		switch schema := event.Get("source.schema").Str; {
		case schema != "public" && schema != l.Name:
		case event.Get("op").Str == "t":
			rows = 0
		default:
			rows++
		}
	}
	return rows
}

func TestASlotOnAnotherServerStaysVisible(t *testing.T) {
	t.Parallel()
	old, moved := privateLedger(t, devdb.Postgres), newLedger(t, devdb.Postgres)
	old.insert(2, 1)
	app := old.start("")
	app.Stop()
	app.Configure(moved.config(""))
	require.Contains(t, app.Try("snapshot", "db", "--new-database").Stderr, "pg_drop_replication_slot")
	moved.requireConverged(app.Start())

	statement := dropStatement.FindString(app.Run("check"))
	require.NotEmpty(t, statement)
	require.Contains(t, app.Run("status", "--json"), statement)
	app.Stop()
	require.Contains(t, app.Run("teardown", "db", "--yes"), statement)
	require.Contains(t, app.Run("check"), statement)
	old.Exec(statement)
	require.Empty(t, slotsOf(old.DB))
	app.Run("teardown", "db", "--forget-old-slots")
	require.NotContains(t, app.Run("check"), "pg_drop_replication_slot")
}

func TestARenamedSourceLeavesNoSlot(t *testing.T) {
	t.Parallel()
	l, natsURL := newLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	l.start("url: " + natsURL).Stop()
	app := testkit.NewApp(t, strings.Replace(l.config("url: "+natsURL), "{db:", "{shop:", 1))
	app.Start().Wait()
	for _, output := range []string{app.Run("check"), app.Run("status", "--json"), app.Log()} {
		require.Contains(t, output, "tailrace teardown db")
		require.Contains(t, output, "pg_drop_replication_slot('tailrace_db_"+l.Name+"')")
	}
	app.Run("teardown", "db", "--yes")
	require.Equal(t, []string{"tailrace_shop_" + l.Name}, slotsOf(l.DB))
	require.Equal(t, []string{"tailrace_shop"}, l.Strings("SELECT pubname FROM pg_publication"))
	require.NotContains(t, app.Run("check"), "teardown")
	requireRefused(t, app, "there is no source", "teardown db --yes")

	// A new namespace hides the old one's records, so the slot is found by its label.
	app.Stop()
	app.Configure(l.config("namespace: new_one, url: " + natsURL))
	l.Exec(dropStatement.FindString(app.Run("check")))
	require.Empty(t, slotsOf(l.DB))
	require.NotContains(t, app.Run("check"), "pg_drop_replication_slot")
}

// A staging server is often made from a backup of production's disk, and so has production's system identifier.
func TestACloneOfTheServerIsAStranger(t *testing.T) {
	t.Parallel()
	l, natsURL := privateLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	clone := l.Standby()
	clone.Exec("SELECT pg_promote()")
	first := l.start("url: " + natsURL)
	first.Stop()
	requireRefused(t, testkit.NewApp(t, ledgerConfig(clone.URL, "url: "+natsURL)), "nats.namespace", "check", "run", "snapshot db")

	// For the installation itself the same is a failover without the slot, which is a gap like any other.
	first.Configure(ledgerConfig(clone.URL, "url: "+natsURL))
	old := l.Server.Addr
	l.DB = clone
	l.requireRepairedBySnapshot(first.Start(), "is gone")
	require.Contains(t, first.Run("check"), "behind on "+old)
}

func TestAStreamOrBucketOfTheUsersIsLeftAlone(t *testing.T) {
	t.Parallel()
	l, natsURL := newLedger(t, devdb.Postgres), testkit.InProcessNATS(t)
	js, app := testkit.JetStream(t, natsURL), testkit.NewApp(t, l.config("url: "+natsURL))

	bucket, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "tailrace_state"})
	require.NoError(t, err)
	requireRefused(t, app, "did not make", "check", "run", "snapshot db")
	require.Equal(t, []string{"KV_tailrace_state"}, streamNames(t, js))
	require.NoError(t, js.DeleteKeyValue(t.Context(), bucket.Bucket()))

	theirs, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "CDC_db", Subjects: []string{"cdc.db.>"}})
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "cdc.db.theirs", []byte("mine"))
	require.NoError(t, err)
	before := theirs.CachedInfo().Config
	requireRefused(t, app, "did not make", "check", "run", "teardown db --yes", "snapshot db --new-database")
	after, err := theirs.Info(t.Context())
	require.NoError(t, err)
	require.Equal(t, before, after.Config)
	require.EqualValues(t, 1, after.State.Msgs)

	require.NoError(t, js.DeleteStream(t.Context(), "CDC_db"))
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVERYTHING", Subjects: []string{"cdc.>"}})
	require.NoError(t, err)
	requireRefused(t, app, "nats.namespace", "check", "run")
	app.Configure(l.config("namespace: ours, url: " + natsURL))
	l.requireExact(app.Start())
}
