package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestTransactionsEndOnceThroughAKill(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l, url := newLedger(t, engine), testkit.InProcessNATS(t)
		app, length := l.start("url: "+url), streamLength(t, url)
		sizes, before := []int{1, 10_000, 2}, length()
		for _, rows := range sizes {
			l.insert(rows, 1)
		}
		testkit.Eventually(t, "the large transaction has begun", func() bool { return length() > before+10 })
		app.Kill()
		app.Run("snapshot", "db", "--no-wait") // its rows must not come within the resumed transaction
		l.requireConverged(app.Start())

		events := app.Tail("db")
		require.Equal(t, 10_003, countOps(events, "c"))
		for _, rows := range sizes {
			for events[0].Get("op").Str == "r" {
				events = events[1:]
			}
			tx := events[0].Get("source.tx").Str
			require.NotEmpty(t, tx)
			for i, event := range events[:rows] {
				require.Equal(t, tx, event.Get("source.tx").Str)
				require.Equal(t, i == rows-1, event.Get("tx_end").Bool())
			}
			if events = events[rows:]; len(events) > 0 {
				require.NotEqual(t, tx, events[0].Get("source.tx").Str)
			}
		}
	})
}
