package consume

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// Joining the fragments of a very large event takes seconds. A follower that counted as idle meanwhile would start again, and never get past it.
func TestLoopIsNotIdleWhileItReceivesAMessage(t *testing.T) {
	t.Parallel()
	ctx, js := t.Context(), testkit.JetStream(t, testkit.InProcessNATS(t))
	bus, err := stream.NewBus(ctx, js.Conn(), config.NATS{Replicas: 1, History: time.Hour, MaxBytes: 64 << 20})
	require.NoError(t, err)
	queue := QueueOf(bus, "slow")
	require.NoError(t, queue.Send(ctx, []string{"key"}))
	consumer, err := queue.Provision(ctx)
	require.NoError(t, err)

	// The message is held in receive until the loop has twice found nothing to handle.
	began, release, handled := make(chan struct{}), make(chan struct{}), errors.New("handled")
	var idleWhileReceiving []bool
	l := &loop[int]{
		bus: bus, task: newTask(bus, "slow", queue.Name()), maxItems: 10, maxWeight: 10, prefetch: jetstream.PullMaxMessages(1),
		receive: func(jetstream.Msg) (int, int) {
			close(began)
			<-release
			return 1, 1
		},
		handle: func(context.Context, []int) error { return handled },
		between: func(_ context.Context, idle bool) error {
			<-began
			if idleWhileReceiving = append(idleWhileReceiving, idle); len(idleWhileReceiving) == 2 {
				close(release)
			}
			return nil
		},
	}
	require.ErrorIs(t, l.run(ctx, consumer), handled)
	require.False(t, idleWhileReceiving[1])
}
