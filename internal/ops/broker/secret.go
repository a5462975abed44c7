package broker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tailrace/tailrace/config"
)

// SecretFile is where the generated secret is kept.
func SecretFile(c *config.Config) string { return filepath.Join(c.DataDir, "secret") }

// Secret returns the secret of the embedded server and the dashboard:
// the configured one, or else the one in data_dir, which it generates if need be.
func Secret(c *config.Config) (string, error) {
	if c.Secret != "" {
		return c.Secret, nil
	}
	text, err := os.ReadFile(SecretFile(c))
	if errors.Is(err, fs.ErrNotExist) {
		if err := generateSecret(c); err != nil {
			return "", err
		}
		text, err = os.ReadFile(SecretFile(c))
	}
	if err != nil {
		return "", fmt.Errorf("%w; run as the user who owns data_dir, or set `secret` in the config", err)
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" {
		return "", fmt.Errorf("%s is empty; remove it to have a new secret generated", SecretFile(c))
	}
	return secret, nil
}

// DataDir returns data_dir, ready for a command to keep a file of its own there.
func DataDir(c *config.Config) (string, error) { return c.DataDir, prepareDataDir(c.DataDir) }

// prepareDataDir creates data_dir, and must be called before any file is created in it. It refuses to
// let root write in another user's data_dir, because that user's `run` could not open root's files.
func prepareDataDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; os.Geteuid() == 0 && owner != 0 {
		return fmt.Errorf("%w: data_dir %s belongs to user %d, whom root's files would lock out; use sudo -u '#%[3]d'", fs.ErrPermission, dir, owner)
	}
	return nil
}

// generateSecret writes the secret to a temporary file and then links that into place.
// If two processes start together, both then read the same complete secret.
func generateSecret(c *config.Config) error {
	if err := prepareDataDir(c.DataDir); err != nil {
		return err
	}
	draft, err := os.CreateTemp(c.DataDir, "secret-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = fmt.Fprintln(draft, rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), SecretFile(c)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
