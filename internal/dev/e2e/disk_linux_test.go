package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// limitFileSize makes a process's writes fail as a full disk does, and needs no privileges.
func limitFileSize(pid int, bytes uint64) error {
	return unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil)
}

func TestDiskOfTheEmbeddedNATSFillsAndIsFreed(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("")
	require.NoError(t, limitFileSize(app.PID(), 1<<20))
	l.insert(300, 10_000)
	app.AwaitLog("cannot write to its disk")
	l.insert(5, 1)
	require.NotZero(t, app.Try("wait", "--timeout", "1s").Code)

	require.NoError(t, limitFileSize(app.PID(), unix.RLIM_INFINITY))
	l.requireExact(app)
}
