package devdb

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// FindPostgres returns the path of the postgres program: the one in the directory that
// TAILRACE_POSTGRES_BIN names, or else the first in the cache, on PATH or where packages put it.
func FindPostgres() (string, error) {
	if dir := os.Getenv("TAILRACE_POSTGRES_BIN"); dir != "" {
		return programFromVariable("TAILRACE_POSTGRES_BIN", filepath.Join(dir, "postgres"))
	}
	path, found := firstProgram(
		filepath.Join(serverCache(), "postgresql-18/bin/postgres"),
		"postgres",
		"/usr/lib/postgresql/[1-9][0-9]/bin/postgres",
		"/usr/lib/postgresql[1-9][0-9]/bin/postgres",
		"/usr/pgsql-*/bin/postgres",
		"/opt/homebrew/opt/postgresql*/bin/postgres",
		"/usr/local/opt/postgresql*/bin/postgres",
		filepath.Join(serverCache(), "postgresql/bin/postgres"),
	)
	if !found {
		return "", notInstalled("PostgreSQL", "postgres", "TAILRACE_POSTGRES_BIN to its bin directory")
	}
	return path, nil
}

// FindMySQL returns the path of mysqld or mariadbd: the one that TAILRACE_MYSQLD names, or else the
// first in the cache, on PATH or where packages put it.
func FindMySQL() (string, error) {
	if path := os.Getenv("TAILRACE_MYSQLD"); path != "" {
		return programFromVariable("TAILRACE_MYSQLD", path)
	}
	path, found := firstProgram(
		filepath.Join(serverCache(), "mysql-8.4/bin/mysqld"),
		"mysqld", "mariadbd",
		"/usr/sbin/mysqld", "/usr/sbin/mariadbd", "/usr/libexec/mysqld", "/usr/libexec/mariadbd",
		"/opt/homebrew/opt/mysql*/bin/mysqld",
		"/usr/local/opt/mysql*/bin/mysqld",
		filepath.Join(serverCache(), "mariadb-server/bin/mariadbd"),
	)
	if !found {
		return "", notInstalled("MySQL or MariaDB", "mysql", "TAILRACE_MYSQLD to its mysqld")
	}
	return path, nil
}

// serverCache returns the folder where .ci/fetch puts servers. For root it is outside the home
// folder, because PostgreSQL then runs as "nobody", who cannot enter root's home.
func serverCache() string {
	if os.Geteuid() == 0 {
		return "/var/cache/tailrace"
	}
	return os.ExpandEnv("$HOME/.cache/tailrace")
}

// firstProgram returns the first program that exists, given names on PATH or glob patterns.
// If a pattern matches several versions, it takes the one that sorts last.
func firstProgram(patterns ...string) (string, bool) {
	for _, pattern := range patterns {
		candidates := []string{pattern}
		if filepath.IsAbs(pattern) {
			candidates, _ = filepath.Glob(pattern) // A malformed pattern matches nothing.
		}
		for _, candidate := range slices.Backward(candidates) {
			if path, err := realPath(candidate); err == nil {
				return path, true
			}
		}
	}
	return "", false
}

func programFromVariable(variable, program string) (string, error) {
	path, err := realPath(program)
	if err != nil {
		return "", fmt.Errorf("%s: %w", variable, err)
	}
	return path, nil
}

// realPath finds a program and resolves symbolic links, because tools such as initdb are in the
// same folder as the real file.
func realPath(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func notInstalled(server, program, override string) error {
	return fmt.Errorf("no %s server is installed: %s, or set %s", server, InstallAdvice(program), override)
}
