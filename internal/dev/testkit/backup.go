package testkit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// BackUpDisk copies a private server's data directory, replication slots included, and restarts the server for it.
// The result kills the server, puts the copy back with any empty files added, such as standby.signal, and starts it.
func BackUpDisk(t testing.TB, server *devdb.Server) (restore func(signalFiles ...string)) {
	t.Helper()
	backup, data := filepath.Join(tempDir(t), "backup"), server.DataDir()
	require.NoError(t, server.Stop())
	require.NoError(t, os.CopyFS(backup, os.DirFS(data)))
	require.NoError(t, server.Restart(t.Context()))
	return func(signalFiles ...string) {
		t.Helper()
		server.Kill()
		require.NoError(t, errors.Join(os.RemoveAll(data), os.CopyFS(data, os.DirFS(backup)), os.Chmod(data, 0o700)))
		for _, name := range signalFiles {
			require.NoError(t, os.WriteFile(filepath.Join(data, name), nil, 0o600))
		}
		require.NoError(t, filepath.WalkDir(data, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, server.Own(path)) }))
		require.NoError(t, server.Restart(t.Context()))
	}
}
