package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// soakStreamBytes is small, so that history is discarded all the time and a stream is quick to fill.
const soakStreamBytes = 8 << 20

var (
	// soakLedgers are the sources that have a ledger: on PostgreSQL, and on MySQL.
	soakLedgers = []string{"pg_ledger", "my_ledger"}
	// soakServers are the two servers of the sources, and the PostgreSQL that tailrace writes to.
	soakServers = []string{"postgres", "mysql", "warehouse"}
	soakNodes   = []string{"node1", "node2", "node3"}
	// The first copy is never killed, so that whatever a fault leaks adds up in it.
	soakCopies = []string{"copy1", "copy2", "copy3"}
)

// soakSite is every server of a run. The test reaches them directly; the copies, and the cluster's
// nodes among themselves, only through proxies.
type soakSite struct {
	servers                   map[string]*devdb.Server
	ledgers                   map[string]*ledger
	witnesses                 map[string]*soakWitness
	rainbow, store, analytics *testkit.DB
	*crawlSite
	copied   *testkit.DB
	receiver *soakReceiver

	nodes   []*testkit.NATS
	natsURL string
	js      jetstream.JetStream
	copies  []*testkit.App
	// links holds the proxies by the names of the processes at their two ends.
	links map[string][]*testkit.Proxy
	// viaLinks replaces, for each copy, the servers' addresses by those of its proxies.
	viaLinks map[string]*strings.Replacer
	// optionalLeftOut says that the config leaves out soakOptionalTable.
	optionalLeftOut bool

	// staging is another installation, and stagingDB its database.
	staging   *testkit.App
	stagingDB *testkit.DB
}

func newSoakSite(t *testing.T) *soakSite {
	const smallWAL = "--max_wal_size=64MB" // for quick backups and restarts
	postgres, mysql := testkit.PrivateServer(t, devdb.Postgres, smallWAL), testkit.PrivateServer(t, devdb.MySQL)
	warehouse := testkit.PrivateServer(t, devdb.Postgres, smallWAL)
	s := &soakSite{
		servers: map[string]*devdb.Server{"postgres": postgres, "mysql": mysql, "warehouse": warehouse},
		ledgers: map[string]*ledger{}, witnesses: map[string]*soakWitness{}, links: map[string][]*testkit.Proxy{},
		rainbow: testkit.NewDB(t, postgres, schemas.Rainbow), store: testkit.NewDB(t, warehouse), analytics: testkit.NewDB(t, warehouse),
		crawlSite: &crawlSite{analyzer: testkit.NewDB(t, mysql, schemas.Analyzer), console: testkit.NewDB(t, mysql, schemas.Console)},
		copied:    testkit.NewDB(t, warehouse), receiver: newSoakReceiver(testkit.NewReceiver(t)), viaLinks: map[string]*strings.Replacer{},
		staging: testkit.NewApp(t, ""), stagingDB: testkit.NewDB(t, warehouse, soakAccountsTable),
	}
	for i, source := range soakLedgers {
		s.ledgers[source] = &ledger{DB: testkit.NewDB(t, s.servers[soakServers[i]], ledgerTable, soakAccountsTable), t: t}
	}
	s.consoleURL = s.console.URL
	s.logCrawls()

	s.startCluster(t)
	for _, name := range soakCopies {
		s.linkCopy(t, name)
		s.copies = append(s.copies, testkit.NewApp(t, s.config(name)))
	}
	t.Cleanup(func() { s.keepLogs(t) })
	return s
}

func (s *soakSite) link(t *testing.T, from, to, addr string) *testkit.Proxy {
	proxy := testkit.NewProxy(t, "nats://"+addr)
	s.links[from], s.links[to] = append(s.links[from], proxy), append(s.links[to], proxy)
	return proxy
}

// startCluster has the nodes advertise a dead end, so that nobody finds a way round the proxies.
func (s *soakSite) startCluster(t *testing.T) {
	listeners := []string{testkit.FreeAddr(t), testkit.FreeAddr(t), testkit.FreeAddr(t)}
	deadEnd, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { deadEnd.Close() })
	var urls []string
	for i, listener := range listeners {
		var routes []string
		for j, peer := range listeners {
			if j != i {
				routes = append(routes, strconv.Quote(s.link(t, soakNodes[i], soakNodes[j], peer).URL))
			}
		}
		node := testkit.StartNATS(t, "server_name: "+soakNodes[i], `jetstream { sync_interval: "1s" }`,
			`accounts: {A: {jetstream: {max_file: 145MB}, users: [{user: a, password: a}]}}`, "no_auth_user: a",
			fmt.Sprintf("cluster { name: soak, listen: %q, advertise: %q, no_advertise: true, routes: [%s] }", listener, deadEnd.Addr(), strings.Join(routes, ",")))
		node.Name = soakNodes[i]
		s.nodes, urls = append(s.nodes, node), append(urls, node.URL)
	}
	s.natsURL = strings.Join(urls, ",")
	s.js = testkit.JetStream(t, s.natsURL, soakWitnessOptions...)
}

