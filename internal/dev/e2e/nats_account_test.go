package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func streamNames(t *testing.T, js jetstream.JetStream) (names []string) {
	list := js.StreamNames(t.Context())
	for name := range list.Name() {
		names = append(names, name)
	}
	require.NoError(t, list.Err())
	return names
}

func userURL(server *testkit.NATS, user string) string {
	return "nats://" + user + ":sesame@" + server.Addr
}

func TestLimitsThatRunCannotWorkUnder(t *testing.T) {
	t.Parallel()
	cases := []struct{ account, settings, fix string }{
		{"jetstream: {max_streams: 6}", "", "max_streams"},
		{"jetstream: {max_streams: 2}", "", "max_streams"},
		{"jetstream: {max_consumers: 2}", "", "max_consumers"},
		{"jetstream: {max_file: 70MB}", "", "nats.max_bytes"}, // enough for the source's stream, but not for the queues too
		{"jetstream: {disk_max_stream_bytes: 10MB}", "", "disk_max_stream_bytes"},
		{"jetstream: enabled, limits: {max_payload: 2048}", "", "max_payload"},
		{"jetstream: enabled", "replicas: 3", "nats.replicas"},
		{"jetstream: enabled", "domain: elsewhere", "nats.domain"},
	}
	var accounts []string
	for i, c := range cases {
		accounts = append(accounts, fmt.Sprintf("A%d: {%s, users: [{user: u%[1]d, password: sesame}]}", i, c.account))
	}
	server, a := testkit.StartNATS(t, "accounts: {", strings.Join(accounts, "\n"), "}"), newAgency(t)
	for i, c := range cases {
		url := userURL(server, fmt.Sprint("u", i))
		a.Configure(a.config("orders, order_persons", "") + fmt.Sprintf("nats: {url: %q, max_bytes: 64MiB, %s}", url, c.settings))
		requireRefused(t, a.App, c.fix, "check")
		require.Empty(t, streamNames(t, testkit.JetStream(t, url)), "check leaves nothing behind")
		requireRefused(t, a.App, c.fix, "run")
	}

	a.Configure(a.configWithNATS(testkit.StartNATS(t, "jetstream: {limits: {max_request_batch: 100}}").URL))
	requireRefused(t, a.App, "max_request_batch", "check", "run")
}

func TestMoreReplicasThanTheClusterHasServers(t *testing.T) {
	t.Parallel()
	l, cluster := newLedger(t, devdb.Postgres), testkit.StartCluster(t)
	settings := fmt.Sprintf("url: %q, max_bytes: 64MiB, replicas: ", cluster.URL)
	testkit.NewApp(t, l.config(settings+"3")).Run("check")
	app := testkit.NewApp(t, l.config(settings+"5")).Start()
	requireRefused(t, app, "lower nats.replicas", "check")
	app.AwaitLog("lower nats.replicas")
	require.Empty(t, streamNames(t, testkit.JetStream(t, cluster.URL)))
}

// documentedPermissions returns the block that docs/nats.md gives.
func documentedPermissions(t *testing.T) string {
	page, err := os.ReadFile("../../../docs/nats.md")
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)permissions: \\{.*?\n\\}").Find(page)
	require.NotNil(t, block)
	return string(block)
}

func TestEverythingWorksInTheTightestAccount(t *testing.T) {
	t.Parallel()
	server := testkit.StartNATS(t, `accounts: {A: {
		limits: {max_payload: 65536}
		jetstream: {max_bytes_required: true, max_ack_pending: 50, max_mem: 0, max_streams: 7, max_consumers: 6, max_file: 120MB}
		users: [{user: tailrace, password: sesame, `+documentedPermissions(t)+`}]}}`)
	a, url := newAgency(t), userURL(server, "tailrace")
	config := a.config("orders, order_persons", "") + fmt.Sprintf("nats: {url: %q, max_bytes: 64MiB, history: 1s, sync_interval: 1ms}", url)
	a.Configure(config)
	a.Run("check")
	js := testkit.JetStream(t, url)
	require.Empty(t, streamNames(t, js))

	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	a.analytics.Exec("ALTER TABLE orders ADD CONSTRAINT unlucky CHECK (id <> 2)")
	a.rainbow.Exec("ALTER TABLE orders ADD note text; UPDATE orders SET note = repeat('x', 200000)")
	a.book(2, "Sprzedana", janekKowalski)
	require.Equal(t, 3, a.Try("wait").Code)
	a.analytics.Exec("ALTER TABLE orders DROP CONSTRAINT unlucky")
	for _, command := range []string{"dead-letters retry --all", "snapshot rainbow", "replay analytics --all", "wait", "status", "check"} {
		result := a.Try(strings.Fields(command)...)
		require.Zero(t, result.Code, "%s: %v", command, result)
		require.NotContains(t, result.Stderr, "Violation")
	}
	a.expectTravellers("Jan Kowalski 1,2")
	testkit.Eventually(t, "history is discarded", func() bool {
		s, err := js.Stream(t.Context(), "CDC_rainbow")
		return err == nil && s.CachedInfo().State.FirstSeq > 1
	})
	a.Stop()
	require.NotContains(t, a.Log(), "Violation")
	a.Run("teardown", "rainbow", "--yes")
}

