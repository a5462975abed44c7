package consume_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestAWorkerInABacklogHandlesNeighboursTogetherAndSideBySide(t *testing.T) {
	t.Parallel()
	keys := numbered("k", 1, 1000) // sorted, these would be in another order
	queue, pending := consume.QueueOf(newBus(t, testkit.InProcessNATS(t), time.Hour), "stage"), newPending(keys)
	require.NoError(t, queue.Send(t.Context(), keys))

	var (
		mu      sync.Mutex
		batches [][]string
		partner = make(chan struct{})
	)
	worker := pending.worker(func(ctx context.Context, batch []string) error {
		select { // no batch ends unless another one is running
		case partner <- struct{}{}:
		case <-partner:
		case <-ctx.Done():
		}
		time.Sleep(50 * time.Millisecond) // for the next message to arrive
		mu.Lock()
		defer mu.Unlock()
		batches = append(batches, slices.Clone(batch))
		return pending.clear(batch...)
	})
	worker.Batch, worker.AtOnce = 125, 2
	worker.Pending = func(context.Context) ([]string, error) { return nil, nil }
	stop := background(t, func(ctx context.Context) error { return queue.Work(ctx, worker) })
	testkit.Eventually(t, "the worker has caught up", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(batches) == 8
	})
	stop()

	var want [][]string
	for neighbours := range slices.Chunk(keys, 125) {
		want = append(want, slices.Sorted(slices.Values(neighbours)))
	}
	require.ElementsMatch(t, want, batches)
}
