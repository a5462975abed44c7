package e2e

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// The connection breaks, as it does when `run` takes over the embedded NATS, while tail asks for the fragments of a large event.
func TestTailGoesOnAfterARequestIsLost(t *testing.T) {
	t.Parallel()
	l, proxy := newLedger(t, devdb.Postgres), testkit.NewProxy(t, testkit.InProcessNATS(t))
	l.insert(3, 1<<20)
	app := l.start("url: " + proxy.URL)
	app.Stop()

	tail := app.Command(t.Context(), "tail", "db", "--no-follow")
	pipe, err := tail.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, tail.Start())
	out := bufio.NewReader(pipe)
	_, err = out.Peek(1) // the first event does not fit into the pipe, so tail waits for us
	require.NoError(t, err)
	proxy.Stall()
	time.AfterFunc(500*time.Millisecond, func() {
		proxy.Cut()
		proxy.Resume()
	})

	printed, err := io.ReadAll(out)
	require.NoError(t, err)
	require.NoError(t, tail.Wait())
	var ids []int64
	for line := range strings.Lines(string(printed)) {
		ids = append(ids, gjson.Get(line, "key.id").Int())
	}
	require.Equal(t, []int64{1, 2, 3}, ids)
}
