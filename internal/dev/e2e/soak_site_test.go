package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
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

// soakLedgers names the sources of soakSite.ledgers.
var soakLedgers = []string{"pg_ledger", "my_ledger"}

// soakSite is every server of a run. The test reaches them directly; tailrace, and the cluster's
// nodes among themselves, only through proxies.
type soakSite struct {
	postgres, mysql           *devdb.Server
	ledgers                   []*ledger
	rainbow, store, analytics *testkit.DB
	*crawlSite

	nodes []*testkit.NATS
	js    jetstream.JetStream
	// copies[0] is never killed, so that whatever a fault leaks adds up in it.
	copies    []*testkit.App
	witnesses []*soakWitness
	// links holds the proxies by the names of the processes at their two ends.
	links map[string][]*testkit.Proxy
}

func soakCopy(i int) string { return fmt.Sprint("copy", i+1) }
func soakNode(i int) string { return fmt.Sprint("node", i+1) }

func newSoakSite(t *testing.T) *soakSite {
	s := &soakSite{
		postgres: testkit.PrivateServer(t, devdb.Postgres), mysql: testkit.PrivateServer(t, devdb.MySQL),
		links: map[string][]*testkit.Proxy{},
	}
	for _, server := range []*devdb.Server{s.postgres, s.mysql} {
		s.ledgers = append(s.ledgers, &ledger{DB: testkit.NewDB(t, server, ledgerTable), t: t})
	}
	s.rainbow, s.store, s.analytics = testkit.NewDB(t, s.postgres, schemas.Rainbow), testkit.NewDB(t, s.postgres), testkit.NewDB(t, s.postgres)
	s.crawlSite = &crawlSite{analyzer: testkit.NewDB(t, s.mysql, schemas.Analyzer), console: testkit.NewDB(t, s.mysql, schemas.Console)}
	s.consoleURL = s.console.URL
	s.logCrawls()

	s.startCluster(t)
	for i := range 3 {
		s.copies = append(s.copies, testkit.NewApp(t, s.configFor(t, soakCopy(i))))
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
				routes = append(routes, strconv.Quote(s.link(t, soakNode(i), soakNode(j), peer).URL))
			}
		}
		node := testkit.StartNATS(t, "server_name: "+soakNode(i), `jetstream { sync_interval: "1s" }`,
			fmt.Sprintf("cluster { name: soak, listen: %q, advertise: %q, no_advertise: true, routes: [%s] }", listener, deadEnd.Addr(), strings.Join(routes, ",")))
		node.Name = soakNode(i)
		s.nodes, urls = append(s.nodes, node), append(urls, node.URL)
	}
	s.js = testkit.JetStream(t, strings.Join(urls, ","), soakWitnessOptions...)
}

func (s *soakSite) configFor(t *testing.T, name string) string {
	var urls []string
	for i, node := range s.nodes {
		urls = append(urls, s.link(t, name, soakNode(i), node.Addr).URL)
	}
	config := s.config("remember: 5s") + fmt.Sprintf(`
identity: {source: rainbow, store: %q, analytics: %q}
nats: {url: %q, replicas: 3, sync_interval: 1s, max_bytes: "%d"}`, s.store.URL, s.analytics.URL, strings.Join(urls, ","), soakStreamBytes)

	return strings.NewReplacer(
		s.postgres.Addr, s.link(t, name, "postgres", s.postgres.Addr).Addr,
		s.mysql.Addr, s.link(t, name, "mysql", s.mysql.Addr).Addr,
	).Replace(strings.Replace(config, "sources:", fmt.Sprintf(`sources:
  rainbow: {url: %q, tables: [orders, order_persons]}
  %s: {url: %q, tables: [ledger]}
  %s: {url: %q, tables: [ledger]}`, s.rainbow.URL, soakLedgers[0], s.ledgers[0].URL, soakLedgers[1], s.ledgers[1].URL), 1))
}

// keepLogs saves the whole logs under `go test -artifacts`, as the cause of a failure is seldom in their last lines.
func (s *soakSite) keepLogs(t *testing.T) {
	paths := map[string]string{"postgres": s.postgres.LogPath(), "mysql": s.mysql.LogPath()}
	for i := range s.copies {
		paths[soakCopy(i)] = filepath.Join(s.copies[i].Dir, "run.log")
		paths[soakNode(i)] = filepath.Join(filepath.Dir(s.nodes[i].StoreDir), "nats.log")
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
	return soakUsage{
		"goroutines": gauge("go_goroutines"), "open files": gauge("process_open_fds"), "heap goal in MiB": gauge("go_memstats_next_gc_bytes") >> 20,
		"NATS consumers": consumers,
		"PostgreSQL connections": s.store.Int("SELECT count(*) FROM pg_stat_activity WHERE client_addr IS NOT NULL") -
			ours(s.ledgers[0].DB, s.rainbow, s.store, s.analytics),
		"MySQL connections": s.console.Int("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ?", devdb.User) -
			ours(s.ledgers[1].DB, s.analyzer, s.console),
	}
}
