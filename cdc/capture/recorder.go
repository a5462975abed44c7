package capture

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// Recorder is a Writer whose stream is a list in memory. With it an engine's tests can run
// a Reader or a decoder without NATS, and see the very events that would be published.
type Recorder struct {
	*Writer
	memory *memoryOutput
}

// NewRecorder returns a Recorder for a source whose snapshots are all done. ctx ends the waits for its transaction lock.
func NewRecorder(ctx context.Context, settings *config.Source) *Recorder {
	r := newRecorder(ctx, settings, &memoryOutput{})
	for _, table := range r.state.tables.all {
		table.snapshotState = snapshotState{}
	}
	_ = r.checkpoint() // memory does not fail
	return r
}

func newRecorder(ctx context.Context, settings *config.Source, memory *memoryOutput) *Recorder {
	s := (&stream.Bus{Settings: config.NATS{MaxBytes: humanize.GiByte, History: 24 * time.Hour}}).Stream(settings.Name)
	r := &Recorder{Writer: newWriter(ctx, s, settings, memory, humanize.MiByte), memory: memory}
	r.state = r.storedState()
	r.settings = r.state.applyConfig(settings)
	r.saved.update(r.state.tables.all)
	return r
}

// Restart returns a Recorder that goes on from this one's messages, as capture does after a crash, perhaps with other settings.
func (r *Recorder) Restart(ctx context.Context, settings *config.Source) *Recorder {
	return newRecorder(ctx, settings, &memoryOutput{messages: r.memory.all()})
}

// Resume returns what a Reader would be given after a crash now.
func (r *Recorder) Resume() Resume {
	state := r.storedState()
	return state.resume(r.settings)
}

// Events returns the events so far. Each has its JSON in Raw.
func (r *Recorder) Events() (events []cdc.Event) {
	messages := r.memory.all()
	for i, msg := range messages {
		if !r.stream.Bus.Names.IsEvent(msg.subject) {
			continue
		}
		body := msg.body
		if fragments := int(cdc.Row(body).Get("parts").Int()); fragments > 0 {
			body = joinBodies(messages[i-fragments : i])
		}
		event, _ := cdc.ParseEvent(uint64(i+1), body)
		events = append(events, event)
	}
	return events
}

// Suspensions returns why each suspended table is suspended.
func (r *Recorder) Suspensions() (findings []cdc.Finding) {
	for _, table := range r.saved.where(func(t tableState) bool { return t.Suspended != nil }) {
		findings = append(findings, *table.Suspended)
	}
	return findings
}

// Snapshots returns the tables that are due to be read again.
func (r *Recorder) Snapshots() (names []cdc.TableName) {
	for _, table := range r.saved.where(func(t tableState) bool { return t.Phase != live }) {
		names = append(names, table.TableName)
	}
	return names
}

// ReadChunk has a Reader publish one chunk of a snapshot, and returns the resume key.
func (r *Recorder) ReadChunk(ctx context.Context, reader Reader, chunk Chunk) (next string, err error) {
	if err := r.lock(); err != nil {
		return "", err
	}
	defer r.unlock()
	if err := r.checkpoint(); err != nil {
		return "", err
	}
	chunk.full = func() bool { return chunk.MaxBytes > 0 && r.sinceCheckpoint >= chunk.MaxBytes }
	return reader.Chunk(ctx, chunk, func(table *Table, row *Image) error {
		return r.addUnlogged(change{op: cdc.Read, table: table, after: row}, 0)
	})
}

// storedState replays the messages.
func (r *Recorder) storedState() (state streamState) {
	messages := r.memory.all()
	for i, msg := range messages {
		var checkpoint storedCheckpoint
		switch {
		case r.stream.Bus.Names.IsEvent(msg.subject):
			state.addLastEvent(msg.body)
		case r.stream.IsDescription(msg.subject):
		case !r.stream.IsFragment(msg.subject) && json.Unmarshal(msg.body, &checkpoint) == nil:
			if checkpoint.Ordinal > 0 {
				checkpoint.tables = state.tables
			}
			state = checkpoint.streamState
			_ = state.addTables(append(joinBodies(messages[i-checkpoint.TableFragments:i]), checkpoint.Tables...))
		}
	}
	state.Notice = stream.Notice{}
	return state
}

type message struct {
	subject string
	body    []byte
}

func joinBodies(messages []message) (joined []byte) {
	for _, msg := range messages {
		joined = append(joined, msg.body...)
	}
	return joined
}

// memoryOutput implements output.
type memoryOutput struct {
	mu       sync.Mutex
	messages []message
}

func (m *memoryOutput) add(subject string, body []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.messages = append(m.messages, message{subject, bytes.Clone(body)})
	return nil
}

func (m *memoryOutput) commit(subject string, body []byte) error { return m.add(subject, body) }

func (m *memoryOutput) lastSeq() uint64 { return uint64(len(m.all())) }

func (m *memoryOutput) all() []message {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clip(m.messages)
}
