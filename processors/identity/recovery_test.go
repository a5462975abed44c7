package identity

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

func TestAReplayDecidesOnlyWhatIsPending(t *testing.T) {
	r := newRig(t, doubtful)
	r.thresholds.Review = 999
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	before := r.dump()
	keys := r.store.Strings(`SELECT profile FROM identity_profiles`)
	replay := func() {
		_, err := r.Replay.replayKeys(r.ctx, Stage2, keys)
		require.NoError(t, err)
		r.runAll()
	}
	r.thresholds.Review = 1 // a second evaluation would now merge them
	r.replayEverything()
	replay()
	require.Equal(t, before, r.dump())

	r.makeAllPending(Stage2)
	for _, key := range keys {
		require.NoError(t, r.Pending.park(r.ctx, Stage2, key))
	}
	r.runAll()
	require.Equal(t, before, r.dump())
	replay()
	require.Equal(t, r.customerOf(1), r.customerOf(2))
}

func TestOnlyCommitsThatCanBeRedoneSkipTheDisk(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, maria)
	r.scan(len(r.events))
	require.NoError(t, r.Pending.park(r.ctx, Stage1, "2"))
	r.store.Exec(`
		CREATE TABLE commits (n serial, work text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO commits (work) VALUES (OLD.stage || ' ' || (current_setting('synchronous_commit') <> 'off')); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER note AFTER DELETE ON identity_owed INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`)
	for _, order := range []string{"1", "2"} {
		_, err := r.handle(r.ctx, Stage1, []string{order})
		require.NoError(t, err)
	}
	r.step(Stage2, 10)
	require.Equal(t, []string{"1 false", "1 true", "2 true", "2 true"}, r.store.Strings(`SELECT work FROM commits ORDER BY n`))
}

func TestACommitOfStage1ThatACrashLosesIsDoneAgain(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres, "--autovacuum=off", "--wal_writer_delay=10s", "--bgwriter_delay=10s")
	r := newRigOn(t, testkit.NewDB(t, server), testkit.Postgres(t), "")
	// The server may happen to write its log just before the crash. Another order then gets the chance.
	for order, lost := int64(1), false; !lost; order++ {
		require.Less(t, order, int64(10), "no crash has lost a commit")
		r.sell(order, jan)
		r.scan(len(r.events))
		r.step(Stage1, 1)
		server.Kill()
		require.NoError(t, server.Restart(r.ctx))
		r.db.Reset()
		lost = r.store.Int(`SELECT count(*) FROM identity_members WHERE order_id = $1`, fmt.Sprint(order)) == 0
		r.runAll()
		r.requireConsistent()
	}
}

func TestACopyWithTheOldMappingLeavesTheWorkPending(t *testing.T) {
	r := newRig(t, "")
	old := newRigOn(t, r.store, r.analytics, "sold_status: Paid")
	r.sell(1, jan)
	r.scan(2)
	_, _, err := r.scanner.beginScan(r.ctx)
	require.NoError(t, err)

	_, err = old.handle(r.ctx, Stage1, []string{"1"})
	require.ErrorIs(t, err, errOtherMapping)
	require.False(t, cdc.IsPermanent(err))
	r.step(Stage1, 1)
	r.step(Stage2, 1)
	_, err = old.handle(r.ctx, Analytics, []string{orderKey("1")})
	require.ErrorIs(t, err, errOtherMapping)
	r.runAll()
	r.requireConsistent()
}

func TestAnotherJoinColumnAsksForASnapshot(t *testing.T) {
	r := newRig(t, "")
	var asked []cdc.TableName
	snapshot := func(_ context.Context, tables ...cdc.TableName) error {
		asked = append(asked, tables...)
		return nil
	}
	require.NoError(t, r.scanner.followLayout(r.ctx, snapshot))
	require.Empty(t, asked)

	r.settings.Persons.OrderID = "booking_id"
	require.Error(t, r.scanner.followLayout(r.ctx, func(context.Context, ...cdc.TableName) error { return context.Canceled }))
	require.NoError(t, r.scanner.followLayout(r.ctx, snapshot))
	require.NoError(t, r.scanner.followLayout(r.ctx, snapshot))
	require.Equal(t, []cdc.TableName{ordersTable, personsTable}, asked)

	r.sell(1, jan)
	r.scan(2)
	r.settings.Persons = nil
	require.NoError(t, r.scanner.followLayout(r.ctx, snapshot))
	require.Zero(t, r.store.Int(`SELECT count(*) FROM identity_persons`))
}

func TestABatchThatOutlastsItsTransactionIsHalved(t *testing.T) {
	const limit = 20 * time.Millisecond
	r := newRig(t, "")
	keys := []string{"1", "2", "3", "4", "5"}
	work, err := inHalves(keys, limit, func(keys []string) (work workList, err error) {
		err = r.write(r.ctx, func(tx *storeTx) error {
			for len(keys) > 2 { // until the server hangs up
				tx.Queue(`SET LOCAL idle_in_transaction_session_timeout = 1`)
				err := tx.flush(r.ctx)
				if time.Sleep(limit); err != nil {
					return err
				}
			}
			for _, key := range keys {
				work.add(Analytics, key, origin{})
			}
			return nil
		})
		return work, err
	})
	require.NoError(t, err)
	require.Equal(t, keys, work.keys(Analytics))
}

func TestOnlyAForeignKeysActionsCascade(t *testing.T) {
	for reference, want := range map[string]cascades{
		"`orders` (`id`)": {},
		"`orders` (`id`) ON DELETE RESTRICT ON UPDATE CASCADE": {renumbers: true},
		"`shop`.`orders` (`id`) ON DELETE SET NULL":            {deletes: true},
		"`orders` (`id`) ON DELETE CASCADE ON UPDATE CASCADE":  {deletes: true, renumbers: true},
		"`old_orders` (`id`) ON DELETE CASCADE":                {},
	} {
		definition := "CREATE TABLE `p` (\n  CONSTRAINT `a` FOREIGN KEY (`order_id`) REFERENCES " + reference +
			",\n  CONSTRAINT `b` FOREIGN KEY (`agent`) REFERENCES `agents` (`id`) ON DELETE CASCADE\n) ENGINE=InnoDB"
		require.Equal(t, want, cascadesIn(mysqlcatalog.ParseForeignKeys(definition), "orders"), reference)
	}
}
