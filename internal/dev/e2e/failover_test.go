package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// failoverPair is a ledger on a PostgreSQL primary, with a streaming standby. After failOver, the ledger is on the standby.
type failoverPair struct {
	*ledger
	standby *testkit.DB
	// link carries the standby's connections to the primary.
	link *testkit.Proxy
	// syncsSlots says that the standby keeps a copy of tailrace's slot, which PostgreSQL can do from version 17.
	syncsSlots bool
	app        *testkit.App
}

// newFailoverPair sets both servers up as docs/postgres.md says, as far as their version allows, and starts tailrace.
func newFailoverPair(t *testing.T, syncSlots bool) *failoverPair {
	p := &failoverPair{ledger: privateLedger(t, devdb.Postgres)}
	p.syncsSlots = syncSlots && p.Int("SELECT current_setting('server_version_num')::int") >= 17_00_00
	p.link = testkit.NewProxy(t, p.URL) // its URL includes the dbname, which slot synchronisation needs
	p.Exec("SELECT pg_create_physical_replication_slot('standby', true)")
	flags := []string{"--primary_conninfo=" + p.link.URL, "--primary_slot_name=standby", "--hot_standby_feedback=on"}
	if p.syncsSlots {
		flags = append(flags, "--sync_replication_slots=on")
	}
	p.standby = p.Standby(flags...)

	bothHosts := strings.Replace(p.URL, p.Server.Addr, p.Server.Addr+","+p.standby.Server.Addr, 1) + "?target_session_attrs=primary"
	p.app = testkit.NewApp(t, ledgerConfig(bothHosts, "sync_interval: 10ms")).Start()
	p.app.Wait()
	if p.syncsSlots {
		testkit.Eventually(t, "the standby has a lasting copy of the slot", func() bool {
			// The copy becomes lasting once tailrace has confirmed a record of the running transactions, and the standby
			// has looked again. Left alone, each of these three steps takes many seconds.
			p.Exec("SELECT pg_log_standby_snapshot()")
			p.app.Wait()
			p.standby.Exec("SELECT pg_reload_conf(), pg_sleep(0.5)")
			return p.standby.Int("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary") == 1
		})
	}
	return p
}

// holdCaptureBehindStandby has the primary send tailrace only what the standby already has.
func (p *failoverPair) holdCaptureBehindStandby() {
	p.Exec("ALTER SYSTEM SET synchronized_standby_slots = 'standby'")
	p.Exec("SELECT pg_reload_conf()")
	p.app.Wait()
}

func (p *failoverPair) awaitStandby() {
	end := p.String("SELECT pg_current_wal_lsn()::text")
	testkit.Eventually(p.t, "the standby has caught up", func() bool {
		return p.standby.String("SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn", end) == "true"
	})
}

// failOver kills the primary and promotes the standby.
func (p *failoverPair) failOver() {
	p.Server.Kill()
	p.link.Refuse()
	p.link.Resume()
	require.Equal(p.t, "true", p.standby.String("SELECT pg_promote(wait_seconds => 120)"))
	p.DB = p.standby
}

// Before version 17 a standby cannot have the slot, so the same failover must end in a gap that can be repaired.
func TestFailoverToAStandby(t *testing.T) {
	t.Parallel()
	p := newFailoverPair(t, true)
	if p.syncsSlots {
		p.holdCaptureBehindStandby()
	}
	stop := p.churn(1)
	p.awaitCommits(50)
	p.awaitConfirmed()

	// The primary dies with commits that never reached the standby. They must not be in the stream either.
	p.link.Stall()
	p.awaitCommits(20)
	p.Server.Kill()
	stop()
	p.failOver()
	p.Exec("UPDATE ledger SET version = version + 1")
	p.insert(5, 1)

	if !p.syncsSlots {
		p.requireRepairedBySnapshot(p.app, "is gone")
		return
	}
	p.requireExact(p.app)
	require.Zero(t, countOps(p.app.Tail("db"), "r"), "no snapshot was needed")
	p.app.Kill()
	p.insert(5, 1)
	p.requireExact(p.app.Start())
}

func TestFailoverToAStandbyWithoutTheSlot(t *testing.T) {
	t.Parallel()
	p := newFailoverPair(t, false)
	p.insert(10, 1)
	p.requireExact(p.app)
	p.awaitStandby()
	p.failOver()
	p.Exec("DELETE FROM ledger WHERE id < 4")
	p.requireRepairedBySnapshot(p.app, "is gone")
}

// Without synchronized_standby_slots, the stream can hold changes that the standby never got.
func TestFailoverToAStandbyBehindTheStream(t *testing.T) {
	t.Parallel()
	p := newFailoverPair(t, true)
	p.insert(10, 1)
	p.awaitStandby()
	p.link.Stall()
	p.insert(10, 1)
	p.requireExact(p.app)
	streamEnd := p.String("SELECT pg_current_wal_lsn()::text")

	// By the time that tailrace connects, the new primary has used the stream's last positions for other changes.
	p.app.Stop()
	p.failOver()
	for p.String("SELECT pg_current_wal_lsn() > $1::text::pg_lsn", streamEnd) != "true" {
		p.insert(100, 100)
	}
	cause := "is gone"
	if p.syncsSlots {
		cause = "promoted while behind"
	}
	p.requireRepairedBySnapshot(p.app.Start(), cause)
}

// synchronized_standby_slots holds back only the log. A snapshot's queries see commits that the standby lacks.
func TestFailoverDuringASnapshot(t *testing.T) {
	t.Parallel()
	p := newFailoverPair(t, true)
	if p.syncsSlots {
		p.holdCaptureBehindStandby()
	}
	p.link.Stall()
	p.insert(10, 1)
	ctx, cancel := context.WithCancel(t.Context())
	snapshot := p.app.Command(ctx, "snapshot", "db") // It cannot end while the log is held back.
	require.NoError(t, snapshot.Start())
	testkit.EventuallyEqual(t, 10, func() int { return countOps(p.app.Tail("db"), "r") })
	cancel()
	_ = snapshot.Wait() // It was killed, unless it had ended.

	p.failOver()
	p.insert(1, 1)
	if !p.syncsSlots {
		p.requireRepairedBySnapshot(p.app, "is gone")
		return
	}
	p.requireConverged(p.app)
}
