package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// oddWarehouse returns a database for copies whose defaults would garble values.
func oddWarehouse(t *testing.T) *testkit.DB {
	db := testkit.Postgres(t)
	for _, setting := range []string{"timezone = 'Asia/Kathmandu'", "datestyle = 'SQL, DMY'", "intervalstyle = sql_standard", "array_nulls = off"} {
		db.Exec("ALTER DATABASE " + db.Name + " SET " + setting)
	}
	return db
}

// hazardSinks copies each hazard's tables into a schema of its name. Without a database there are no copies.
func hazardSinks(hazards []*hazard, copies *testkit.DB) string {
	if copies == nil {
		return ""
	}
	var config strings.Builder
	config.WriteString("sinks:\n")
	for i, h := range hazards {
		fmt.Fprintf(&config, "  copy%d: {source: %s, schema: %[2]s, postgres: %q}\n", i, h.name, copies.URL)
	}
	return config.String()
}

func (h *hazard) judgeCopy(t *testing.T, copies *testkit.DB) {
	if copies == nil {
		return
	}
	for _, table := range h.tables {
		testkit.Copied{Source: h.db, Table: table, Copy: copies, Schema: h.name}.RequireEqual(t)
	}
}
