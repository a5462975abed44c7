package mysql

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

var systemDatabases = []string{"information_schema", "mysql", "mysql_innodb_cluster_metadata", "performance_schema", "sys"}

// shadowName matches the tables that gh-ost and pt-online-schema-change make beside the one that they
// alter. Capturing them would publish each row twice, and with the columns that the table's entry excludes.
var shadowName = regexp.MustCompile(`^_.+_(gho|ghc|del|new|old)$`)

// patternDatabases returns the databases of the config's patterns. Each may itself be a pattern.
func (s *Source) patternDatabases() (databases []string) {
	for _, pattern := range s.settings.Patterns() {
		databases = append(databases, cmp.Or(pattern.Schema, s.settings.DefaultSchema()))
	}
	slices.Sort(databases)
	return slices.Compact(databases)
}

func isPattern(database string) bool { return config.Table{Schema: database}.IsPattern() }

// listMatching returns the tables that only a pattern stands for, as far as the user can see them.
func (s *Source) listMatching(ctx context.Context, db mysqlcatalog.Querier, srv server) ([]cdc.TableName, error) {
	const query = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')"
	var (
		all   []cdc.TableName
		table cdc.TableName
		named = newTableSet(cdc.TableNames(s.settings), srv.foldsCase())
	)
	list := func(query string, args ...any) error {
		return mysqlcatalog.EachRow(ctx, db, query, args, []any{&table.Schema, &table.Name}, func() {
			_, hasEntry := named.find([]byte(table.Schema), []byte(table.Name))
			if !hasEntry && !slices.Contains(systemDatabases, table.Schema) && !shadowName.MatchString(table.Name) {
				all = append(all, table)
			}
		})
	}
	var err error
	if databases := s.patternDatabases(); slices.ContainsFunc(databases, isPattern) {
		err = list(query)
	} else {
		for i := 0; i < len(databases) && err == nil; i++ {
			err = list(query+" AND TABLE_SCHEMA = ?", databases[i])
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list the tables: %w", err)
	}
	return cdc.Matching(s.settings, all), nil
}

// checkPatterns finds what would keep the patterns from seeing some tables.
func (c *checker) checkPatterns(ctx context.Context) error {
	settings := c.source.settings
	for _, entry := range slices.Concat(settings.Patterns(), settings.Except) {
		name := cmp.Or(entry.Schema, settings.DefaultSchema()) + "." + entry.Name
		if c.server.variables["lower_case_table_names"] == "1" && name != strings.ToLower(name) {
			c.refuse(fmt.Sprintf("the server keeps names in lower case, so %s matches no table", name),
				fmt.Sprintf("write it as %s in sources.%s", strings.ToLower(name), settings.Name))
		}
	}
	// The catalog hides the tables that the user may not read. Asking for a table that does
	// not exist shows whether there can be any: only a user who may read them all is told that it is missing.
	const absent = "tailrace_check"
	for _, database := range c.source.patternDatabases() {
		_, err := c.db.ExecContext(ctx, "SELECT 1 FROM "+mysqlcatalog.Quote(strings.ReplaceAll(database, "*", "x"), absent)+" LIMIT 0")
		if !mysqlcatalog.IsDenied(err) {
			continue
		}
		on := mysqlurl.Quote(strings.ReplaceAll(database, "*", "%")) + ".*"
		if database == "*" {
			on = "*.*"
		}
		finding := c.lacking("SELECT", on)
		finding.Problem += ", so the patterns leave out any table there that it may not read"
		finding.Warning, finding.LeftOut = true, true
		c.findings = append(c.findings, finding)
	}
	return nil
}