func TestCheckNamesEachMissingPermission(t *testing.T) {
	t.Parallel()
	lines := strings.Split(documentedPermissions(t), "\n")
	var users []string
	missing := map[string]string{}
	for i, line := range lines {
		if strings.Contains(line, `"`) {
			user := fmt.Sprint("u", i)
			missing[user] = strings.Trim(line, ` "`)
			users = append(users, fmt.Sprintf("{user: %s, password: sesame, %s}", user, strings.Join(slices.Delete(slices.Clone(lines), i, i+1), "\n")))
		}
	}
	users = append(users, `{user: narrow, password: sesame, permissions: {publish: {deny: "cdc.rainbow.public.orders"}}}`)
	server := testkit.StartNATS(t, "authorization: {users: [", strings.Join(users, "\n"), "]}")
	a := newAgency(t)
	for user, subject := range missing {
		a.Configure(a.configWithNATS(userURL(server, user)))
		report := a.Try("check").Stdout
		require.Contains(t, report, "to "+subject+";")
		require.Equal(t, 1, strings.Count(report, "lacks a permission"), report)
	}
	a.Configure(a.configWithNATS(userURL(server, "narrow")))
	requireRefused(t, a.App, "cdc.rainbow.public.orders", "check", "run")
}

func TestStreamsInAnotherDomain(t *testing.T) {
	t.Parallel()
	leafPort := testkit.FreeAddr(t)
	hub := testkit.StartNATS(t, "jetstream: {domain: hub}", fmt.Sprintf("leafnodes: {listen: %q}", leafPort))
	permissions := strings.NewReplacer("$JS.API.", "$JS.hub.API.", "$KV.", "$JS.hub.API.$KV.").Replace(documentedPermissions(t))
	leaf := testkit.StartNATS(t, "server_name: leaf", "jetstream: {domain: leaf}", fmt.Sprintf("leafnodes: {remotes: [{url: %q}]}", "nats://"+leafPort),
		"authorization: {users: [{user: admin, password: sesame}, {user: tailrace, password: sesame, "+permissions+"}]}")
	a := newAgency(t)
	a.Configure(a.config("orders, order_persons", "") + fmt.Sprintf("nats: {url: %q, domain: hub, max_bytes: 64MiB}", userURL(leaf, "tailrace")))
	viaLeaf, err := jetstream.NewWithDomain(testkit.JetStream(t, userURL(leaf, "admin")).Conn(), "hub")
	require.NoError(t, err)
	testkit.Eventually(t, "the leaf has joined the hub", func() bool {
		_, err := viaLeaf.AccountInfo(t.Context())
		return err == nil
	})

	a.Run("check")
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()
	a.book(2, "Sprzedana", janekKowalski)
	a.expectTravellers("Jan Kowalski 1,2")
	a.Run("status")
	require.NotContains(t, a.Log(), "Violation")
	require.Contains(t, streamNames(t, testkit.JetStream(t, hub.URL)), "CDC_rainbow")
	require.Empty(t, streamNames(t, testkit.JetStream(t, userURL(leaf, "admin"))))
}

func TestCheckTriesTheEmbeddedServersFolderAndAddresses(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := testkit.NewApp(t, l.config(""))
	app.Run("check")
	require.NoDirExists(t, app.DataDir)
	leftovers, err := filepath.Glob(filepath.Join(app.Dir, ".tailrace*"))
	require.NoError(t, err)
	require.Empty(t, leftovers)

	require.NoError(t, os.WriteFile(app.DataDir, nil, 0o600))
	requireRefused(t, app, "data_dir", "check", "run")
	require.NoError(t, os.Remove(app.DataDir))
	for setting, address := range map[string]string{"http.listen": app.HTTPAddr, "nats.listen": strings.TrimPrefix(app.NATSURL, "nats://")} {
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		requireRefused(t, app, setting, "check", "run")
		require.NoError(t, listener.Close())
	}
	app.Start().Wait()
	app.Run("check")
}
