package stream_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestAScanEndsWhateverBecomesOfItsConsumerOrMessages(t *testing.T) {
	const messages = 10_000 // more than a scan fetches at once
	js := testkit.JetStream(t, testkit.InProcessNATS(t))
	bus, err := stream.NewBus(t.Context(), js.Conn(), config.NATS{Replicas: 1})
	require.NoError(t, err)
	s, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}})
	require.NoError(t, err)
	for range messages {
		_, err := js.PublishAsync("s", nil, jetstream.WithStallWait(testkit.Patience))
		require.NoError(t, err)
	}
	<-js.PublishAsyncComplete()
	scan := func(mishap func()) (last uint64) {
		require.NoError(t, bus.Scan(t.Context(), "S", []string{"s"}, stream.Range{From: 1, To: messages}, func(meta *jetstream.MsgMetadata, _ []byte) error {
			if last++; last == 1 {
				mishap()
			}
			require.Equal(t, last, meta.Sequence.Stream)
			return nil
		}))
		return last
	}

	require.EqualValues(t, messages, scan(func() {
		for name := range s.ConsumerNames(t.Context()).Name() {
			require.NoError(t, s.DeleteConsumer(t.Context(), name))
		}
	}))
	require.Less(t, scan(func() { require.NoError(t, s.Purge(t.Context())) }), uint64(messages))
}
