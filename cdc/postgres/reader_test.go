package postgres

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestChangesAreDecoded(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, `
		CREATE DOMAIN document AS jsonb;
		CREATE TABLE t (id int PRIMARY KEY, large text, a json, b document);
		ALTER TABLE t ALTER large SET STORAGE EXTERNAL`))
	r.Exec(`INSERT INTO t VALUES (1, repeat('x', 9000), ' null ', NULL);
		UPDATE t SET id = 2, a = NULL, b = 'null'; DELETE FROM t; TRUNCATE t`)
	r.Exec(`INSERT INTO t VALUES (3, 'null', '"null"', 'null')`)
	r.catchUp()

	events := r.recorder.Events()
	require.Len(t, events, 6)
	inserted, left, arrived, deleted, truncated := events[0], events[1], events[2], events[3], events[4]
	require.Equal(t, []string{"a"}, inserted.JSONNull)
	require.True(t, left.Moved)
	require.Equal(t, cdc.Row(`{"id":2,"a":null,"b":null}`), arrived.After)
	require.Equal(t, []string{"large"}, arrived.Unchanged)
	require.Equal(t, []string{"b"}, arrived.JSONNull)
	require.Equal(t, cdc.Row(`{"id":2}`), deleted.Before)
	require.Equal(t, cdc.Truncate, truncated.Op)
	require.True(t, truncated.TxEnd)
	require.Equal(t, inserted.Tx, truncated.Tx)
	require.NotEqual(t, inserted.Tx, events[5].Tx)

	r.snapshot(10)
	require.Equal(t, []string{"b"}, r.recorder.Events()[6].JSONNull)
}

func TestRowsFollowTheNameThatTheTableHadThen(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, simpleTable, "CREATE TABLE outbox (id int PRIMARY KEY)"), config.Table{Name: "t"}, config.Table{Name: "outbox"})
	r.catchUp()
	r.stop()
	r.Exec("INSERT INTO t VALUES (1)")
	r.Exec("ALTER TABLE t RENAME TO archive; INSERT INTO archive VALUES (2); INSERT INTO outbox VALUES (3)")
	require.NoError(t, r.start())
	require.Equal(t, []string{`c t {"id":1,"v":null}`, `c outbox {"id":3}`}, r.events())
	require.Equal(t, tableT, requireFinding(t, r.recorder.Suspensions(), "was renamed to public.archive").Table)
	require.Equal(t, tableT, requireFinding(t, r.catchUp(), "was dropped or renamed").Table)
}

// The hazard key_dropped runs the way round this that docs/postgres.md gives.
func TestPublishedTableCannotBeUpdatedWithoutAKey(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, simpleTable, "INSERT INTO t VALUES (1)"))
	r.Exec("ALTER TABLE t DROP CONSTRAINT t_pkey")
	_, err := r.SQL.Exec("UPDATE t SET id = 2")
	require.ErrorContains(t, err, "does not have a replica identity")
	requireFinding(t, r.catchUp(), "the primary key of public.t was dropped")
}

func TestLockedTableDoesNotKeepTheReaderFromOpening(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, simpleTable, "CREATE TABLE added (id int PRIMARY KEY)"))
	r.catchUp()
	r.stop()
	locking, err := r.SQL.Begin()
	require.NoError(t, err)
	defer locking.Rollback()
	_, err = locking.Exec("LOCK added IN SHARE MODE")
	require.NoError(t, err)

	r.source = newSource(t, r.URL, config.Table{Name: "t"}, config.Table{Name: "added"})
	require.NoError(t, r.start())
	requireFinding(t, r.catchUp(), "public.added could not be added to publication")
}

// A publication FOR ALL TABLES, unlike one that lists the table, does not keep it from being unlogged.
func TestTableThatWasUnloggedForAWhileIsReadAgain(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, simpleTable)
	db.Exec(fmt.Sprintf("CREATE PUBLICATION tailrace_db FOR ALL TABLES WITH (%s)", publicationOptions(db.Int("SHOW server_version_num"))))
	r := startRig(t, db)
	r.catchUp()
	r.Exec("TRUNCATE t")
	r.catchUp()
	require.Empty(t, r.recorder.Snapshots())
	r.Exec("ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (1); ALTER TABLE t SET LOGGED")
	require.Empty(t, r.catchUp())
	require.Equal(t, []cdc.TableName{tableT}, r.recorder.Snapshots())
}

// The server ends a replication connection from which it hears nothing for wal_sender_timeout.
func TestReaderReportsWhileItIsHeldUp(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, simpleTable))
	r.catchUp()
	_, err := r.recorder.ReadChunk(t.Context(), chunkFunc{do: func() {
		r.Exec("INSERT INTO t VALUES (1)") // Stream waits for this chunk, and reads nothing meanwhile
		replies := map[string]bool{}
		testkit.Eventually(t, "the server has had several replies", func() bool {
			replies[r.String("SELECT reply_time::text FROM pg_stat_replication WHERE pid = $1", r.reader.(*reader).log.pid)] = true
			return len(replies) > 3
		})
		require.Empty(t, r.recorder.Events())
	}}, capture.Chunk{})
	require.NoError(t, err)
	require.Len(t, r.events(), 1)
}

// chunkFunc is a Reader that runs a function in place of a chunk.
type chunkFunc struct {
	capture.Reader
	do func()
}

func (c chunkFunc) Chunk(context.Context, capture.Chunk, func(*capture.Table, *capture.Image) error) (string, error) {
	c.do()
	return "", nil
}

