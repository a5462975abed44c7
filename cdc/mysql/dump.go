package mysql

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

const (
	heartbeatPeriod    = 500 * time.Millisecond
	defaultReadTimeout = 15 * time.Second
	dialTimeout        = 10 * time.Second

	errorSameServerID = 4052 // MariaDB's
)

// errStopDump is how an event handler ends a dump without failing it.
var errStopDump = errors.New("read enough")

// dump is one request for the binlog.
type dump struct {
	source *Source
	server server
	// id is the server id to register with. Zero picks one that no real server is likely to have.
	id    uint32
	start dumpRequest
	// handle must keep nothing of an event, except of a format description.
	handle func(*replication.BinlogEvent) error
}

// run passes events to the handler until the handler or the connection fails. It decodes
// none of them, and reads the next only when the handler returns, so none pile up in memory.
func (d *dump) run(ctx context.Context) (err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	defer func() {
		if cause := recover(); cause != nil { // go-mysql's decoders trust their input
			err = fmt.Errorf("read the binlog: panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if d.id == 0 {
		d.id = 1<<31 | rand.Uint32()
	}
	conn, err := d.connect(ctx)
	if err != nil {
		return cmp.Or(ctx.Err(), d.explain(err))
	}
	for events := newEventReader(conn, d.source.readTimeout); ctx.Err() == nil; {
		event, err := events.next()
		if err != nil {
			return cmp.Or(ctx.Err(), d.explain(err))
		}
		if err := d.handle(event); errors.Is(err, errStopDump) {
			return nil
		} else if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	return ctx.Err()
}

// connect returns a connection on which the binlog has been asked for. It is closed when ctx ends.
func (d *dump) connect(ctx context.Context) (*client.Conn, error) {
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	to := d.source.connection
	conn, err := client.ConnectWithDialer(ctx, "", to.Addr, to.User, to.Passwd, "", dial, func(conn *client.Conn) error {
		conn.SetTLSConfig(d.tlsConfig())
		conn.SetAttributes(map[string]string{"_client_role": "binary_log_listener"})
		conn.ReadTimeout = d.source.readTimeout
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := d.prepare(conn); err != nil {
		return nil, err
	}
	if err := register(conn, d.id); err != nil {
		return nil, err
	}
	return conn, d.start(conn, d.id)
}

// tlsConfig uses optional TLS only if the SQL connection got it, since go-mysql cannot fall back to plain text.
func (d *dump) tlsConfig() *tls.Config {
	if d.source.connection.AllowFallbackToPlaintext && !d.server.encrypted {
		return nil
	}
	return d.source.connection.TLS
}

// prepare sets up the session, and makes sure that it is with the same server as the SQL connections.
func (d *dump) prepare(conn *client.Conn) error {
	// Servers differ in which of two names they know, and ignore the other.
	setUp := []string{
		// While a full stream holds the reader back, the server must wait and not hang up.
		"SET net_write_timeout = 3600",
		// This says that we understand checksums, and want none on the event that the server makes up before the first file.
		"SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE'",
		fmt.Sprintf("SET @master_heartbeat_period = %d, @source_heartbeat_period = %[1]d", heartbeatPeriod),
		// With a UUID of its own, a dump does not end another that has the same server id.
		fmt.Sprintf("SET @slave_uuid = '%s', @replica_uuid = '%[1]s'", uuid.New()),
		"SET @mariadb_slave_capability = 4", // we understand MariaDB's GTIDs
	}
	for _, statement := range slices.Concat(mysqlcatalog.SessionSetup, setUp) {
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
	if damage, ok := errors.AsType[checksumError](err); ok {
		// It may have been damaged on its way, so it is a gap only if the next attempt gets it just the same.
		if last := d.source.lastDamage.Swap(&damage); last != nil && *last == damage {
			return cdc.Gap("the binlog is damaged: %v", damage)
		}
	}
	refusal, ok := errors.AsType[*gomysql.MyError](err)
	switch {
	case cdc.IsGap(err):
		return err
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
