package pgdb_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func open(t *testing.T, url string) *pgdb.DB {
	db, err := pgdb.Open(url, "")
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

// One client freezes between two statements, and one while the server is sending it a result.
func TestFrozenClientsLoseTheirLocks(t *testing.T) {
	server := testkit.Postgres(t, `CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 0), (2, 0)`)
	db := open(t, server.URL)
	freeze := func(id int) pgx.Tx {
		tx, err := db.Begin(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(t.Context()) })
		_, err = tx.Exec(t.Context(), `UPDATE t SET n = 100 WHERE id = $1`, id)
		require.NoError(t, err)
		return tx
	}
	idle, reading := freeze(1), freeze(2)
	rows, err := reading.Query(t.Context(), `SELECT repeat('x', 100000) FROM generate_series(1, 10000)`)
	require.NoError(t, err)
	defer rows.Close()

	require.NoError(t, db.Write(t.Context(), func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `UPDATE t SET n = n + 1`)
		return err
	}))
	rows.Close()
	require.Error(t, idle.Commit(t.Context()))
	require.Error(t, reading.Commit(t.Context()))
	require.Equal(t, []string{"1", "1"}, server.Strings(`SELECT n FROM t`))
}

func TestCheckSchemaNamesTheMissingPrivilege(t *testing.T) {
	server := testkit.Postgres(t, `CREATE ROLE analyst; REVOKE CREATE ON SCHEMA public FROM PUBLIC`)
	db := open(t, server.URL+"?role=analyst")
	findings, err := db.CheckSchema(t.Context(), "identity.store")
	require.NoError(t, err)
	require.Len(t, findings, 1)
	require.Contains(t, findings[0].Fix, server.Name)
	server.Exec(findings[0].Fix)
	findings, err = db.CheckSchema(t.Context(), "identity.store")
	require.NoError(t, err)
	require.Empty(t, findings)

	findings, err = open(t, server.URL+"?search_path=missing").CheckSchema(t.Context(), "identity.store")
	require.NoError(t, err)
	require.ErrorContains(t, cdc.Refusal(findings), "CREATE SCHEMA")
}

func TestABadURLIsNotQuoted(t *testing.T) {
	_, err := pgdb.Open("postgres://user:sec ret/word@host:port/db", "")
	require.Error(t, err)
	require.NotContains(t, err.Error(), "ret/")
}

func TestServerDefaultsNeitherCancelNorLoseAWrite(t *testing.T) {
	for configured, want := range map[string]string{"off": "local", "remote_apply": "remote_apply"} {
		server := testkit.Postgres(t)
		server.Exec(`ALTER DATABASE ` + server.Name + ` SET statement_timeout = '5s'; ALTER DATABASE ` + server.Name + ` SET synchronous_commit = ` + configured)
		var timeout, commit string
		row := open(t, server.URL).QueryRow(t.Context(), `SELECT current_setting('statement_timeout'), current_setting('synchronous_commit')`)
		require.NoError(t, row.Scan(&timeout, &commit))
		require.Equal(t, []string{"0", want}, []string{timeout, commit})
	}
}
