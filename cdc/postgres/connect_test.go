package postgres

import (
	"io"
	"maps"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// listen serves each loopback connection by a function, and returns the address.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// behindProxy returns the database's URL through a proxy that, like those of some managed services, drops all
// start-up parameters but the essential ones, and gives its clients a cancel key of its own. Without "replication"
// among the essential ones, it acts like a connection pooler.
func behindProxy(t *testing.T, db *testkit.DB, essential string) string {
	address := listen(t, func(client net.Conn) {
		first, _ := pgproto3.NewBackend(client, client).ReceiveStartupMessage()
		startup, ok := first.(*pgproto3.StartupMessage)
		if !ok {
			return
		}
		server, err := net.Dial("tcp", db.Server.Addr)
		if err != nil {
			return
		}
		defer server.Close()
		maps.DeleteFunc(startup.Parameters, func(name, _ string) bool { return !strings.Contains(essential, name) })
		frame, _ := startup.Encode(nil)
		_, _ = server.Write(frame)
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		for frontend := pgproto3.NewFrontend(server, server); ; {
			message, err := frontend.Receive()
			if err != nil {
				return
			}
			if key, ok := message.(*pgproto3.BackendKeyData); ok {
				key.ProcessID = 1
			}
			frame, _ = message.Encode(frame[:0])
			_, _ = client.Write(frame)
		}
	})
	return strings.Replace(db.URL, db.Server.Addr, address, 1) + "?sslmode=disable"
}

func TestNoDefaultReachesOurSessionsEvenThroughAProxy(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, `CREATE TABLE t (id text[] PRIMARY KEY, at timestamptz, span interval, bytes bytea, ratio float8, class regclass, name text)`)
	writer, err := db.SQL.Conn(t.Context()) // it keeps the defaults that it started with
	require.NoError(t, err)
	defer writer.Close()
	defaults := []string{
		"TimeZone = 'Asia/Tokyo'", "DateStyle = 'German'", "IntervalStyle = 'iso_8601'", "bytea_output = 'escape'", "extra_float_digits = -10",
		"client_encoding = 'LATIN1'", "quote_all_identifiers = on", "array_nulls = off", "standard_conforming_strings = off",
		"default_transaction_read_only = on", "default_transaction_isolation = 'serializable'", "lock_timeout = 1", "idle_session_timeout = '10s'",
	}
	for _, setting := range defaults {
		_, err := writer.ExecContext(t.Context(), "ALTER DATABASE "+db.Name+" SET "+setting)
		require.NoError(t, err)
	}

	source := newSource(t, behindProxy(t, db, "user database replication"))
	require.Empty(t, check(t, source))
	r := startRigOn(t, db, source)
	_, err = writer.ExecContext(t.Context(), `INSERT INTO t SELECT ARRAY[id], '2024-02-29 12:00Z', '1 day', 'a', 0.123456789, 't', 'Żółć' FROM unnest(ARRAY[NULL, 'a', 'z']) id`)
	require.NoError(t, err)
	require.Empty(t, r.catchUp())

	var logged []cdc.Row
	for _, event := range r.recorder.Events() {
		logged = append(logged, event.After)
	}
	require.Equal(t, cdc.Row(`{"id":[null],"at":"2024-02-29T12:00:00Z","span":"1 day","bytes":"YQ==","ratio":0.123456789,"class":"public.t","name":"Żółć"}`), logged[0])
	require.ElementsMatch(t, logged, r.snapshot(1))
	var idleTimeout string
	require.NoError(t, r.reader.(*reader).db.QueryRow(t.Context(), "SHOW idle_session_timeout").Scan(&idleTimeout))
	require.Equal(t, "0", idleTimeout)
}

func TestCheckFindsAPoolerThatCannotReplicate(t *testing.T) {
	t.Parallel()
	source := newSource(t, behindProxy(t, testkit.Postgres(t, simpleTable), "user database"))
	require.Contains(t, requireFinding(t, check(t, source), "a replication connection does not").Fix, "pooler")
}

func TestSilentFirstHostIsPassedOver(t *testing.T) {
	t.Parallel()
	var tries atomic.Int32
	silent := listen(t, func(conn net.Conn) {
		tries.Add(1)
		_, _ = io.Copy(io.Discard, conn)
	})
	db := testkit.Postgres(t, simpleTable)
	source := newSource(t, strings.Replace(db.URL, db.Server.Addr, silent+","+db.Server.Addr, 1)+"?sslmode=disable&target_session_attrs=primary")
	require.Empty(t, check(t, source))
	waitedFor := tries.Load()

	r := startRigOn(t, db, source)
	r.Exec("INSERT INTO t VALUES (1)")
	require.Len(t, r.events(), 1)
	require.Len(t, r.snapshot(10), 1)
	require.Equal(t, waitedFor, tries.Load(), "later connections go to the host that answered")
}
