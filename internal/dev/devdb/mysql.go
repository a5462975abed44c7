package devdb

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cespare/xxhash/v2"
	"github.com/go-sql-driver/mysql"
	"github.com/gofrs/flock"
)

// createAccounts runs at every start, before the server accepts connections.
const createAccounts = `SET SESSION sql_log_bin = 0;
ALTER USER 'root'@'localhost' IDENTIFIED BY '%[2]s';
CREATE USER IF NOT EXISTS '%[1]s'@'%%' IDENTIFIED BY '%[2]s';
GRANT ALL ON *.* TO '%[1]s'@'%%' WITH GRANT OPTION;
`

func (s *Server) prepareMySQL(ctx context.Context, opts Options) (err error) {
	if s.Program, err = FindMySQL(); err != nil {
		return err
	}
	version, err := s.command(ctx, s.Program, "--no-defaults", "--version").Output()
	if err != nil {
		return fmt.Errorf("run %s: %w", s.Program, err)
	}
	s.MariaDB = bytes.Contains(version, []byte("MariaDB"))

	initFile := filepath.Join(s.Dir, "init.sql")
	if err := os.WriteFile(initFile, fmt.Appendf(nil, createAccounts, User, s.Password), 0o600); err != nil {
		return err
	}

	s.stopSignal = syscall.SIGTERM
	s.args = append(s.storageFlags(),
		"--port="+s.port(), "--bind-address=127.0.0.1", "--socket=mysql.sock", "--skip-name-resolve",
		"--init-file="+initFile, "--max-connections=400", "--max-connect-errors=1000000",
		"--max-allowed-packet=256M", "--character-set-server=utf8mb4",
		"--server-id=1", "--log-bin=binlog", "--binlog-format=ROW", "--binlog-row-image=FULL", "--binlog-row-metadata=FULL",
	)
	if !s.MariaDB { // MariaDB always writes GTIDs.
		s.args = append(s.args, "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--mysqlx=OFF")
	}
	if opts.NoSync {
		s.args = append(s.args, "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0")
	} else {
		s.args = append(s.args, "--sync-binlog=1")
	}
	return s.copyTemplate(ctx, fmt.Sprintf("mysql-%016x", xxhash.Sum64(version)))
}

// storageFlags returns the flags that are needed both to create the data directory and to run the server.
func (s *Server) storageFlags() []string {
	flags := []string{"--no-defaults", "--datadir=" + s.DataDir(), "--tmpdir=" + s.Dir, "--innodb-use-native-aio=0"}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	if s.MariaDB {
		return append(flags, "--innodb-log-file-size=32M")
	}
	return append(flags, "--innodb-redo-log-capacity=32M")
}

// copyTemplate creates the data directory by copying a template from the user's cache folder, because
// MySQL takes many seconds to create one. The first call for a server version (name) saves the template.
func (s *Server) copyTemplate(ctx context.Context, name string) error {
	cache, err := os.UserCacheDir()
	template := filepath.Join(cache, "tailrace", "templates", name)
	if err != nil || os.MkdirAll(filepath.Dir(template), 0o700) != nil {
		return s.initialiseMySQL(ctx) // There is no cache folder to keep a template in.
	}
	lock := flock.New(template + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()

	if _, err := os.Stat(template); !errors.Is(err, fs.ErrNotExist) {
		return os.CopyFS(s.DataDir(), os.DirFS(template))
	}
	if err := s.initialiseMySQL(ctx); err != nil {
		return err
	}
	partial := template + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.CopyFS(partial, os.DirFS(s.DataDir()))); err != nil {
		return err
	}
	return os.Rename(partial, template)
}

func (s *Server) initialiseMySQL(ctx context.Context) error {
	if s.MariaDB {
		base := filepath.Dir(filepath.Dir(s.Program))
		return s.initialise(ctx, filepath.Join(base, "bin", "mariadb-install-db"),
			append(s.storageFlags(), "--basedir="+base, "--skip-test-db", "--skip-name-resolve")...)
	}
	if err := s.initialise(ctx, s.Program, append(s.storageFlags(), "--initialize-insecure")...); err != nil {
		return err
	}
	// This file holds the server's UUID. Without it, each server made from the template generates its own.
	return os.Remove(filepath.Join(s.DataDir(), "auto.cnf"))
}

func (s *Server) openMySQL(database string) (*sql.DB, error) {
	cfg := mysql.NewConfig()
	cfg.User, cfg.Passwd, cfg.Net, cfg.Addr, cfg.DBName = User, s.Password, "tcp", s.Addr, database
	cfg.MultiStatements, cfg.InterpolateParams = true, true
	cfg.TLSConfig = "preferred" // for servers started with --require-secure-transport
	cfg.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
