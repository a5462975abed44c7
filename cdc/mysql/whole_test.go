package mysql

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestAGeneratedInvisibleKeyIsAKey(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t)
	db.Exec(dialect(db, "SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (v int); SET sql_generate_invisible_primary_key = OFF",
		"CREATE TABLE t (my_row_id bigint AUTO_INCREMENT PRIMARY KEY INVISIBLE, v int)") + "; INSERT INTO t VALUES (1), (1)")
	p := newPipe(t, db.URL, "t").start().sync()
	db.Exec("DELETE FROM t LIMIT 1")
	var keys []cdc.Row
	for _, event := range p.events() {
		keys = append(keys, event.Key)
	}
	require.Equal(t, []cdc.Row{`{"my_row_id":1}`, `{"my_row_id":2}`, `{"my_row_id":1}`}, keys)
	require.Equal(t, cdc.PrimaryKey, p.described("t", stream.Forever).KeyKind)
}

func TestOnlyAWriteToTheTableEndsAPause(t *testing.T) {
	t.Parallel()
	db := privateDB(t)
	db.Exec("CREATE TABLE bag (v int)")
	r := newPipe(t, db.URL, "bag").start().sync().opened.Load()
	conn, err := r.ownConn(t.Context())
	require.NoError(t, err)
	read := &consistentRead{r: r, conn: conn, table: cdc.TableName{Schema: db.Name, Name: "bag"}}
	defer read.Close()
	untouchedBy := func(statement string, cascades bool) bool {
		from, err := r.server.logEnd(t.Context(), conn)
		require.NoError(t, err)
		db.Exec(statement)
		to, err := r.server.logEnd(t.Context(), conn)
		require.NoError(t, err)
		db.Exec("INSERT INTO bag VALUES (0)")
		untouched, err := read.untouchedBetween(t.Context(), from.coordinates, to.coordinates, cascades)
		require.NoError(t, err)
		return untouched
	}
	require.True(t, untouchedBy("INSERT INTO t VALUES (1, 1)", false))
	require.False(t, untouchedBy("DELETE FROM t", true))
	require.False(t, untouchedBy("INSERT INTO bag VALUES (1)", false))
	require.False(t, untouchedBy("TRUNCATE bag", false))
	if !db.Server.MariaDB {
		require.False(t, untouchedBy("SET binlog_transaction_compression = ON; INSERT INTO bag VALUES (1), (1), (1), (1), (1), (1), (1), (1)", false))
	}
}
