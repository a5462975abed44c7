package capture

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestOutboxKeepsOrderAndDelaysOnlyABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		var put, published int
		o := outbox{publish: func(burst []outgoing) {
			for _, msg := range burst {
				if msg.Subject != strconv.Itoa(published) || bytes.Count(msg.Data, []byte{byte(published)}) != len(msg.Data) {
					t.Errorf("message %s came as number %d, or with other data", msg.Subject, published)
				}
				published++
			}
		}}
		unpublished := func() int {
			o.mu.Lock()
			defer o.mu.Unlock()
			return put - published
		}
		send := func(count, longest int) {
			for range count {
				data := bytes.Repeat([]byte{byte(put)}, random.IntN(longest))
				o.put(outgoing{Msg: nats.Msg{Subject: strconv.Itoa(put), Data: data}})
				clear(data)
				put++
			}
		}

		for range 20 {
			send(busyAfter, 100)
			require.Zero(t, unpublished(), "a few messages do not wait")
			send(3*busyAfter, 100)
			require.NotZero(t, unpublished())
			o.flush()
			require.Zero(t, unpublished())

			for range 3 {
				send(random.IntN(4*busyAfter), 1<<random.IntN(20))
				time.Sleep(gatherTime)
				synctest.Wait()
				require.Zero(t, unpublished(), "none waits longer than gatherTime")
			}
			time.Sleep(2 * gatherTime)
			synctest.Wait()
		}
	})
}
