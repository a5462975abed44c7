package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// server holds the settings and privileges that capture depends on.
type server struct {
	// Started is when the server process started, which tells it from any other, even from a copy of its disk.
	Started  string
	Version  int
	User     string
	Database string
	// Encoding is the database's, and Multibyte tells whether one of its characters can take several bytes.
	Encoding  string
	Multibyte bool

	WALLevel    string
	WALKeepSize string
	MaxSenders  int
	MaxSlots    int
	FreeSlots   int
	Standby     bool
	// AbsentStandbys are the slots in synchronized_standby_slots that no standby is reading.
	AbsentStandbys []string

	MayReplicate bool
	MayCreate    bool
	// ConnectionLimit is the role's, or -1 if it has none.
	ConnectionLimit int
	// DeniedFunctions are those that capture calls and the role may not execute.
	DeniedFunctions []string

	// ServiceRoles are the roles that tell which managed service this is, if any. See service.
	ServiceRoles   []string
	MayAlterSystem bool
}

// The versions, as server_version_num gives them, that bring something tailrace uses.
const (
	oldestVersion    = 14_00_00
	failoverVersion  = 17_00_00
	generatedVersion = 18_00_00
)

// logs reports whether the log carries a column's values.
func (s server) logs(c column) bool {
	return c.Generated == "" || c.Generated == "s" && s.Version >= generatedVersion
}

func loadServer(ctx context.Context, db querier) (server, error) {
	rows, _ := db.Query(ctx, `
		SELECT pg_postmaster_start_time()::text, current_setting('server_version_num')::int, current_user::text, current_database()::text,
		       getdatabaseencoding()::text, pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) > 1,
		       current_setting('wal_level'), coalesce(current_setting('max_slot_wal_keep_size', true), ''),
		       current_setting('max_wal_senders')::int, current_setting('max_replication_slots')::int,
		       current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots), pg_is_in_recovery(),
		       ARRAY(SELECT name FROM regexp_split_to_table(lower(current_setting('synchronized_standby_slots', true)), '[ ,"]+') name
		              WHERE name <> '' AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = name AND active)),
		       rolsuper OR rolreplication OR EXISTS (
		           SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
		       has_database_privilege(current_database(), 'CREATE'), CASE WHEN rolsuper THEN -1 ELSE rolconnlimit END,
		       ARRAY(SELECT oid::regprocedure::text FROM pg_proc
		              WHERE proname IN ('pg_logical_emit_message', 'pg_create_logical_replication_slot', 'pg_drop_replication_slot', 'pg_terminate_backend', 'pg_control_system')
		                AND pronamespace = 'pg_catalog'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE') ORDER BY 1),
		       ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname = ANY ($1)),
		       current_setting('allow_alter_system', true) IS DISTINCT FROM 'off'
		  FROM pg_roles WHERE rolname = current_user`, serviceRoles())
	srv, err := pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[server])
	if err != nil {
		return srv, fmt.Errorf("read the server's settings: %w", err)
	}
	return srv, nil
}

// fewestConnections covers a reader's pool, its replication connection and one short connection beside them.
const fewestConnections = poolSize + 2

// check returns what is wrong with the server and the role, whatever the tables.
func (s server) check(hasSlot bool) (findings []cdc.Finding) {
	user := pgdb.Quote(s.User)
	if s.WALLevel != "logical" {
		findings = append(findings, refuse(s.enableLogicalWAL(), "wal_level is %s, and must be logical", s.WALLevel))
	}
	if s.Standby {
		findings = append(findings, refuse("point the url at the primary, or list all hosts and add ?target_session_attrs=primary",
			"the server is a standby, and capture needs the primary"))
	}
	if !s.MayReplicate {
		findings = append(findings, refuse(s.grantReplication(), "role %s may not use replication", s.User))
	}
	if s.MaxSenders == 0 {
		findings = append(findings, refuse(s.raise("max_wal_senders", s.MaxSenders), "max_wal_senders is 0, and tailrace needs one"))
	}
	if !hasSlot && s.FreeSlots < 1 {
		findings = append(findings, refuse(s.raise("max_replication_slots", s.MaxSlots), "all replication slots are taken, and tailrace needs one"))
	}
	if s.ConnectionLimit >= 0 && s.ConnectionLimit < fewestConnections {
		findings = append(findings, refuse(fmt.Sprintf("ALTER ROLE %s CONNECTION LIMIT %d;", user, 2*fewestConnections),
			"role %s may have %d connections, and a source needs %d", s.User, s.ConnectionLimit, fewestConnections))
	}
	for _, function := range s.DeniedFunctions {
		findings = append(findings, refuse(fmt.Sprintf("GRANT EXECUTE ON FUNCTION %s TO %s;", function, user),
			"role %s may not call %s", s.User, function))
	}
	if s.WALKeepSize == "-1" {
		findings = append(findings, warn(s.limitSlotWAL(),
			"max_slot_wal_keep_size is unlimited, so a long outage of tailrace could fill the server's disk"))
	}
	return findings
}

// checkStandbys explains a log that has fallen silent: the server sends a failover slot only what those standbys have received.
func (s server) checkStandbys() (findings []cdc.Finding) {
	for _, slot := range s.AbsentStandbys {
		findings = append(findings, refuse("start that standby, or remove its slot from synchronized_standby_slots and reload the configuration",
			"no standby reads slot %s, which is in synchronized_standby_slots, so the server holds changes back from tailrace", slot))
	}
	return findings
}