func (s *soakSite) linkCopy(t *testing.T, name string) {
	var addresses []string
	for _, node := range s.nodes {
		addresses = append(addresses, node.Addr, s.link(t, name, node.Name, node.Addr).Addr)
	}
	for serverName, server := range s.servers {
		addresses = append(addresses, server.Addr, s.link(t, name, serverName, server.Addr).Addr)
	}
	s.viaLinks[name] = strings.NewReplacer(addresses...)
}

// config returns a copy's config.
func (s *soakSite) config(name string) string {
	tables := `tables: [ledger, accounts, "extra_*"]`
	if s.optionalLeftOut {
		tables += ", except: [" + soakOptionalTable + "]"
	}
	return s.viaLinks[name].Replace(s.configWithoutSinks(tables) + s.sinks())
}

// firstConfig is what the first copy starts with. The first release knew neither patterns nor sinks.
func (s *soakSite) firstConfig() string {
	return s.viaLinks[soakCopies[0]].Replace(s.configWithoutSinks("tables: [ledger, accounts]"))
}

func (s *soakSite) configWithoutSinks(ledgerTables string) string {
	sources := fmt.Sprintf("sources:\n  rainbow: {url: %q, tables: [orders, order_persons]}", s.rainbow.URL)
	for source, l := range s.ledgers {
		sources += fmt.Sprintf("\n  %s: {url: %q, %s}", source, l.URL, ledgerTables)
	}
	return strings.Replace(s.crawlSite.config("remember: 5s"), "sources:", sources, 1) + fmt.Sprintf(`
identity: {source: rainbow, store: %q, analytics: %q, %s}
nats: {url: %q, replicas: 3, sync_interval: 1s, max_bytes: "%d"}`, s.store.URL, s.analytics.URL, soakIdentitySettings, s.natsURL, soakStreamBytes)
}

func dumpIfFailed(t *testing.T, name string, db *testkit.DB) {
	if t.Failed() {
		pgDump := filepath.Join(filepath.Dir(db.Server.Program), "pg_dump")
		_ = exec.Command(pgDump, "--file", filepath.Join(t.ArtifactDir(), name+".sql"), db.URL+"?connect_timeout=5").Run()
	}
}

// keepLogs saves the whole logs under `go test -artifacts`, as the cause of a failure is seldom in their last lines.
// After a failure it also dumps the PostgreSQL databases that can be reached.
func (s *soakSite) keepLogs(t *testing.T) {
	paths := map[string]string{}
	for i := range s.copies {
		paths[soakServers[i]] = s.servers[soakServers[i]].LogPath()
		paths[soakCopies[i]] = filepath.Join(s.copies[i].Dir, "run.log")
		paths[soakNodes[i]] = filepath.Join(filepath.Dir(s.nodes[i].StoreDir), "nats.log")
	}
	for name, db := range map[string]*testkit.DB{"rainbow": s.rainbow, "store": s.store, "analytics": s.analytics, "copies": s.copied} {
		dumpIfFailed(t, name, db)
	}
	for name, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), name+".log"), text, 0o600))
	}
}

// usage measures the surviving copy while it runs alone, and what it holds on the servers.
func (s *soak) usage() soakUsage {
	_, metrics := s.copies[0].Get("/metrics")
	gauge := func(name string) int {
		match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(metrics)
		require.NotNil(s.t, match, "/metrics lacks %s", name)
		value, err := strconv.ParseFloat(match[1], 64)
		require.NoError(s.t, err)
		return int(value)
	}
	consumers := 0
	s.persist("count the consumers", func(ctx context.Context) error {
		account, err := s.js.AccountInfo(ctx)
		if err == nil {
			consumers = account.Consumers
		}
		return err
	})
	ours := func(databases ...*testkit.DB) (connections int) {
		for _, db := range databases {
			connections += db.SQL.Stats().OpenConnections
		}
		return connections
	}
	const postgresClients = "SELECT count(*) FROM pg_stat_activity WHERE client_addr IS NOT NULL"
	return soakUsage{
		"goroutines": gauge("go_goroutines"), "open files": gauge("process_open_fds"), "heap goal in MiB": gauge("go_memstats_next_gc_bytes") >> 20,
		"NATS consumers": consumers,
		"PostgreSQL connections": s.rainbow.Int(postgresClients) + s.store.Int(postgresClients) -
			ours(s.ledgers[soakLedgers[0]].DB, s.rainbow, s.store, s.analytics, s.copied, s.stagingDB),
		"MySQL connections": s.console.Int("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ?", devdb.User) -
			ours(s.ledgers[soakLedgers[1]].DB, s.analyzer, s.console),
	}
}
