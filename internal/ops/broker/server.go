package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// startServer returns once the server accepts connections. It signals writeFailed whenever the server has given up writing a stream.
func startServer(log *zerolog.Logger, c *config.Config, listen, secret string, writeFailed chan struct{}) (*server.Server, error) {
	address, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return nil, fmt.Errorf("nats.listen must look like 127.0.0.1:4222: %w", err)
	}
	store := filepath.Join(c.DataDir, "nats")
	if err := syncRecent(store); err != nil {
		return nil, err
	}
	options := &server.Options{
		ServerName: "tailrace", Port: address.Port, Authorization: secret, NoSigs: true,
		JetStream: true, StoreDir: store, SyncInterval: c.NATS.SyncInterval,
		JetStreamMaxStore:  math.MaxInt64 / 2, // the streams' own limits bound it; nothing is reserved
		JetStreamMaxMemory: 1 << 30,
	}
	if address.IP != nil {
		options.Host = address.IP.String()
	}
	if options.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	logger := serverLog{log, make(chan error, 1), writeFailed}
	s.SetLogger(logger, false, false)
	s.Start()
	for !s.ReadyForConnections(100 * time.Millisecond) {
		select {
		case err := <-logger.fatal:
			s.Shutdown()
			return nil, fmt.Errorf("start the embedded NATS (nats.listen sets its address): %w", err)
		default:
		}
	}
	return s, nil
}

// syncRecent flushes the files that an earlier server may have left unsynced. A new server syncs only what it
// writes itself, but capture counts on every stored message being on disk within the sync interval.
func syncRecent(store string) error {
	const writtenBack = 10 * time.Minute // the kernel has flushed older files by itself
	err := filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) > writtenBack {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// serverLog passes the server's warnings on. It would exit the process on a fatal error by default.
type serverLog struct {
	log         *zerolog.Logger
	fatal       chan error
	writeFailed chan struct{}
}

func (l serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}

func (l serverLog) Errorf(format string, v ...any) {
	l.log.Error().Str("part", "nats").Msgf(format, v...)
	// The log is the only place in which the server tells of this for streams and consumers alike.
	if strings.Contains(strings.ToLower(format), "critical write error") {
		wake.Up(l.writeFailed)
	}
}

func (l serverLog) Warnf(format string, v ...any) {
	l.log.Warn().Str("part", "nats").Msgf(format, v...)
}
func (serverLog) Noticef(string, ...any) {}
func (serverLog) Debugf(string, ...any)  {}
func (serverLog) Tracef(string, ...any)  {}
