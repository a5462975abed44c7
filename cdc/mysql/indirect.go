package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// A session in statement format can change a captured table without naming it, through a trigger, view or function.

// belongsToApplication is false for the tables to which pt-heartbeat, pt-table-checksum and Amazon RDS write in statement format on purpose.
func belongsToApplication(table cdc.TableName) bool {
	return table.Name != "heartbeat" && table.Name != "checksums" && table.Schema != "mysql"
}

// ruleOutIndirect returns a gap if a statement that writes to other tables may have written to a captured one too.
//
// It only warns if the statement names no captured database and the user may not see the triggers, views and
// functions of those that it does name. Otherwise any application on the server could stop every source.
func (s *scanner) ruleOutIndirect(ctx context.Context, q query, targets []cdc.TableName, tokens []token) (err error) {
	const cause = "at %s, a session that logs statements instead of rows may have changed a captured table through %s; binlog_format must be ROW"
	captured := func(database string) bool { return len(s.tables.matching(cdc.TableName{Schema: database})) > 0 }
	if q.databases != nil && !slices.ContainsFunc(q.databases, captured) {
		return nil
	}
	if s.indirect == nil {
		s.indirect = map[string][]indirectWriter{}
	}
	databases := namedDatabases(string(q.schema), targets, tokens)
	for _, database := range databases {
		writers, known := s.indirect[database]
		if !known {
			if writers, err = loadIndirectWriters(ctx, s.layouts.db, database); err != nil {
				return err
			}
			s.indirect[database] = writers
		}
		for _, c := range writers {
			if c.usedBy(targets, tokens) {
				return cdc.Gap(cause, s.tx.start, fmt.Sprintf("%s %s.%s", c.kind, database, c.name))
			}
		}
		grant := fmt.Sprintf("GRANT SELECT, TRIGGER, EXECUTE ON %s.*", mysqlurl.Quote(database))
		switch {
		case writers != nil:
		case q.databases != nil || slices.ContainsFunc(databases, captured):
			gap := cdc.ProvisionalGap(cause+". If it did not, %s lets tailrace see that and go on", s.tx.start, "a trigger, view or function", grant)
			return &grantNeededError{gap, database}
		case !known:
			zerolog.Ctx(ctx).Warn().Stringer("at", s.tx.start).Str("fix", grant).
				Msg("a session in another database logs statements; tailrace cannot see whether triggers, views or functions there change captured tables")
		}
	}
	return nil
}

// grantNeededError is a gap that a GRANT on a database may end. It wraps a cdc.ProvisionalGap,
// which is the kind of gap that capture leaves by itself once Verify passes.
type grantNeededError struct {
	error
	database string
}

func (e *grantNeededError) Unwrap() error { return e.error }

// checkGranted returns the gap at which the last reader stopped, for as long as the user lacks the privileges that it asks for.
func (s *Source) checkGranted(ctx context.Context, db mysqlcatalog.Querier) error {
	needed := s.grantNeeded.Load()
	if needed == nil {
		return nil
	}
	if writers, err := loadIndirectWriters(ctx, db, needed.database); writers != nil || err != nil {
		return err
	}
	return needed
}

// mayCallFunction is false for a statement that only writes given values to a table, such as INSERT INTO t VALUES (1).
func mayCallFunction(tokens []token, target cdc.TableName) bool {
	for i, t := range tokens {
		if t.is("SELECT") || t.is("JOIN") || t.is("TABLE") || t.is("USING") { // it may read a view
			return true
		}
		if i == 0 || !t.is("(") {
			continue
		}
		before := tokens[i-1]
		if before.text != target.Name && !slices.ContainsFunc([]string{"VALUES", "VALUE", "IN", ",", "(", "="}, before.is) {
			return true
		}
	}
	return len(tokens) == maxTokens
}

// namedDatabases returns the session's database, and those of the tables that a statement writes and the functions that it calls.
func namedDatabases(session string, targets []cdc.TableName, tokens []token) []string {
	databases := []string{session}
	for _, table := range targets {
		databases = append(databases, table.Schema)
	}
	for i := 3; i < len(tokens); i++ {
		if tokens[i].is("(") && tokens[i-2].is(".") {
			databases = append(databases, tokens[i-3].text)
		}
	}
	return slices.DeleteFunc(databases, func(name string) bool { return name == "" })
}

// indirectWriter is a view, a function or a table with a trigger.
type indirectWriter struct{ kind, name string }

const throughTrigger, throughView, throughFunction = "a trigger on", "view", "function"

// usedBy reports whether a statement may run the trigger, view or function. Even reading a view counts, since that can call a function.
func (c indirectWriter) usedBy(targets []cdc.TableName, tokens []token) bool {
	if c.kind == throughTrigger {
		return slices.ContainsFunc(targets, func(t cdc.TableName) bool { return strings.EqualFold(t.Name, c.name) })
	}
	for i, t := range tokens {
		if strings.EqualFold(t.text, c.name) && (c.kind == throughView || i+1 < len(tokens) && tokens[i+1].is("(")) {
			return true
		}
	}
	return false
}

// loadIndirectWriters lists a database's triggers, views and functions. It returns nil if the user lacks the privileges to see them all.
func loadIndirectWriters(ctx context.Context, db mysqlcatalog.Querier, database string) ([]indirectWriter, error) {
	var privileges int
	err := db.QueryRowContext(ctx, `SELECT COUNT(DISTINCT PRIVILEGE_TYPE) FROM (
			SELECT GRANTEE, PRIVILEGE_TYPE FROM information_schema.USER_PRIVILEGES UNION
			SELECT GRANTEE, PRIVILEGE_TYPE FROM information_schema.SCHEMA_PRIVILEGES WHERE ? LIKE TABLE_SCHEMA) granted
		WHERE REPLACE(GRANTEE, '''', '') = CURRENT_USER() AND PRIVILEGE_TYPE IN ('SELECT', 'TRIGGER', 'EXECUTE')`, database).Scan(&privileges)
	if err != nil || privileges < 3 {
		return nil, err
	}
	writers := []indirectWriter{}
	var c indirectWriter
	err = mysqlcatalog.EachRow(ctx, db, `
		SELECT ?, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = ? UNION
		SELECT ?, TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ? UNION
		SELECT ?, ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = ? AND ROUTINE_TYPE = 'FUNCTION'`,
		[]any{throughTrigger, database, throughView, database, throughFunction, database}, []any{&c.kind, &c.name},
		func() { writers = append(writers, c) })
	return writers, err
}
