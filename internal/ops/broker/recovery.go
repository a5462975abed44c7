package broker

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
)

// restartAfterWriteErrors runs until the broker is closed. After one failed write, as on a full disk, NATS refuses all
// further writes to that stream for as long as it runs. So it is restarted, but only once the disk takes writes
// again: it could not recover its streams before. Clients reconnect, and capture reads again what was not stored.
func (e *embedded) restartAfterWriteErrors() {
	for {
		select {
		case <-e.closing:
			return
		case <-e.writeFailed:
		}
		e.log.Error().Str("data_dir", e.config.DataDir).
			Msg("the embedded NATS cannot write to its disk; free some space there, and tailrace goes on by itself with nothing lost")
		for pause := time.Second; ; pause = min(pause+time.Second, 5*time.Second) {
			select {
			case <-e.closing:
				return
			case <-time.After(pause):
			}
			if tryWriting(e.config.DataDir) != nil {
				continue
			}
			err := e.restart()
			if err == nil {
				e.log.Info().Msg("the disk takes writes again, so the embedded NATS was restarted")
				break
			}
			e.log.Error().Err(err).Msg("the embedded NATS could not be restarted")
		}
	}
}

// tryWriting tests whether a directory has room for one of NATS's message blocks.
func tryWriting(dir string) error {
	file, err := os.Create(filepath.Join(dir, "nats.probe"))
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, 8*humanize.MiByte))
	return errors.Join(err, file.Sync(), file.Close(), os.Remove(file.Name()))
}

// restart replaces the server, and keeps the store's lock meanwhile.
func (e *embedded) restart() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil
	}
	e.shutDown()
	select {
	case <-e.writeFailed: // the old server's
	default:
	}
	return e.serve(e.config.NATS.Listen)
}
