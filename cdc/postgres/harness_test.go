package postgres

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const simpleTable = "CREATE TABLE t (id int PRIMARY KEY, v text)"

var tableT = cdc.TableName{Schema: "public", Name: "t"}

// rig runs a reader on a real server, with a capture.Recorder in place of NATS.
type rig struct {
	*testkit.DB
	t        *testing.T
	source   *Source
	recorder *capture.Recorder
	reader   capture.Reader
	// stop ends the reader, and records how far it has come.
	stop func()
	// running ends with the reader's Stream, and has its error as the cause.
	running context.Context
}

func newSource(t *testing.T, address string, tables ...config.Table) *Source {
	if tables == nil {
		tables = []config.Table{{Name: "t"}}
	}
	source, err := New(&config.Source{Name: "db", URL: address, Tables: tables})
	require.NoError(t, err)
	return source
}

// startRig captures the tables, or else table t.
func startRig(t *testing.T, db *testkit.DB, tables ...config.Table) *rig {
	return startRigOn(t, db, newSource(t, db.URL, tables...))
}

func startRigOn(t *testing.T, db *testkit.DB, source *Source) *rig {
	r := &rig{DB: db, t: t, source: source, recorder: capture.NewRecorder(t.Context(), source.settings)}
	require.NoError(t, r.start())
	return r
}

// start resumes where the recorder's stream ends, as capture does.
func (r *rig) start() error { return r.startFrom(r.recorder.Resume()) }

func (r *rig) startFrom(from capture.Resume) error {
	ctx, cancel := context.WithCancelCause(r.t.Context())
	r.t.Cleanup(func() { cancel(nil) })
	if err := r.source.Verify(ctx, from); err != nil {
		return err
	}
	reader, err := r.source.Open(ctx, from)
	if err != nil {
		return err
	}
	recorder := r.recorder.Restart(r.t.Context(), r.source.settings)
	var streaming sync.WaitGroup
	streaming.Go(func() { cancel(reader.Stream(ctx, recorder.Writer)) })
	r.recorder, r.reader, r.running = recorder, reader, ctx
	r.stop = sync.OnceFunc(func() {
		cancel(nil)
		streaming.Wait()
		reader.Close()
		_ = recorder.Checkpoint()
	})
	r.t.Cleanup(r.stop)
	return nil
}

// catchUp waits until the reader has passed all that is committed, and has compared the catalog with its notes.
func (r *rig) catchUp() (unfit []cdc.Finding) {
	r.t.Helper()
	require.NoError(r.t, r.reader.Barrier(r.running))
	_, err := r.reader.Inspect(r.running, r.recorder.Writer)
	unfit, err = cdc.SplitTableErrors(err)
	require.NoError(r.t, err)
	return unfit
}

// events returns all events so far, each as its op, its table, and its new row or else its key.
func (r *rig) events() (summaries []string) {
	r.t.Helper()
	require.NoError(r.t, r.reader.Barrier(r.running))
	for _, event := range r.recorder.Events() {
		row := event.After
		if row == "" {
			row = event.Key
		}
		summaries = append(summaries, strings.TrimSpace(string(event.Op)+" "+event.Table.Name+" "+string(row)))
	}
	return summaries
}

// readChunk waits out capture.ErrNotVisible, as capture does.
func (r *rig) readChunk(chunk capture.Chunk) (rows []cdc.Row, next string, err error) {
	before := len(r.recorder.Events())
	testkit.Eventually(r.t, "the chunk is not postponed", func() bool {
		next, err = r.recorder.ReadChunk(r.running, r.reader, chunk)
		return !errors.Is(err, capture.ErrNotVisible)
	})
	for _, event := range r.recorder.Events()[before:] {
		rows = append(rows, event.After)
	}
	return rows, next, err
}

// snapshot reads table t in chunks of so many rows.
func (r *rig) snapshot(limit int) (all []cdc.Row) {
	r.t.Helper()
	for chunk := (capture.Chunk{Table: tableT, Limit: limit}); ; {
		rows, next, err := r.readChunk(chunk)
		require.NoError(r.t, err)
		if all, chunk.After = append(all, rows...), next; next == "" {
			return all
		}
	}
}

// newRole returns a role with no privileges but those in its options, and the database's URL for it.
func newRole(t *testing.T, db *testkit.DB, options string) (role, address string) {
	role = "role_" + db.Name
	db.Exec("CREATE ROLE " + role + " LOGIN PASSWORD 'sesame' " + options)
	parsed, err := url.Parse(db.URL)
	require.NoError(t, err)
	parsed.User = url.UserPassword(role, "sesame")
	return role, parsed.String()
}

func check(t *testing.T, source *Source) []cdc.Finding {
	t.Helper()
	findings, err := source.Check(t.Context())
	require.NoError(t, err)
	return findings
}

// requireFinding requires just one finding, whose problem has the text.
func requireFinding(t *testing.T, findings []cdc.Finding, problem string) cdc.Finding {
	t.Helper()
	require.Len(t, findings, 1)
	require.Contains(t, findings[0].Problem, problem)
	return findings[0]
}
