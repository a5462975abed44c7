package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// sender is a replication connection. PostgreSQL calls the process at its other end a WAL sender.
type sender struct {
	conn *pgconn.PgConn
	pid  uint32
	// timelines and walEnd are as they were when the connection was made.
	timelines timelines
	walEnd    pglogrepl.LSN

	// received is how far the server has said that it has sent.
	received atomic.Uint64
	// writing guards our status messages, which bypass pgconn because it cannot write while it is being read.
	writing sync.Mutex
}

// dialSender connects to the server that the settings of an ordinary connection lead to.
func dialSender(ctx context.Context, server *pgx.ConnConfig) (*sender, error) {
	settings := server.Config.Copy()
	settings.RuntimeParams["replication"] = "database"
	settings.DialFunc = pacedDial(settings.DialFunc)
	conn, err := pgconn.ConnectConfig(ctx, settings)
	if err != nil {
		return nil, fmt.Errorf("connect for replication: %w", err)
	}
	s := &sender{conn: conn}
	if err := s.identify(ctx); err != nil {
		s.close()
		return nil, fmt.Errorf("connect for replication: %w", err)
	}
	return s, nil
}

func (s *sender) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// The process id in the server's greeting will not do, since a proxy may replace it with one of its own.
	// Rows are to come in the database's own encoding; see charset.
	results, err := s.conn.Exec(ctx, "SELECT pg_backend_pid(), set_config('client_encoding', getdatabaseencoding()::text, false)").ReadAll()
	if err != nil {
		return err
	}
	if _, err := fmt.Sscan(string(results[0].Rows[0][0]), &s.pid); err != nil {
		return err
	}
	s.timelines, s.walEnd, err = loadTimelines(ctx, s.conn)
	return err
}

// start asks for the transactions whose commit record starts at from or later. If the slot is confirmed further, it starts there.
func (s *sender) start(ctx context.Context, slot, publication string, from pglogrepl.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err := pglogrepl.StartReplication(ctx, s.conn, slot, from, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
	if err != nil {
		return fmt.Errorf("start replication: %w", err)
	}
	return nil
}

// receive returns the next message of pgoutput, which is valid until the next call. If the server
// only says how far it has read the WAL, the message is nil and that position is returned instead.
//
// It takes no context, because that would cost an allocation for each message. keepAlive ends it by closing the connection.
func (s *sender) receive() (message []byte, readUpTo pglogrepl.LSN, err error) {
	for {
		received, err := s.conn.ReceiveMessage(context.Background())
		switch received := received.(type) {
		case *pgproto3.CopyData:
			return s.unwrap(received.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(received)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server ended replication")
		}
		if err != nil {
			return nil, 0, withoutValues(err)
		}
	}
}

func (s *sender) unwrap(data []byte) (message []byte, readUpTo pglogrepl.LSN, err error) {
	switch {
	case len(data) == 0:
		return nil, 0, errTruncated
	case data[0] == pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err == nil && len(record.WALData) == 0 {
			err = errTruncated
		}
		return record.WALData, 0, err
	case data[0] != pglogrepl.PrimaryKeepaliveMessageByteID:
		return nil, 0, nil
	}
	keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
	if err != nil {
		return nil, 0, err
	}
	s.received.Store(uint64(keepalive.ServerWALEnd))
	if keepalive.ReplyRequested {
		s.sendStatus(0, false)
	}
	return nil, keepalive.ServerWALEnd, nil
}

// keepAlive keeps the server from timing out while nobody calls receive, and closes the connection when ctx ends.
// With askProgress, the server answers each second with how far it has read.
func (s *sender) keepAlive(ctx context.Context, askProgress bool) {
	context.AfterFunc(ctx, func() { _ = s.conn.Conn().Close() })
	for clock.Sleep(ctx, time.Second) == nil {
		s.sendStatus(0, askProgress)
	}
}

// confirm lets the server discard the WAL before an LSN.
func (s *sender) confirm(lsn pglogrepl.LSN) {
	s.sendStatus(lsn, false)
	s.sendStatus(0, false)
}

// sendStatus confirms nothing if flushed is zero. After such a message the server also shuts down without
// waiting for our confirmation; pglogrepl cannot send one. If sending fails, so will receive.
func (s *sender) sendStatus(flushed pglogrepl.LSN, askProgress bool) {
	status := make([]byte, 34)
	status[0] = pglogrepl.StandbyStatusUpdateByteID
	binary.BigEndian.PutUint64(status[1:], s.received.Load())
	binary.BigEndian.PutUint64(status[9:], uint64(flushed))
	binary.BigEndian.PutUint64(status[25:], uint64(time.Since(postgresEpoch).Microseconds()))
	if askProgress {
		status[33] = 1
	}
	frame, _ := (&pgproto3.CopyData{Data: status}).Encode(nil)
	s.writing.Lock()
	defer s.writing.Unlock()
	_, _ = s.conn.Conn().Write(frame)
}

var postgresEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func (s *sender) close() { hangUp(s.conn) }
