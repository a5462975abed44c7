package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// A limit on the size of run's files makes its writes fail as a full disk does, and needs no privileges.
func TestDiskOfTheEmbeddedNATSFillsAndIsFreed(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("")
	limitFiles := func(bytes uint64) {
		require.NoError(t, unix.Prlimit(app.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	limitFiles(1 << 20)
	l.insert(300, 10_000)
	app.AwaitLog("cannot write to its disk")
	l.insert(5, 1)
	require.NotZero(t, app.Try("wait", "--timeout", "1s").Code)

	limitFiles(unix.RLIM_INFINITY)
	l.requireExact(app)
}
