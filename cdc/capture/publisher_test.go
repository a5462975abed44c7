package capture

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// A predecessor writes without pause, within one batch or in many, while a successor races to claim the stream.
func TestNothingOfAPredecessorFollowsAClaim(t *testing.T) {
	t.Parallel()
	for replicas, url := range map[int]string{1: testkit.InProcessNATS(t), 3: testkit.StartCluster(t).URL} {
		js := testkit.JetStream(t, url)
		stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: replicas, AllowBatchPublish: true})
		require.NoError(t, err)
		end := func() uint64 {
			info, err := stream.Info(t.Context())
			require.NoError(t, err)
			return info.State.LastSeq
		}
		connect := func() *publisher {
			ctx, fail := context.WithCancelCause(t.Context())
			p, err := newPublisher(ctx, fail, js.Conn().Opts)
			require.NoError(t, err)
			t.Cleanup(p.close)
			return p
		}
		claim := func(predecessor uint64) (p *publisher, after uint64) {
			testkit.Eventually(t, "the claim is stored", func() bool {
				p, after = connect(), end()
				return p.takeOver("s.claim", predecessor, after) == nil && p.commit("s.claim", nil) == nil
			})
			return p, after
		}

		old, started := claim(0)
		for round := range 30 {
			stopped := make(chan struct{})
			require.NoError(t, old.add("s.change", nil))
			go func() {
				defer close(stopped)
				for i := 0; round%3 > 0 && i < 200 && old.add("s.change", nil) == nil; i++ {
					if round%3 == 2 {
						_ = old.flush()
					}
				}
			}()
			successor, after := claim(started)
			<-stopped
			_ = old.add("s.change", nil)
			require.Error(t, old.flush())
			require.NoError(t, successor.commit("s.claim", nil))
			require.Equal(t, after+2, end(), "round %d with %d replicas", round, replicas)
			old, started = successor, after
		}

		// A successor that has missed the newest message on a subject is refused, although it knows where the stream ends.
		last := end()
		for _, newest := range []uint64{last - 1, last} {
			p := connect()
			require.NoError(t, p.takeOver("s.claim", started, last))
			p.expectNewest("s.*", newest)
			err := p.commit("s.claim", nil)
			require.Equal(t, newest == last, err == nil, err)
		}
	}
}

func TestMain(m *testing.M) { testkit.Main(m) }
