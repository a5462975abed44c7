package devdb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// StartStandby starts a streaming standby of a PostgreSQL server, with the server's flags and then the given
// ones, which should include --primary_conninfo. The server is restarted, because its files are copied while it
// is down. Like a base backup, the copy has no replication slots. Call Close on the standby when done.
func (s *Server) StartStandby(ctx context.Context, flags ...string) (*Server, error) {
	standby := &Server{Engine: s.Engine, Password: s.Password, Program: s.Program, account: s.account, stopSignal: s.stopSignal}
	var err error
	if standby.Addr, err = child.FreeAddr(); err != nil {
		return nil, err
	}
	if standby.Dir, standby.removeDir, err = child.TempDir("tailrace-standby-"); err != nil {
		return nil, err
	}
	// If a flag is given twice, PostgreSQL uses the later one.
	standby.args = slices.Concat(s.args, []string{"-D", standby.DataDir(), "--port=" + standby.port()})

	if err = s.Stop(); err == nil {
		err = errors.Join(standby.copyDataFrom(s), s.Restart(ctx))
	}
	if err == nil {
		err = standby.Restart(ctx, flags...)
	}
	if err != nil {
		standby.Close()
		return nil, fmt.Errorf("start a standby: %w", err)
	}
	return standby, nil
}

func (s *Server) copyDataFrom(primary *Server) error {
	slots := filepath.Join(s.DataDir(), "pg_replslot")
	err := errors.Join(
		os.CopyFS(s.DataDir(), os.DirFS(primary.DataDir())),
		os.Chmod(s.DataDir(), 0o700),
		os.RemoveAll(slots), os.Mkdir(slots, 0o700),
		os.WriteFile(filepath.Join(s.DataDir(), "standby.signal"), nil, 0o600),
	)
	if err != nil {
		return err
	}
	return filepath.WalkDir(s.Dir, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, s.Own(path)) })
}
