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
func store(t *testing.T, messages []message) *stream.Stream {
	url := testkit.InProcessNATS(t)
	js := testkit.JetStream(t, url)
	bus, err := stream.NewBus(t.Context(), js.Conn(), config.NATS{URL: url, Replicas: 1, MaxBytes: 64 << 20, History: time.Millisecond})
	require.NoError(t, err)
	s := bus.Stream("shop")
	require.NoError(t, s.Provision(t.Context()))
	for _, msg := range messages {
		_, err := js.Publish(t.Context(), msg.subject, msg.body)
		require.NoError(t, err)
	}
	return s
}

func TestRetentionKeepsWhatACheckpointBuildsOn(t *testing.T) {
	t.Parallel()
	var names []string
	for i := range 300 {
		names = append(names, fmt.Sprintf("table_%d", i))
	}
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

	s := store(t, r.memory.all())
	ctx, stop := context.WithCancel(t.Context())
	go s.Retention().Run(ctx, s.Bus.Parts.Part("capture"))
	testkit.EventuallyEqual(t, r.state.fullList.seq, func() uint64 {
		v, _ := s.View(ctx)
		return v.FirstSeq
	})
	stop()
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
	s := store(t, append(all[:skipped-1:skipped-1], all[skipped:]...))

	end, err := readEnd(t.Context(), s, skippedMessage{seq: skipped})
	require.NoError(t, err)
	require.True(t, end.outOfOrder)
	require.Equal(t, "0", end.resume(r.settings).Tx)

	end, err = readEnd(t.Context(), s, skippedMessage{seq: end.LastSeq + 1})
	require.NoError(t, err)
	require.False(t, end.outOfOrder, "nothing was stored after that refusal")
}
