package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const partitionedTable = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
	CREATE TABLE t_a PARTITION OF t FOR VALUES FROM (0) TO (10)`

// Each statement is run on a published table. Its finding must name that table alone, and its fix must work.
func TestTableRulesAndTheirFixes(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, partitionedTable)
	role, address := newRole(t, db, "REPLICATION")
	db.Exec("GRANT SELECT ON t TO " + role)
	source := newSource(t, address)
	db.Exec(requireFinding(t, check(t, source), "does not exist").Fix)

	rules := map[string]string{
		"CREATE UNLOGGED TABLE t_b PARTITION OF t DEFAULT": "public.t_b is unlogged",
		"ALTER TABLE t_a REPLICA IDENTITY NOTHING":         "the replica identity of public.t_a",
		"ALTER TABLE t ENABLE ROW LEVEL SECURITY":          "row security on public.t",
		"REVOKE SELECT ON t FROM " + role:                  "may not read table public.t",
		"ALTER PUBLICATION tailrace_db DROP TABLE t":       "lacks table public.t",
	}
	if db.Int("SHOW server_version_num") >= 15_00_00 {
		rules["ALTER PUBLICATION tailrace_db SET TABLE t WHERE (id > 5)"] = "row filter"
	}
	for statement, problem := range rules {
		db.Exec(statement)
		finding := requireFinding(t, check(t, source), problem)
		require.Equal(t, tableT, finding.Table)
		require.True(t, finding.LogIntact || finding.LogIncomplete, "the changes that the log has are still published")
		db.Exec(finding.Fix)
		require.Empty(t, check(t, source), statement)
	}
}

func TestPartitionsThatTheLogDoesNotCover(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, partitionedTable, `CREATE FOREIGN DATA WRAPPER nowhere; CREATE SERVER far FOREIGN DATA WRAPPER nowhere;
		CREATE TABLE mixed (id int NOT NULL) PARTITION BY RANGE (id);
		CREATE FOREIGN TABLE mixed_far PARTITION OF mixed DEFAULT SERVER far;
		CREATE TABLE half (id int NOT NULL) PARTITION BY RANGE (id);
		CREATE TABLE half_a PARTITION OF half DEFAULT;
		ALTER TABLE ONLY half ADD PRIMARY KEY (id)`)
	require.ErrorContains(t, cdc.Refusal(check(t, newSource(t, db.URL, config.Table{Name: "mixed"}))), "public.mixed_far is a foreign table")

	half := newSource(t, db.URL, config.Table{Name: "half"})
	db.Exec(requireFinding(t, check(t, half), "public.half_a lacks the primary key").Fix)
	require.Empty(t, check(t, half))

	both := newSource(t, db.URL, config.Table{Name: "t"}, config.Table{Name: "t_a"})
	require.Equal(t, "t_a", requireFinding(t, check(t, both), "is a partition of public.t").Table.Name)
}

func TestFullIdentityOnTheRootOnly(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, partitionedTable, "ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'old')"))
	finding := requireFinding(t, check(t, r.source), "its partition public.t_a has not")
	require.True(t, finding.Warning)
	r.Exec(finding.Fix)
	require.Empty(t, check(t, r.source))
	r.Exec("UPDATE t SET v = 'new'")
	r.catchUp()
	require.Equal(t, cdc.Row(`{"id":1,"v":"old"}`), r.recorder.Events()[0].Before)
}

func TestRoleLimitsAndTheirFixes(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, simpleTable, "REVOKE EXECUTE ON FUNCTION pg_drop_replication_slot FROM PUBLIC")
	role, address := newRole(t, db, "REPLICATION CONNECTION LIMIT 2")
	db.Exec("ALTER TABLE t OWNER TO " + role + "; GRANT CREATE ON DATABASE " + db.Name + " TO " + role)
	source := newSource(t, address)
	findings := check(t, source)
	require.Len(t, findings, 2)
	for _, finding := range findings {
		db.Exec(finding.Fix)
	}
	require.Empty(t, check(t, source))
	r := startRigOn(t, db, source)
	r.Exec("INSERT INTO t VALUES (1)")
	require.Len(t, r.events(), 1)
}

func TestWALSenders(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres, "--max_wal_senders=0")
	db := testkit.NewDB(t, server, simpleTable)
	source := newSource(t, db.URL)
	requireNothingIsLeft := func() {
		_, err := source.Open(t.Context(), capture.Resume{})
		require.ErrorContains(t, err, "max_wal_senders")
		require.Zero(t, db.Int("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"))
		require.Zero(t, db.Int("SELECT count(*) FROM pg_publication"))
	}
	db.Exec(requireFinding(t, check(t, source), "max_wal_senders is 0").Fix)
	require.Equal(t, "10", db.String("SELECT setting FROM pg_file_settings WHERE name = 'max_wal_senders'"))
	requireNothingIsLeft()

	require.NoError(t, server.Restart(t.Context(), "--max_wal_senders=1"))
	neighbour := startRig(t, testkit.NewDB(t, server, simpleTable))
	require.Empty(t, check(t, neighbour.source), "its own reader has the only one")
	requireFinding(t, check(t, source), "the server has none free")
	requireNothingIsLeft()

	if db.Int("SHOW server_version_num") >= failoverVersion { // earlier versions cannot hold the log back for a standby
		db.Exec("SELECT pg_create_physical_replication_slot('db2')")
		require.NoError(t, server.Restart(t.Context(), "--synchronized_standby_slots=db2"))
		_, findings, err := source.Survey(t.Context())
		require.NoError(t, err)
		require.False(t, requireFinding(t, findings, "no standby reads slot db2").Warning)
	}
}

func TestFixesSuitManagedServices(t *testing.T) {
	t.Parallel()
	db := testkit.NewDB(t, testkit.PrivateServer(t, devdb.Postgres, "--wal_level=replica", "--max_slot_wal_keep_size=-1"), simpleTable)
	_, address := newRole(t, db, "")
	fixes := func() (all string) {
		for _, finding := range check(t, newSource(t, address)) {
			all += finding.Fix + "\n"
		}
		return all
	}
	require.Contains(t, fixes(), "ALTER SYSTEM SET wal_level")
	for role, want := range map[string]string{
		"cloudsqlsuperuser": "cloudsql.logical_decoding", "azure_pg_admin": "set wal_level to logical in the Azure", "rds_replication": "GRANT rds_replication TO",
	} {
		db.Exec("CREATE ROLE " + role)
		require.Contains(t, fixes(), want)
		require.NotContains(t, fixes(), "ALTER SYSTEM")
		db.Exec("DROP ROLE " + role)
	}
}