func TestChunkEndsAtItsByteLimit(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, simpleTable, "INSERT INTO t SELECT n, repeat('x', 300000) FROM generate_series(1, 300) n"))
	chunk := capture.Chunk{Table: tableT, Limit: 50_000, MaxBytes: 1_000_000}
	rows, next, err := r.readChunk(chunk)
	require.NoError(t, err)
	require.Len(t, rows, 4)
	r.Exec("ALTER TABLE t ADD added int") // this would wait for ever if the query were still running

	chunk.After = next
	rows, _, err = r.readChunk(chunk)
	require.NoError(t, err)
	require.EqualValues(t, 5, rows[0].Get("id").Int())
}

func TestSnapshotOutlivesTheTableThatItsKeyNames(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, `CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE t (id regclass PRIMARY KEY); INSERT INTO t VALUES ('a'), ('b')`))
	_, next, err := r.readChunk(capture.Chunk{Table: tableT, Limit: 1})
	require.NoError(t, err)
	r.Exec("DROP TABLE a")
	rows, _, err := r.readChunk(capture.Chunk{Table: tableT, Limit: 1, After: next})
	require.NoError(t, err)
	require.Equal(t, []cdc.Row{`{"id":"public.b"}`}, rows)
}

func TestChunksOfADomainKeyUseTheIndex(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, `CREATE TYPE size AS ENUM ('small'); CREATE DOMAIN checked AS size; CREATE DOMAIN code AS text COLLATE "POSIX";
		CREATE TABLE t (a checked, b code, PRIMARY KEY (a, b)); INSERT INTO t SELECT 'small', n FROM generate_series(1, 3000) n; ANALYZE t`))
	reader := r.reader.(*reader)
	table, err := reader.loadTable(t.Context(), reader.db, tableT)
	require.NoError(t, err)
	q, err := reader.newKeyQuery(t.Context(), table)
	require.NoError(t, err)
	s := q.chunk(table.Columns, capture.Chunk{Limit: 10}, resumeKey{After: rowKey{"a": "small", "b": "5"}, Last: rowKey{"a": "small", "b": "999"}})
	conn, err := r.source.connect(t.Context())
	require.NoError(t, err)
	defer hangUp(conn.PgConn())
	plan := conn.PgConn().ExecParams(t.Context(), "EXPLAIN (FORMAT JSON) "+s.sql, s.args, s.argTypes, nil, nil).Read()
	require.NoError(t, plan.Err)
	require.Contains(t, string(plan.Rows[0][0]), "Index Cond")
	require.NotContains(t, string(plan.Rows[0][0]), "Sort")
}

func TestErrorsQuoteNoRow(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, `CREATE TYPE surname AS ENUM ('Nowak', 'Lis'); CREATE TABLE t (id surname PRIMARY KEY); INSERT INTO t VALUES ('Nowak'), ('Lis')`))
	_, next, err := r.readChunk(capture.Chunk{Table: tableT, Limit: 1})
	require.NoError(t, err)
	r.Exec("ALTER TYPE surname RENAME VALUE 'Nowak' TO 'Kot'")
	_, _, err = r.readChunk(capture.Chunk{Table: tableT, Limit: 1, After: next})
	require.ErrorContains(t, err, "22P02")
	require.NotContains(t, err.Error(), "Nowak")

	shutdown := &pgconn.PgError{Code: "57P01", Message: "terminating connection due to administrator command"}
	require.Equal(t, shutdown, withoutValues(shutdown))
}

func TestTextThatTheServerCannotConvert(t *testing.T) {
	t.Parallel()
	// good is text in the encoding, as an escape string, and each of bad is a character that has no equivalent in UTF-8.
	for _, c := range []struct {
		encoding, good, want string
		bad                  [2]string
	}{
		{"SQL_ASCII", `\305\274`, "ż", [2]string{`\351`, `\350`}},
		{"WIN1250", `\277\200`, "ż€", [2]string{`\201`, `\203`}},
		{"EUC_JP", `\305\354\216\261\217\260\241`, "東ｱ丂", [2]string{`\251\241`, `\251\242`}},
	} {
		db := testkit.Postgres(t)
		require.NoError(t, db.Server.Exec(t.Context(), "", "DROP DATABASE "+db.Name+" WITH (FORCE)"))
		require.NoError(t, db.Server.Exec(t.Context(), "", "CREATE DATABASE "+db.Name+" TEMPLATE template0 ENCODING "+c.encoding))
		db.Exec(fmt.Sprintf(`CREATE TYPE label AS ENUM (E'%s');
			CREATE TABLE t (id text PRIMARY KEY, doc json, list text[], label label, secret text);
			DO $$ BEGIN EXECUTE format('ALTER TABLE t ADD %%I text', E'%s'); END $$`, c.bad[0], c.good))
		r := startRig(t, db, config.Table{Name: "t", Exclude: []string{"secret"}})
		for _, bad := range c.bad {
			r.Exec(fmt.Sprintf(`INSERT INTO t VALUES (E'a%[1]s', E'{"k": "%[1]s%[2]s"}', ARRAY[E'%[1]s'], E'%[3]s', E'%[1]s', E'%[2]s.%[1]s')`, bad, c.good, c.bad[0]))
		}
		require.Empty(t, r.catchUp())
		_, err := r.reader.Define(t.Context())
		require.NoError(t, err)

		events := r.recorder.Events()
		require.Len(t, events, 2, c.encoding)
		require.NotEqual(t, events[0].Key, events[1].Key)
		for _, event := range events {
			require.True(t, strings.HasPrefix(event.Key.Get("id").Str, "a\uFFFD"))
			_, rest, _ := strings.Cut(string(event.After), ",")
			require.Equal(t, strings.NewReplacer("?", "\uFFFD", "GOOD", c.want).Replace(`"doc":{"k":"?GOOD"},"list":["?"],"label":"?","GOOD":"GOOD.?"}`), rest)
		}
		require.ElementsMatch(t, []cdc.Row{events[0].After, events[1].After}, r.snapshot(1))
	}
}
