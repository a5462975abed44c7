package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Check tries what `run` will do to get its NATS, and leaves nothing behind. inUse tells
// whether tailrace has run there before. If not, Open would create the buckets.
func Check(ctx context.Context, c *config.Config, needs stream.Needs) (findings []cdc.Finding, inUse bool, err error) {
	if c.NATS.Embedded() || c.Secret == "" {
		findings = checkDataDir(c)
	}
	if c.NATS.Embedded() {
		_, err := os.Stat(filepath.Join(c.DataDir, "nats"))
		return append(findings, checkAddresses(ctx, c)...), err == nil, nil
	}
	silent := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}) // stream.Check reports the denied permissions
	conn, err := dial(c.NATS, append(credentials(c.NATS), silent))
	if err != nil {
		return findings, false, err
	}
	defer conn.Close()
	ofServer, err := stream.Check(ctx, conn, c.NATS, needs)
	if err == nil && len(ofServer) == 0 {
		inUse, err = stream.InUse(ctx, conn, c.NATS)
	}
	return append(findings, ofServer...), inUse, err
}

func checkDataDir(c *config.Config) []cdc.Finding {
	if err := tryDataDir(c); err != nil {
		fix := "set data_dir to a folder that this user can write to, or run tailrace as the user who owns it"
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			fix = "free some space on its disk, but delete nothing in data_dir"
		}
		return []cdc.Finding{{Problem: fmt.Sprintf("data_dir %s cannot be used: %v", c.DataDir, err), Fix: fix}}
	}
	return nil
}

// tryDataDir writes a file in data_dir or, while that does not exist, in the nearest folder above it.
func tryDataDir(c *config.Config) error {
	if _, err := os.Stat(SecretFile(c)); err == nil && c.Secret == "" {
		if _, err := Secret(c); err != nil || !c.NATS.Embedded() { // with nats.url, all that is needed there is the secret
			return err
		}
	}
	dir := c.DataDir
	for _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); _, err = os.Lstat(dir) {
		dir = filepath.Dir(dir)
	}
	if dir == c.DataDir {
		if err := prepareDataDir(dir); err != nil {
			return err
		}
	}
	file, err := os.CreateTemp(dir, ".tailrace-check-*")
	if err != nil {
		return err
	}
	_, err = file.WriteString("a full disk still takes an empty file")
	return errors.Join(err, file.Close(), os.Remove(file.Name()))
}

// checkAddresses listens for a moment where `run` would, unless `run` is up and has the addresses itself.
func checkAddresses(ctx context.Context, c *config.Config) []cdc.Finding {
	runLock := flock.New(filepath.Join(c.DataDir, "run.lock"))
	for tries := 1; !locked(runLock); tries++ {
		findings := tryListening(c)
		// A `run` that is starting has its HTTP address a moment before it has the lock.
		if len(findings) == 0 || tries == 10 || clock.Sleep(ctx, 100*time.Millisecond) != nil {
			return findings
		}
	}
	return nil
}

// tryListening holds both addresses at once, since they may be the same.
func tryListening(c *config.Config) (findings []cdc.Finding) {
	for _, setting := range [][2]string{{"http.listen", c.HTTP.Listen}, {"nats.listen", c.NATS.Listen}} {
		listener, err := net.Listen("tcp", setting[1])
		if err != nil {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("%s cannot be used: %v", setting[0], err),
				Fix:     "set " + setting[0] + " to a free port on an address of this machine",
			})
			continue
		}
		defer listener.Close()
	}
	return findings
}
