package postgres

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// service is a managed PostgreSQL. Its users have no superuser and no ALTER SYSTEM, so they need other fixes.
type service struct {
	// roles exist only on this service.
	roles []string
	// place says where its users change a server setting.
	place string
	// logicalWAL is the step that turns on logical replication, if that is not setting wal_level.
	logicalWAL string
	// replicationRole, if set, is granted instead of the REPLICATION attribute.
	replicationRole string
	// replicationStep, if set, is what to do where SQL cannot let a role replicate.
	replicationStep string
}

var services = []service{
	{
		roles: []string{"rds_superuser", "rds_replication", "rdsadmin"}, place: "the RDS parameter group (on Aurora, the cluster's)",
		logicalWAL: "set rds.logical_replication to 1", replicationRole: "rds_replication",
	},
	{roles: []string{"alloydbsuperuser"}, place: "the AlloyDB instance's flags", logicalWAL: "set alloydb.logical_decoding to on"},
	{roles: []string{"cloudsqlsuperuser"}, place: "the Cloud SQL instance's flags", logicalWAL: "set cloudsql.logical_decoding to on"},
	{roles: []string{"azure_pg_admin"}, place: "the Azure server's parameters"},
	{
		roles: []string{"neon_superuser"}, place: "the Neon project's settings", logicalWAL: "enable logical replication",
		replicationStep: "connect as a role that was created in Neon's console, CLI or API",
	},
	{roles: []string{"supabase_admin"}, place: "the Supabase project's Postgres config"},
}

func serviceRoles() (roles []string) {
	for _, service := range services {
		roles = append(roles, service.roles...)
	}
	return roles
}

// service returns the zero value for a server on which ALTER SYSTEM works.
func (s server) service() service {
	for _, service := range services {
		if slices.ContainsFunc(service.roles, func(role string) bool { return slices.Contains(s.ServiceRoles, role) }) {
			return service
		}
	}
	if !s.MayAlterSystem {
		return service{place: "the server's configuration"}
	}
	return service{}
}

// The methods below each return a fix in the form that this server accepts.

func (s server) enableLogicalWAL() string {
	if service := s.service(); service.place != "" {
		return fmt.Sprintf("%s in %s, then restart the server", cmp.Or(service.logicalWAL, "set wal_level to logical"), service.place)
	}
	return "ALTER SYSTEM SET wal_level = logical; -- then restart PostgreSQL"
}

// raise is for a limit that is used up, and takes a restart to change.
func (s server) raise(setting string, present int) string {
	value := present + 10
	if service := s.service(); service.place != "" {
		return fmt.Sprintf("set %s to %d in %s, then restart the server", setting, value, service.place)
	}
	return fmt.Sprintf("ALTER SYSTEM SET %s = %d; -- then restart PostgreSQL", setting, value)
}

func (s server) limitSlotWAL() string {
	if service := s.service(); service.place != "" {
		return fmt.Sprintf("set max_slot_wal_keep_size to 51200 (in MB; as much as the disk can spare) in %s", service.place)
	}
	return "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf(); -- run them one at a time, and allow as much as the disk can spare"
}

func (s server) grantReplication() string {
	if role := s.service().replicationRole; role != "" {
		return fmt.Sprintf("GRANT %s TO %s;", role, pgdb.Quote(s.User))
	}
	return cmp.Or(s.service().replicationStep, fmt.Sprintf("ALTER ROLE %s REPLICATION;", pgdb.Quote(s.User)))
}
