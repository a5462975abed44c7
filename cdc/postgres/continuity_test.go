package postgres

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// writePast fills the server's WAL with something that is not captured, until it has passed an LSN.
func writePast(db *testkit.DB, lsn string) {
	for db.String("SELECT pg_current_wal_lsn() > $1::text::pg_lsn", lsn) != "true" {
		db.Exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 100000))")
	}
}

// confirm has the server discard all that the stream holds.
func (r *rig) confirm() {
	r.catchUp()
	r.stop()
	position := r.recorder.Resume().LogPosition
	require.NoError(r.t, r.start())
	r.reader.Release(position)
	testkit.Eventually(r.t, "the slot is confirmed", func() bool {
		return r.Int("SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1 AND confirmed_flush_lsn >= $2::text::pg_lsn", r.source.slot, position) == 1
	})
	// Advancing a slot, even by nothing, has it saved to disk.
	r.stop()
	require.NoError(r.t, r.source.withShortConn(r.t.Context(), r.source.freeSlot))
	r.Exec("SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)", r.source.slot, position)
	require.NoError(r.t, r.start())
}

func TestRestoredServer(t *testing.T) {
	t.Parallel()
	const first, lost, other = "INSERT INTO t VALUES (1, 'first')", "INSERT INTO t VALUES (2, 'lost')", "INSERT INTO t VALUES (3, 'other')"
	// Each case has a database on the one server. Its statements run before the backup, after it, and after the restore.
	cases := []struct {
		name                    string
		before, after, restored string
		confirmed               bool
		gap                     string
	}{
		{name: "rows are lost", before: first, after: lost, gap: "no longer has the stream's last transaction"},
		{name: "rows are replaced", before: first, after: lost, restored: other, confirmed: true, gap: "no longer has the stream's last transaction"},
		{name: "the table was idle", before: first, restored: other, gap: "a transaction at"},
		{name: "the table was idle and the slot confirmed", before: first, restored: other, confirmed: true, gap: "a transaction at"},
		{name: "the table was never written", restored: other, gap: "a transaction at"},
		{name: "the table stays idle", before: first},
	}
	server := testkit.PrivateServer(t, devdb.Postgres, "--autovacuum=off")
	rigs := make([]*rig, len(cases))
	for i, c := range cases {
		rigs[i] = startRig(t, testkit.NewDB(t, server, simpleTable))
		rigs[i].Exec(c.before)
		if c.confirmed {
			rigs[i].confirm()
		}
		rigs[i].catchUp()
		rigs[i].stop()
	}
	restore := testkit.BackUpDisk(t, server)
	// On PostgreSQL 14 the log has empty transactions too. So the filler, and all barriers, come from a database of their own.
	bystander := testkit.NewDB(t, server)
	for i, c := range cases {
		rigs[i].Exec(c.after)
	}
	bystander.Exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 1000000))")
	end := bystander.String("SELECT pg_current_wal_lsn()::text")
	for _, r := range rigs {
		require.NoError(t, r.start(), "a restart is no gap")
		r.awaitLog(end)
		r.stop()
	}
	end = bystander.String("SELECT pg_current_wal_lsn()::text")

	restore()
	require.ErrorContains(t, rigs[0].start(), "which this server's WAL does not contain")
	for i, c := range cases {
		rigs[i].Exec(c.restored)
	}
	writePast(testkit.NewDB(t, server), end)
	for i, c := range cases {
		r := rigs[i]
		if c.gap == "" {
			require.NoError(t, r.start(), c.name)
			r.Exec(other)
			require.Equal(t, []string{`c t {"id":1,"v":"first"}`, `c t {"id":3,"v":"other"}`}, r.events())
			r.stop()
			continue
		}
		require.ErrorContains(t, r.source.Verify(t.Context(), r.recorder.Resume()), c.gap, c.name)
		_, err := r.source.Open(t.Context(), r.recorder.Resume())
		require.ErrorContains(t, err, c.gap, c.name)
		require.True(t, cdc.IsGap(err))
	}

	// Point-in-time recovery ends in a promotion, after which the positions are reused on another timeline.
	restore("standby.signal")
	rigs[0].Exec("SELECT pg_promote()")
	writePast(rigs[0].DB, end)
	require.ErrorContains(t, rigs[0].start(), "which this server's WAL does not contain")
}

