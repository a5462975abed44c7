package testkit

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// natsConfigVariable names an environment variable. If it holds the path of a NATS config file, the test
// binary runs a NATS server instead of the tests. That server has the version in go.mod.
const natsConfigVariable = "TAILRACE_TEST_NATS_CONFIG"

// natsProgramVariable names an environment variable. If it holds the path of a nats-server, the tests'
// NATS servers run that program. The server that is embedded in tailrace is not affected.
const natsProgramVariable = "TAILRACE_NATS_SERVER"

// InProcessNATS starts JetStream inside the test's process and returns its URL.
// If TAILRACE_NATS_SERVER is set, it starts that program instead.
func InProcessNATS(t testing.TB) string {
	t.Helper()
	if os.Getenv(natsProgramVariable) != "" {
		return StartNATS(t).URL
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: tempDir(t), NoSigs: true, NoLog: true,
	})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	require.True(t, s.ReadyForConnections(Patience), "NATS did not start")
	return s.ClientURL()
}

// JetStream connects to NATS until the test ends. The connection reconnects whenever it is lost.
func JetStream(t testing.TB, url string, opts ...nats.Option) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(url, append(opts, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return js
}

// NATS is a JetStream server in a separate process, so a test can Kill, Freeze and Thaw it.
type NATS struct {
	*child.Process
	Name     string
	Addr     string // host:port
	URL      string
	StoreDir string

	t   testing.TB
	dir string
}

// StartNATS starts a server with default settings, plus any lines of NATS configuration.
func StartNATS(t testing.TB, config ...string) *NATS {
	t.Helper()
	n := newNATS(t, "single", config)
	n.Restart()
	return n
}

func newNATS(t testing.TB, name string, config []string) *NATS {
	t.Helper()
	n := &NATS{Name: name, Addr: FreeAddr(t), t: t, dir: tempDir(t)}
	n.URL, n.StoreDir = "nats://"+n.Addr, filepath.Join(n.dir, "store")
	text := fmt.Sprintf("server_name: %s\nlisten: %q\nstore_dir: %q\njetstream: enabled\n%s\n",
		name, n.Addr, n.StoreDir, strings.Join(config, "\n"))
	require.NoError(t, os.WriteFile(n.configPath(), []byte(text), 0o600))
	showLogOnFailure(t, "NATS "+name, n.logPath())
	t.Cleanup(func() {
		if n.Process != nil {
			n.Kill()
		}
	})
	return n
}

// Stop shuts the server down cleanly.
func (n *NATS) Stop() {
	n.t.Helper()
	require.NoError(n.t, n.Process.Stop(syscall.SIGINT))
}

// Restart stops the server if it is running, and starts it on the same port and store.
func (n *NATS) Restart() {
	n.t.Helper()
	if n.Process != nil {
		n.Stop()
	}
	starts := n.startsLogged()
	var err error
	n.Process, err = child.Start(n.command(), n.logPath())
	require.NoError(n.t, err)
	Eventually(n.t, "NATS is ready", func() bool {
		require.True(n.t, n.Running(), "NATS exited; does TestMain call testkit.Main?")
		return n.startsLogged() > starts
	})
}

// Damage changes a byte of a message on disk, and restarts the server. The message must be in the stream's first block.
func (n *NATS) Damage(stream string, msg *jetstream.RawStreamMsg) {
	n.t.Helper()
	n.Stop()
	paths, err := filepath.Glob(filepath.Join(n.StoreDir, "jetstream/*/streams", stream, "msgs/1.blk"))
	require.NoError(n.t, err)
	require.Len(n.t, paths, 1)
	block, err := os.ReadFile(paths[0])
	require.NoError(n.t, err)
	// A record on disk has its sequence and time before its body.
	header := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, msg.Sequence), uint64(msg.Time.UnixNano()))
	_, record, found := bytes.Cut(block, header)
	require.True(n.t, found, "message %d is not in the block", msg.Sequence)
	record[bytes.Index(record, msg.Data)] ^= 1
	require.NoError(n.t, os.WriteFile(paths[0], block, 0o600))
	n.Restart()
}

func (n *NATS) command() *exec.Cmd {
	if program := os.Getenv(natsProgramVariable); program != "" {
		return exec.Command(program, "--config", n.configPath())
	}
	self, err := os.Executable()
	require.NoError(n.t, err)
	// The flag matters if the package's TestMain does not call Main: the child would then run all the tests again.
	cmd := exec.Command(self, "-test.run=^$")
	cmd.Env = append(os.Environ(), natsConfigVariable+"="+n.configPath())
	return cmd
}

func (n *NATS) startsLogged() int {
	text, _ := os.ReadFile(n.logPath()) // The log does not exist before the first start.
	return strings.Count(string(text), "Server is ready")
}

func (n *NATS) configPath() string { return filepath.Join(n.dir, "nats.conf") }
func (n *NATS) logPath() string    { return filepath.Join(n.dir, "nats.log") }

// Cluster is a JetStream cluster of three processes.
type Cluster struct {
	Nodes []*NATS
	URL   string // the URLs of all nodes, joined by commas
}

// StartCluster starts a cluster and returns once it can place a stream with three replicas.
func StartCluster(t testing.TB, config ...string) *Cluster {
	t.Helper()
	routes := []string{FreeAddr(t), FreeAddr(t), FreeAddr(t)}
	cluster := &Cluster{}
	var urls []string
	for i, route := range routes {
		block := fmt.Sprintf(`cluster { name: test, listen: %q, routes: ["nats://%s"] }`, route, strings.Join(routes, `", "nats://`))
		node := newNATS(t, fmt.Sprintf("node%d", i+1), append([]string{block}, config...))
		node.Restart()
		cluster.Nodes, urls = append(cluster.Nodes, node), append(urls, node.URL)
	}
	cluster.URL = strings.Join(urls, ",")

	js := JetStream(t, cluster.URL)
	defer js.Conn().Close()
	Eventually(t, "the cluster has formed", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: len(routes)})
		return err == nil && js.DeleteStream(ctx, "probe") == nil
	})
	return cluster
}

// Leader waits until the stream has a leader that is running, and returns that node.
func (c *Cluster) Leader(t testing.TB, stream string) *NATS {
	t.Helper()
	js := JetStream(t, c.URL)
	defer js.Conn().Close()
	var leader *NATS
	Eventually(t, "the stream "+stream+" has a leader", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		s, err := js.Stream(ctx, stream)
		if err != nil {
			return false
		}
		for _, node := range c.Nodes {
			if node.Name == s.CachedInfo().Cluster.Leader && node.Running() {
				leader = node
			}
		}
		return leader != nil
	})
	return leader
}

func serveNATS(configPath string) {
	opts, err := server.ProcessConfigFile(configPath)
	if err != nil {
		log.Fatal(err)
	}
	s, err := server.NewServer(opts)
	if err != nil {
		log.Fatal(err)
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
}
