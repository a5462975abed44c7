package capture

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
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

// The process dies at once, so only the stream can tell what NATS has left out.
func TestCaptureGoesBackToAMessageThatNATSSkipped(t *testing.T) {
	t.Parallel()
	r := NewRecorder(t.Context(), sourceWith("a"))
	sourceLog{{{"a", 1}}, {{"a", 1}}, {{"a", 1}}, {{"a", 1}}}.play(t, r)
	require.NoError(t, r.Checkpoint())
	all := r.memory.all() // a checkpoint, four events and a checkpoint

	const foreign = -1
	for name, c := range map[string]struct {
		// sent are the messages that pass NATS's storage limit. lastTx is the transaction after which capture must go on.
		sent       []int
		outOfOrder bool
		lastTx     string
	}{
		"none is skipped":           {[]int{0, 1, 2, 3, 4, 5}, false, "3"},
		"the rest is refused":       {[]int{0, 1, 2, 3}, false, "2"},
		"the first, with the list":  {[]int{1, 2}, false, ""},
		"the second":                {[]int{0, 2, 3, 4, 5}, true, ""},
		"one before a checkpoint":   {[]int{0, 1, 2, 3, 5}, true, "2"},
		"two apart":                 {[]int{0, 1, 3, 5}, true, "0"},
		"another program publishes": {[]int{0, 1, 2, foreign, 3}, false, "2"},
	} {
		s := store(t, config.NATS{MaxBytes: 64 << 20}, all[:1])
		group := make([]outgoing, len(all))
		for i, msg := range all {
			group[i] = outgoing{nats.Msg{Subject: msg.subject, Data: msg.body}, uint64(i + 1)}
		}
		addChecks(group)
		for _, i := range c.sent {
			msg := nats.Msg{Subject: all[1].subject, Data: []byte("hello")}
			if i != foreign {
				msg = group[i].Msg
			}
			if _, err := s.Bus.JetStream.PublishMsg(t.Context(), &msg); err != nil {
				require.ErrorContains(t, err, "wrong last sequence", name)
				break // which ends a batch
			}
		}
		end, err := readEnd(t.Context(), s)
		require.NoError(t, err, name)
		require.Equal(t, c.outOfOrder, end.outOfOrder, name)
		require.Equal(t, c.lastTx, end.resume(r.settings).Last.ID, name)
	}
}
