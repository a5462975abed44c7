package e2e

import (
	"testing"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// The publishes that timed out still arrive, and the reader that follows must find its place behind them.
func TestFaultNATSSilentAndBack(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		proxy := testkit.NewProxy(t, testkit.InProcessNATS(t))
		app := l.start("url: " + proxy.URL)
		stop := l.churn(9)
		l.awaitCommits(20)
		proxy.Stall()
		app.AwaitLog("retrying")
		l.awaitCommits(20)
		stop()
		proxy.Resume()
		l.requireExact(app)
	})
}
