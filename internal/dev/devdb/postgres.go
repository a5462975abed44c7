package devdb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
)

func (s *Server) preparePostgres(ctx context.Context, opts Options) (err error) {
	if s.Program, err = FindPostgres(); err != nil {
		return err
	}
	passwordFile := filepath.Join(s.Dir, "password")
	if err := os.WriteFile(passwordFile, []byte(s.Password), 0o600); err != nil {
		return err
	}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		if s.account, err = unprivilegedAccount(); err != nil {
			return err
		}
	}
	if err := errors.Join(s.Own(s.Dir), s.Own(passwordFile)); err != nil {
		return err
	}

	s.stopSignal = syscall.SIGINT // "fast" shutdown; SIGTERM would wait for clients to leave
	s.args = []string{
		"-D", s.DataDir(), "--port=" + s.port(), "--listen_addresses=127.0.0.1", "--unix_socket_directories=",
		"--wal_level=logical", "--max_replication_slots=100", "--max_wal_senders=100", "--max_connections=400",
		"--max_slot_wal_keep_size=20GB", "--max_wal_size=4GB",
		"--dynamic_shared_memory_type=mmap", // keeps shared memory in the data directory, so Kill does not leak it
	}
	if opts.NoSync {
		s.args = append(s.args, "--fsync=off", "--full_page_writes=off")
	}

	err = s.initialise(ctx, filepath.Join(filepath.Dir(s.Program), "initdb"),
		"--pgdata="+s.DataDir(), "--username="+User, "--pwfile="+passwordFile, "--auth=scram-sha-256",
		"--encoding=UTF8", "--locale=C", "--no-sync")
	if s.account != nil && errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: PostgreSQL runs unprivileged, so it and TMPDIR must lie outside root's home", err)
	}
	return err
}

// Own makes the system user that runs the server the owner of a file, such as a TLS key.
func (s *Server) Own(path string) error {
	if s.account == nil {
		return nil
	}
	return os.Chown(path, int(s.account.Uid), int(s.account.Gid))
}

func unprivilegedAccount() (*syscall.Credential, error) {
	account, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("find an account to run PostgreSQL as: %w", err)
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (s *Server) openPostgres(database string) (*sql.DB, error) {
	// This mode caches no prepared statements. A cached one would fail after a test alters its table.
	return sql.Open("pgx", s.URL(cmp.Or(database, "postgres"))+"?default_query_exec_mode=describe_exec")
}
