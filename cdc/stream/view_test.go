package stream_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// twoLeaders is a stream whose messages are looked up in one that is behind, as happens just after a partition of a cluster.
type twoLeaders struct {
	jetstream.Stream
	former jetstream.Stream
}

func (s twoLeaders) GetMsg(ctx context.Context, seq uint64, opts ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return s.former.GetMsg(ctx, seq, opts...)
}

func (s twoLeaders) Info(ctx context.Context, opts ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	info, err := s.Stream.Info(ctx, opts...)
	if err == nil {
		info.Config.Replicas = 3
	}
	return info, err
}

func TestAViewTellsAStaleAnswerFromADeletedMessage(t *testing.T) {
	ctx, js := t.Context(), testkit.JetStream(t, testkit.InProcessNATS(t))
	fill := func(name string, messages int) stream.View {
		s, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name})
		require.NoError(t, err)
		for range messages {
			_, err := js.Publish(ctx, name, nil)
			require.NoError(t, err)
		}
		info, err := s.Info(ctx)
		require.NoError(t, err)
		return stream.View{Stream: s, StreamState: info.State}
	}
	v, former := fill("present", 5), fill("former", 3)

	stale := stream.View{Stream: twoLeaders{v.Stream, former.Stream}, StreamState: v.StreamState}
	_, err := stale.At(ctx, 4)
	require.ErrorContains(t, err, "did not find message 4")
	_, err = stale.Last(ctx, ">", stream.UpTo(5))
	require.ErrorContains(t, err, "did not find message 5")

	isGone := func(seq uint64) bool {
		msg, err := v.At(ctx, seq)
		require.NoError(t, err)
		return msg == nil
	}
	require.False(t, isGone(1))
	require.True(t, isGone(6))
	require.NoError(t, v.Purge(ctx, jetstream.WithPurgeSequence(2)))
	require.True(t, isGone(1))
	for _, seq := range []uint64{5, 3} {
		require.NoError(t, v.DeleteMsg(ctx, seq))
		require.True(t, isGone(seq))
	}
	require.NoError(t, v.Purge(ctx))
	require.True(t, isGone(4))
}
