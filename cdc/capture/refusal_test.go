package capture

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// A neighbour, whose stream drops a message for each that it stores, keeps taking and freeing the account's last room
// while large and small messages are published in turn.
// Each message begins with the sequence that it is meant for.
func TestNoRefusalLeavesAnUnknownHole(t *testing.T) {
	t.Parallel()
	server := testkit.StartNATS(t, `accounts: {A: {jetstream: {max_file: 20KB}, users: [{user: a, password: a}]}}`, "no_auth_user: a")
	js := testkit.JetStream(t, server.URL)
	ours, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, AllowBatchPublish: true})
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "N", Subjects: []string{"n"}, MaxMsgs: 1})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var neighbour sync.WaitGroup
	defer neighbour.Wait()
	defer stop()
	neighbour.Go(func() {
		for body := make([]byte, 3000); ctx.Err() == nil; {
			for range 100 {
				_ = js.Conn().Publish("n", body)
			}
			_, _ = js.Publish(ctx, "n", nil)
		}
	})

	inPlace := func(msg *jetstream.RawStreamMsg) bool {
		return string(bytes.TrimRight(msg.Data, "\x00")) == strconv.FormatUint(msg.Sequence, 10)
	}
	var started uint64
	refusals, holes := 0, 0
	for round := range 600 {
		attempt, fail := context.WithCancelCause(t.Context())
		p, err := newPublisher(attempt, fail, js.Conn().Opts)
		require.NoError(t, err)
		require.NoError(t, ours.Purge(ctx))
		info, err := ours.Info(ctx)
		require.NoError(t, err)
		p.groupSize = []int{1, largestGroup}[round%2]
		if p.takeOver("s", started, info.State.LastSeq) == nil {
			started = info.State.LastSeq
			p.outbox.recent = busyAfter // as in a burst
			for i := 0; i < 16 && err == nil; i++ {
				body := strconv.AppendUint(nil, p.last+1, 10)
				err = p.add("s", append(body, make([]byte, i%2*3000)...))
			}
			_ = p.flush()
		}
		p.close()
		if errors.Is(context.Cause(attempt), errNoStorage) {
			refusals++
		}

		last, err := ours.GetLastMsgForSubject(ctx, "s")
		if err != nil || inPlace(last) {
			continue
		}
		holes++
		require.Greater(t, p.groupSize, 1, "a message took another's place")
		skipped, err := firstSkipped(ctx, stream.View{Stream: ours}, last.Sequence)
		require.NoError(t, err)
		require.NotZero(t, skipped, "a hole went unnoticed")
		before, err := ours.GetMsg(ctx, skipped-1)
		require.NoError(t, err)
		require.True(t, inPlace(before), "an earlier hole went unnoticed")
	}
	require.Positive(t, refusals)
	t.Logf("%d refusals, and %d holes that were noticed", refusals, holes)
}
