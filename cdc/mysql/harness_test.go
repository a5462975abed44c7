package mysql

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const simpleTable = "CREATE TABLE t (id int PRIMARY KEY, v int)"

// withoutGTIDs are flags that MariaDB, which always has GTIDs, ignores.
var withoutGTIDs = []string{"--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"}

// pipe captures a source into a NATS server of its own, inside the test's process.
type pipe struct {
	*Source
	t      testing.TB
	bus    *stream.Bus
	stream *stream.Stream
	opened atomic.Pointer[reader]
	stop   func()
}

func newSource(t testing.TB, url string, tables ...string) *Source {
	settings := &config.Source{Name: "db", URL: url}
	for _, table := range tables {
		settings.Tables = append(settings.Tables, config.Table{Name: table})
	}
	source, err := New(settings)
	require.NoError(t, err)
	return source
}

func newPipe(t testing.TB, url string, tables ...string) *pipe {
	return newPipeTo(t, testkit.InProcessNATS(t), url, tables...)
}

func newPipeTo(t testing.TB, natsURL, url string, tables ...string) *pipe {
	conn := testkit.JetStream(t, natsURL).Conn()
	bus, err := stream.NewBus(t.Context(), conn, config.NATS{Replicas: 1, History: time.Hour, MaxBytes: 1 << 30, SyncInterval: time.Second})
	require.NoError(t, err)
	require.NoError(t, bus.Provision(t.Context()))
	return &pipe{Source: newSource(t, url, tables...), t: t, bus: bus, stream: bus.Stream("db")}
}

// Open notes the reader that capture uses.
func (p *pipe) Open(ctx context.Context, from capture.Resume) (capture.Reader, error) {
	opened, err := p.Source.Open(ctx, from)
	if err == nil {
		p.opened.Store(opened.(*reader))
	}
	return opened, err
}

func (p *pipe) start() *pipe {
	ctx, cancel := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = capture.Run(ctx, p.bus, p.settings, p) })
	p.stop = func() { cancel(); running.Wait() }
	p.t.Cleanup(p.stop)
	return p
}

// moveTo points a stopped pipe at another address.
func (p *pipe) moveTo(url string) *pipe {
	p.connection = newSource(p.t, url).connection
	return p
}

// events returns the whole stream, once it has all that was committed.
func (p *pipe) events() (events []cdc.Event) {
	p.t.Helper()
	p.sync()
	span, err := p.stream.History().Range(p.t.Context(), stream.Offset{Seq: 1})
	require.NoError(p.t, err)
	require.NoError(p.t, p.stream.History().Scan(p.t.Context(), span, func(event cdc.Event) error {
		events = append(events, event)
		return nil
	}))
	return events
}

func (p *pipe) sync() *pipe {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testkit.Patience)
	defer cancel()
	_, err := p.stream.Progress().AwaitCapture(ctx)
	require.NoError(p.t, err, p.failure())
	return p
}

// changes gives each event as its op and id, like "c1".
func (p *pipe) changes() (changes []string) {
	p.t.Helper()
	for _, event := range p.events() {
		changes = append(changes, string(event.Op)+event.Key.Get("id").Raw)
	}
	return changes
}

func (p *pipe) failure() string {
	for _, report := range p.bus.Parts.LocalReports() {
		if report.Error != "" {
			return report.Error
		}
	}
	return ""
}

func (p *pipe) awaitFailure(text string) {
	p.t.Helper()
	testkit.EventuallyEqual(p.t, text, func() string {
		if failure := p.failure(); !strings.Contains(failure, text) {
			return failure
		}
		return text
	})
}

// repair requires a gap for the cause, and asks for the snapshot that the message names.
func (p *pipe) repair(cause string) *pipe {
	p.t.Helper()
	p.awaitFailure(cause)
	p.awaitFailure("tailrace snapshot db")
	require.NoError(p.t, p.stream.Requests().RepairGap(p.t.Context()))
	return p
}

// privateDB makes a database with table t on a server of its own.
func privateDB(t *testing.T, flags ...string) *testkit.DB {
	return testkit.NewDB(t, testkit.PrivateServer(t, devdb.MySQL, flags...), simpleTable)
}

// dialect chooses between two spellings of a statement.
func dialect(db *testkit.DB, mysql, mariaDB string) string {
	if db.Server.MariaDB {
		return mariaDB
	}
	return mysql
}
