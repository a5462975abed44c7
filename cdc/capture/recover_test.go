package capture

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// store copies messages into a new stream on a real server.
func store(t *testing.T, limits config.NATS, messages []message) *stream.Stream {
	url := testkit.InProcessNATS(t)
	js := testkit.JetStream(t, url)
	limits.URL, limits.Replicas = url, 1
	bus, err := stream.NewBus(t.Context(), js.Conn(), limits)
	require.NoError(t, err)
	s := bus.Stream("shop")
	require.NoError(t, s.Provision(t.Context()))
	for _, msg := range messages {
		_, err := js.Publish(t.Context(), msg.subject, msg.body)
		require.NoError(t, err)
	}
	return s
}

func tableNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("table_%05d", i))
	}
	return names
}

// awaitFirstSeq runs the stream's retention until the stream begins at a sequence.
func awaitFirstSeq(t *testing.T, s *stream.Stream, seq uint64) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go s.Retention().Run(ctx, s.Bus.Parts.Part("capture"))
	testkit.EventuallyEqual(t, seq, func() uint64 {
		v, _ := s.View(ctx)
		return v.FirstSeq
	})
}

func TestCrowdedStreamIsCutAtTheNextFullListOfTables(t *testing.T) {
	t.Parallel()
	r := NewRecorder(t.Context(), sourceWith(tableNames(300)...))
	for r.state.fullList.seq == 1 {
		require.NoError(t, r.checkpoint())
	}
	var bytes uint64
	for _, msg := range r.memory.all() {
		bytes += uint64(len(msg.subject) + len(msg.body) + 30)
	}
	s := store(t, config.NATS{MaxBytes: config.Bytes(bytes * 11 / 10), History: time.Hour}, r.memory.all())
	awaitFirstSeq(t, s, r.state.fullList.seq)
}

func TestRetentionKeepsWhatACheckpointBuildsOn(t *testing.T) {
	t.Parallel()
	names := tableNames(300)
	settings := sourceWith(names...)
	r := NewRecorder(t.Context(), settings)
	r.maxBody = 8 << 10
	for i := range 700 {
		r.state.tables.edit(public(names[i%len(names)])).Note = strconv.Itoa(i)
		require.NoError(t, r.checkpoint())
	}
	sourceLog{{{names[0], 1}}}.play(t, r)
	require.NoError(t, r.Checkpoint())
	require.Positive(t, r.state.fullList.checkpointsSince)

	s := store(t, config.NATS{MaxBytes: 64 << 20, History: time.Millisecond}, r.memory.all())
	awaitFirstSeq(t, s, r.state.fullList.seq)
	from, err := ResumePoint(t.Context(), s, settings)
	require.NoError(t, err)
	require.Equal(t, r.Resume(), from)
	require.Len(t, from.Notes, len(names))

	v, err := s.View(t.Context())
	require.NoError(t, err)
	require.NoError(t, v.Purge(t.Context(), jetstream.WithPurgeSequence(v.LastSeq)))
	_, err = ResumePoint(t.Context(), s, settings)
	require.True(t, cdc.IsGap(err), "a checkpoint whose base was purged by hand is not resumed from")
}

func TestCaptureGoesBackToAMessageThatNATSSkipped(t *testing.T) {
	t.Parallel()
	r := NewRecorder(t.Context(), sourceWith("a"))
	sourceLog{{{"a", 1}}, {{"a", 1}}, {{"a", 1}}}.play(t, r)
	require.NoError(t, r.Checkpoint())
	const skipped = 3 // the second transaction's event
	all := r.memory.all()
	s := store(t, config.NATS{MaxBytes: 64 << 20}, append(all[:skipped-1:skipped-1], all[skipped:]...))

	require.NoError(t, s.RecordShortage(t.Context(), stream.Shortage{Skipped: skipped}))
	require.NoError(t, s.Provision(t.Context()), "as another process does when it starts")
	end, err := readEnd(t.Context(), s)
	require.NoError(t, err)
	require.True(t, end.outOfOrder)
	require.Equal(t, "0", end.resume(r.settings).Tx)

	require.NoError(t, s.RecordShortage(t.Context(), stream.Shortage{Skipped: end.LastSeq + 1}))
	end, err = readEnd(t.Context(), s)
	require.NoError(t, err)
	require.False(t, end.outOfOrder, "nothing was stored after that refusal")
}
