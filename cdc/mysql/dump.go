package mysql

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

const (
	heartbeatPeriod    = 500 * time.Millisecond
	defaultReadTimeout = 15 * time.Second

	errorSameServerID = 4052 // MariaDB's
)

// errStopDump is how an event handler ends a dump without failing it.
var errStopDump = errors.New("read enough")

// dump is one request for the binlog.
type dump struct {
	source *Source
	server server
	// id is the server id to register with. Zero picks one that no real server is likely to have.
	id     uint32
	start  dumpRequest
	handle func(*replication.BinlogEvent) error

	failure error
}

// run passes events to the handler until the handler or the connection fails. It decodes
// none of them, and reads the next only when the handler returns, so none pile up in memory.
func (d *dump) run(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if d.id == 0 {
		d.id = 1<<31 | rand.Uint32()
	}
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID:                d.id,
		Flavor:                  d.server.flavor(),
		Host:                    d.source.connection.Addr,
		User:                    d.source.connection.User,
		Password:                d.source.connection.Passwd,
		TLSConfig:               d.tlsConfig(),
		Localhost:               "tailrace",
		Dialer:                  dialOnce(ctx),
		Option:                  d.prepare,
		HeartbeatPeriod:         heartbeatPeriod,
		ReadTimeout:             d.source.readTimeout,
		DisableRetrySync:        true,
		VerifyChecksum:          true,
		RawModeEnabled:          true,
		SynchronousEventHandler: d,
		EventCacheCount:         1,
		Logger:                  slog.New(slog.DiscardHandler),
	})
	streamer, err := d.start(syncer)
	if err == nil {
		_, err = streamer.GetEvent(ctx) // with a handler, only the error comes this way
	}
	stopped := ctx.Err()
	hangUp()
	syncer.Close() // waits for the handler

	switch {
	case errors.Is(d.failure, errStopDump):
		return nil
	case stopped != nil:
		return stopped
	case d.failure != nil:
		return d.failure
	}
	return d.explain(err)
}

// tlsConfig uses optional TLS only if the SQL connection got it, since go-mysql cannot fall back to plain text.
func (d *dump) tlsConfig() *tls.Config {
	if d.source.connection.AllowFallbackToPlaintext && !d.server.encrypted {
		return nil
	}
	return d.source.connection.TLS
}

// HandleEvent implements replication.EventHandler. It saves the handler's error, which go-mysql would wrap so that errors.Is fails.
func (d *dump) HandleEvent(event *replication.BinlogEvent) error {
	d.failure = d.handle(event)
	return d.failure
}

// dialOnce returns a dialer whose connections close when ctx ends, and that refuses to dial after that. When go-mysql closes, it connects
// again to KILL its old connection id. After a restart of the server, that id may be somebody else's.
func dialOnce(ctx context.Context) client.Dialer {
	return func(dialCtx context.Context, network, address string) (net.Conn, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		dialCtx, cancel := context.WithCancel(dialCtx)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		conn, err := new(net.Dialer).DialContext(dialCtx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// prepare sets up the session, and makes sure that it is with the same server as the SQL connections.
func (d *dump) prepare(conn *client.Conn) error {
	conn.EnableReadBuffering(1 << 16) // a TLS connection has none
	// While a full stream holds the reader back, the server must wait and not hang up.
	for _, statement := range slices.Concat(mysqlcatalog.SessionSetup, []string{"SET net_write_timeout = 3600"}) {
		if _, err := conn.Execute(statement); err != nil {
			return err
		}
	}
	result, err := conn.Execute(d.server.identityQuery())
	if err != nil {
		return err
	}
	identity, err := result.GetString(0, 0)
	if err != nil {
		return err
	}
	return d.server.confirm(identity)
}

// explain turns the error that ended a dump into one that names the cause.
func (d *dump) explain(err error) error {
	refusal, ok := errors.AsType[*gomysql.MyError](err)
	switch {
	case !ok && strings.Contains(fmt.Sprint(err), "failed checksum"): // go-mysql has no type for it
		return cdc.Gap("the binlog is damaged: %v", err)
	case !ok:
	case refusal.Code == errorSameServerID, strings.Contains(refusal.Message, "same server_uuid/server_id"):
		return fmt.Errorf("another replica or reader has connected with server id %d; give sources.%s.server_id another value, or remove it",
			d.id, d.source.settings.Name)
	case refusal.Code == gomysql.ER_MASTER_FATAL_ERROR_READING_BINLOG:
		return cdc.Gap("the binlog that comes next was purged, or this server never had it (%s)", refusal.Message)
	}
	return fmt.Errorf("read the binlog: %w", err)
}

// frame puts a header before an event's body.
func frame(eventType replication.EventType, body []byte) []byte {
	event := make([]byte, replication.EventHeaderSize, replication.EventHeaderSize+len(body))
	event[4] = byte(eventType)
	binary.LittleEndian.PutUint32(event[9:], uint32(cap(event)))
	return append(event, body...)
}