// awaitLog waits, without writing to the log, until the reader has passed an LSN.
func (r *rig) awaitLog(position string) {
	lsn, err := parsePosition(position)
	require.NoError(r.t, err)
	testkit.Eventually(r.t, "the reader has passed "+position, func() bool {
		require.NoError(r.t, context.Cause(r.running))
		return r.reader.(*reader).handedOver.Load() >= uint64(lsn)
	})
}

func TestCrashesAndUpgradesAreNoGap(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres)
	r := startRig(t, testkit.NewDB(t, server, simpleTable))
	r.Exec("INSERT INTO t VALUES (1)")
	r.confirm()
	r.Exec("INSERT INTO t VALUES (2)")
	r.catchUp()
	// This is what a kill of tailrace leaves: the stream ends in an event, not in a checkpoint.
	r.Exec("INSERT INTO t VALUES (3)")
	r.events()
	afterEvent := r.recorder.Restart(t.Context(), r.source.settings)
	require.NotEmpty(t, afterEvent.Resume().Tx)
	r.stop()
	server.Kill()
	require.NoError(t, server.Restart(t.Context()))

	// The first release kept no fingerprint in its events, and no last transaction in its checkpoints, even in the middle of one.
	oldEvent, oldMidway, oldCheckpoint := afterEvent.Resume(), afterEvent.Resume(), r.recorder.Resume()
	oldEvent.Last.Fingerprint, oldMidway.Last, oldCheckpoint.Last = "", capture.Transaction{}, capture.Transaction{}
	for _, from := range []capture.Resume{afterEvent.Resume(), oldEvent, oldMidway, r.recorder.Resume()} {
		require.NoError(t, r.source.Verify(t.Context(), from))
		require.NotNil(t, r.source.proven.Load())
	}
	require.NoError(t, r.startFrom(oldCheckpoint))
	r.catchUp()
	r.stop()
	require.NoError(t, r.start())
	r.Exec("INSERT INTO t VALUES (4)")
	require.Len(t, r.events(), 4)
}

func TestSlotOlderThanTheStreamsOwnIsAGap(t *testing.T) {
	from := capture.Resume{LogPosition: "0/500", Last: capture.Transaction{ID: slotCreated + "0/300"}}
	_, err := planProof(from, 0x200, timelines{current: 1}, 0x900)
	require.ErrorContains(t, err, "the slot is older")

	plan, err := planProof(from, 0x400, timelines{current: 1}, 0x900)
	require.NoError(t, err)
	require.Equal(t, proof{start: 0x400, end: 0x500}, plan)
}

// PostgreSQL before 18 fails for ever at a change that was made while the publication did not exist. Later versions skip the change.
func TestLogThatCannotBeDecodedEndsInAGap(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, simpleTable))
	r.catchUp()
	r.stop()
	r.Exec("DROP PUBLICATION tailrace_db")
	r.Exec("INSERT INTO t VALUES (1)")
	if r.Int("SHOW server_version_num") >= 18_00_00 {
		require.NoError(t, r.start())
		requireFinding(t, r.catchUp(), "no longer in publication")
		return
	}
	testkit.Eventually(t, "the reader gives up", func() bool {
		err := r.start() // the proof may read as far as that change, or else Stream does
		if err == nil {
			<-r.running.Done()
			r.stop()
			err = context.Cause(r.running)
		}
		require.ErrorContains(t, err, `publication "tailrace_db" does not exist`)
		return cdc.IsGap(err)
	})
}
