package stream_test

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestAKeyThatIsBeingRewrittenIsListedOnce(t *testing.T) {
	t.Parallel()
	js := testkit.JetStream(t, testkit.InProcessNATS(t))
	bucket, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	want := []int{0, 1, 2}
	for _, n := range want {
		require.NoError(t, stream.Store(ctx, bucket, strconv.Itoa(n), n))
		writers.Go(func() {
			for ctx.Err() == nil {
				_ = stream.Store(ctx, bucket, strconv.Itoa(n), n)
			}
		})
	}
	require.NoError(t, stream.Store(ctx, bucket, "deleted", 3))
	require.NoError(t, bucket.Delete(ctx, "deleted"))
	for range 100 {
		keys, err := stream.Keys(ctx, js, bucket, ">")
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"0", "1", "2"}, keys)
		values, err := stream.LoadAll[int](ctx, js, bucket, ">")
		require.NoError(t, err)
		require.ElementsMatch(t, want, values)
	}
}
