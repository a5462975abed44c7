package postgres

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestCatalogIsReadAgainAfterAnyChange(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, simpleTable, "CREATE DOMAIN code AS text")
	role, address := newRole(t, db, "")
	source := newSource(t, address, config.Table{Name: "*"})
	require.NoError(t, source.withShortConn(t.Context(), func(_ context.Context, conn querier) error {
		for _, statement := range []string{
			"ALTER TABLE t ADD c code", "ALTER DOMAIN code RENAME TO label", "ALTER TABLE t RENAME v TO w", "TRUNCATE t",
			"GRANT SELECT (id) ON t TO " + role, "GRANT pg_read_all_data TO " + role,
			"ALTER TABLE t ENABLE ROW LEVEL SECURITY", "ALTER ROLE " + role + " BYPASSRLS",
			"CREATE PUBLICATION tailrace_db FOR TABLE t", "ALTER PUBLICATION tailrace_db SET (publish = 'insert')", "ALTER PUBLICATION tailrace_db DROP TABLE t",
			"ALTER TABLE t DROP CONSTRAINT t_pkey", "CREATE TABLE u (id int) PARTITION BY LIST (id)", "CREATE TABLE part PARTITION OF u DEFAULT",
			"ALTER SCHEMA public RENAME TO elsewhere",
		} {
			before, err := source.currentCatalog(t.Context(), conn)
			require.NoError(t, err)
			db.Exec(statement)
			reused, err := source.currentCatalog(t.Context(), conn)
			require.NoError(t, err)
			read, err := source.readCatalog(t.Context(), conn)
			require.NoError(t, err)
			require.NotEqual(t, before.tables, read.tables, statement)
			require.Equal(t, read.tables, reused.tables, statement)
		}
		return nil
	}))
}

func TestPublicationLosesOnlyTheTableThatLeftTheConfig(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, simpleTable, "CREATE TABLE a (id int PRIMARY KEY)") // in one order by OID, and in the other by name
	r := startRig(t, db, config.Table{Name: "t"}, config.Table{Name: "a"})
	require.Empty(t, r.catchUp())
	r.stop()
	r.source = newSource(t, db.URL)
	require.NoError(t, r.start())
	require.Equal(t, []string{"t"}, db.Strings("SELECT tablename::text FROM pg_publication_tables"))
}
