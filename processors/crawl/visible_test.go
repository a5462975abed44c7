package crawl

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/schemas"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// whileInvisible starts work while a statement is logged but waits for a semi-synchronous replica.
func whileInvisible(t *testing.T, db *testkit.DB, statement string, work func() error) {
	semiSync := func(state string) {
		set := "SET GLOBAL rpl_semi_sync_source_timeout = 600000, rpl_semi_sync_source_enabled = " + state
		if db.Server.MariaDB {
			set = strings.ReplaceAll(set, "source", "master")
		}
		db.Exec(set)
	}
	var running sync.WaitGroup
	defer running.Wait()
	semiSync("ON")
	defer semiSync("OFF")
	running.Go(func() {
		_, err := db.SQL.Exec(statement)
		assert.NoError(t, err)
	})
	testkit.EventuallyEqual(t, 1, func() int {
		return db.Int("SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'")
	})
	db.Exec("SET GLOBAL log_output = 'TABLE'; SET sql_log_bin = 0; TRUNCATE mysql.general_log; SET sql_log_bin = 1; SET GLOBAL general_log = ON")
	defer db.Exec("SET GLOBAL general_log = OFF")
	var finished atomic.Bool
	running.Go(func() {
		defer finished.Store(true)
		assert.NoError(t, work())
	})
	// Work that waits asks the server one thing again and again. Work that does not wait finishes, and has missed the row.
	testkit.Eventually(t, "the work waits or finishes", func() bool {
		return finished.Load() || db.Int(`SELECT COALESCE(MAX(n), 0) FROM (SELECT COUNT(*) n FROM mysql.general_log
			WHERE argument NOT LIKE '%general_log%' GROUP BY thread_id, argument) repeats`) >= 30
	})
}

func TestLoggedButInvisibleCommitsAreNotMissed(t *testing.T) {
	for name, flags := range map[string][]string{"GTIDs": nil, "file positions": {"--loose-gtid-mode=OFF"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.NewDB(t, testkit.PrivateServer(t, devdb.MySQL, flags...), schemas.Analyzer, schemas.Console)
			if db.Server.MariaDB {
				db.Exec("SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC")
			} else {
				db.Exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
			}
			testInvisibleCommits(t, db)
		})
	}
}

func testInvisibleCommits(t *testing.T, db *testkit.DB) {
	const (
		queue = "INSERT INTO summary_wishlist_products (id, mall_id, input_type, input, crawl_status, updated_at) VALUES "
		crawl = "INSERT INTO products (mall_id, mall_product_id, crawl_created_at) VALUES "
	)
	ctx, job := t.Context(), openJob(t, db.URL, allTables, "")
	var loaded *matcher
	start := func() (err error) {
		if loaded, err = job.newLiveMatcher(ctx); err != nil {
			return err
		}
		return loaded.runOnce(ctx, loaded.checkAll)
	}
	created := func(table, row string) []cdc.Event {
		return []cdc.Event{{Op: cdc.Create, Seq: 1, Table: cdc.TableName{Schema: db.Name, Name: table}, After: cdc.Row(row)}}
	}

	db.Exec("SET time_zone = '+00:00';" + queue + "(1, 1, 'asin', 'B1', 1, '2026-01-01')")
	whileInvisible(t, db, crawl+"(1, 'B1', '2026-01-03')", start)
	require.Equal(t, []string{"1"}, succeeded(db, "summary_wishlist_products"), "a row at the start")
	whileInvisible(t, db, queue+"(2, 1, 'asin', 'B1', 1, '2026-01-01')", start)
	require.Equal(t, []string{"1", "2"}, succeeded(db, "summary_wishlist_products"), "a record at the start")

	db.Exec("SET time_zone = '+00:00';" + queue + "(3, 1, 'asin', 'B3', 1, '2026-01-01')")
	row := created("products", `{"mall_id":1,"input_type":"asin","mall_product_id":"B3","crawl_created_at":"2026-01-03T00:00:00Z"}`)
	record := created("summary_wishlist_products", `{"id":3,"mall_id":1,"input_type":"asin","input":"B3","crawl_status":1,"updated_at":"2026-01-01T00:00:00Z"}`)
	require.NoError(t, loaded.applyRows(ctx, row, stream.Cursor{}))
	whileInvisible(t, db, crawl+"(1, 'B3', '2026-01-03')", func() error {
		return loaded.runOnce(ctx, func(ctx context.Context) error { return loaded.applyRecords(ctx, record) })
	})
	assert.Equal(t, []string{"1", "2", "3"}, succeeded(db, "summary_wishlist_products"), "a record just after its row")
}
