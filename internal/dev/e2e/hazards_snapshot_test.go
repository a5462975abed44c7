package e2e

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/mysql"
	"github.com/tailrace/tailrace/cdc/postgres"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// readChunks snapshots the ledger ten rows at a time, calls between after each chunk, and returns the number of rows.
func readChunks(t *testing.T, db *testkit.DB, between func()) (rows int) {
	settings := &config.Source{Name: "db", URL: db.URL, Tables: []config.Table{{Name: "ledger"}}}
	var source capture.Source
	var err error
	if db.Server.Engine == devdb.Postgres {
		source, err = postgres.New(settings)
	} else {
		source, err = mysql.New(settings)
	}
	require.NoError(t, err)
	reader, err := source.Open(t.Context(), capture.Resume{})
	require.NoError(t, err)
	defer reader.Close()

	for chunk := (capture.Chunk{Table: cdc.TableNames(settings)[0], Limit: 10}); ; {
		next, err := reader.Chunk(t.Context(), chunk, func(*capture.Table, *capture.Image) error { rows++; return nil })
		if errors.Is(err, capture.ErrNotVisible) {
			continue
		}
		require.NoError(t, err)
		require.Less(t, rows, 1000, "the snapshot does not end")
		if chunk.After = next; next == "" {
			return rows
		}
		between()
	}
}

func TestSnapshotEndsThoughInsertsOutrunIt(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		l := newLedger(t, engine)
		l.insert(35, 1)
		require.Equal(t, 35, readChunks(t, l.DB, func() { l.insert(20, 1) }), "later rows are left to the log")
	})
}

// A new collation changes no row, but a cursor from before it would skip some.
func TestSnapshotStartsOverWhenItsKeyIsOrderedAnew(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		newDB, collation, alter := testkit.MySQL, "utf8mb4_bin", "MODIFY id varchar(9) COLLATE utf8mb4_general_ci"
		if engine == devdb.Postgres {
			newDB, collation, alter = testkit.Postgres, `"C"`, "ALTER id TYPE citext" // not every build has ICU's collations
		}
		db := newDB(t, "CREATE TABLE ledger (id varchar(9) COLLATE "+collation+" PRIMARY KEY)")
		if engine == devdb.Postgres {
			db.Exec("CREATE EXTENSION citext")
		}
		for n := range 10 {
			db.Exec(fmt.Sprintf("INSERT INTO ledger VALUES ('B%d'), ('a%[1]d')", n))
		}
		require.Equal(t, 10+20, readChunks(t, db, sync.OnceFunc(func() { db.Exec("ALTER TABLE ledger " + alter) })))
	})
}
