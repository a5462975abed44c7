package pgcopy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// A problem keeps `run` from starting only with a new sink. One that has run before
// waits for its fix, and is no reason to keep the other parts from running. So `check` alone tests that one.

func (k *Sink) checkAtStart(ctx context.Context) ([]cdc.Finding, error) { return k.check(ctx, false) }

func (k *Sink) survey(ctx context.Context) (notes []string, findings []cdc.Finding, err error) {
	findings, err = k.check(ctx, true)
	return nil, findings, err
}

// check tests the sink, but only if whether it has run before is as given.
func (k *Sink) check(ctx context.Context, hasRun bool) (findings []cdc.Finding, err error) {
	conn, err := k.Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.setting(), err)
	}
	defer closeConn(ctx, conn)
	if exists, err := tableExists(ctx, conn, k.ownTable("state")); err != nil || exists != hasRun {
		return nil, err
	}
	if findings, err = k.checkServer(ctx, conn); err != nil || len(findings) > 0 {
		return findings, err
	}
	state, err := k.readState(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.setting(), err)
	}
	described, err := k.catalog.Describe(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the tables of source %s: %w", k.settings.Source, err)
	}
	var tables []cdc.TableName
	cascades := map[cdc.TableName][]cdc.Cascade{}
	for _, info := range described {
		cascades[info.Name] = info.Cascades
		if k.Wants(info.Name) {
			tables = append(tables, info.Name)
		}
	}
	if findings, err = k.checkNames(ctx, conn, tables); err != nil || len(findings) > 0 {
		return findings, err
	}
	if findings, err = k.checkTables(ctx, conn, tables, state); len(findings) == 0 {
		findings = k.checkNeighbours(ctx, tables)
	}
	for _, table := range tables {
		findings = append(findings, k.uncapturedParents(table, func(name cdc.TableName) []cdc.Cascade { return cascades[name] })...)
	}
	return findings, err
}

// locks finds the copy's tables by their comments, since the state table may be locked too.
func (k *Sink) locks(ctx context.Context) ([]cdc.Finding, error) {
	var tables []string
	err := k.db.QueryRow(ctx, `SELECT ARRAY(
		SELECT objoid::regclass::text FROM pg_description WHERE classoid = 'pg_class'::regclass AND strpos(description, $1) > 0)`, k.noteStart()).Scan(&tables)
	if err != nil || len(tables) == 0 {
		return nil, err
	}
	return k.db.Locks(ctx, k.setting(), append(tables, k.stateTable())...)
}

const oldestVersion = 14

// checkServer tests what the sink needs before any table.
func (k *Sink) checkServer(ctx context.Context, conn *pgx.Conn) ([]cdc.Finding, error) {
	var (
		version  int
		readOnly bool
		encoding string
	)
	err := conn.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000, current_setting('transaction_read_only')::boolean,
		current_setting('server_encoding')`).Scan(&version, &readOnly, &encoding)
	switch {
	case err != nil:
		return nil, err
	case version < oldestVersion:
		return []cdc.Finding{{Problem: fmt.Sprintf("%s is PostgreSQL %d, and a copy needs %d or later", k.setting(), version, oldestVersion), Fix: "upgrade the server"}}, nil
	case readOnly:
		return []cdc.Finding{{Problem: k.setting() + " is read-only", Fix: "point it at the primary server"}}, nil
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return []cdc.Finding{{
			Problem: fmt.Sprintf("%s has the encoding %s, which cannot hold all text", k.setting(), encoding),
			Fix:     "CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0; and point it at that database",
		}}, nil
	}
	return k.checkSchema(ctx, conn, k.home)
}

// checkSchema reports what keeps the user from creating tables in a schema, or from creating the schema.
func (k *Sink) checkSchema(ctx context.Context, conn *pgx.Conn, schema string) ([]cdc.Finding, error) {
	var (
		user, database            string
		exists, mayUse, mayCreate bool
	)
	err := conn.QueryRow(ctx, `
		SELECT current_user, current_database(), n.oid IS NOT NULL,
		       coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE'), false), has_database_privilege(current_database(), 'CREATE')
		FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = $1::text`, schema).Scan(&user, &database, &exists, &mayUse, &mayCreate)
	switch {
	case err != nil:
		return nil, err
	case len(schema) > pgtable.MaxNameBytes || strings.HasPrefix(schema, "pg_"):
		return []cdc.Finding{{
			Problem: fmt.Sprintf("PostgreSQL allows no schema named %s: a name has at most %d bytes, and does not start with pg_", schema, pgtable.MaxNameBytes),
			Fix:     fmt.Sprintf("set sinks.%s.schema to another name", k.settings.Name),
		}}, nil
	case exists && !mayUse:
		return []cdc.Finding{pgdb.SchemaDenied(k.setting(), user, database, schema)}, nil
	case !exists && !mayCreate:
		return []cdc.Finding{{
			Problem: fmt.Sprintf("database %s of %s has no schema %s, and user %s may not create it", database, k.setting(), schema, user),
			Fix:     fmt.Sprintf("CREATE SCHEMA %s AUTHORIZATION %s;", pgdb.Quote(schema), pgdb.Quote(user)),
		}}, nil
	}
	return nil, nil
}

// checkNames reports tables that would share a name in the copy, and copies that the source would capture in turn.
func (k *Sink) checkNames(ctx context.Context, conn *pgx.Conn, tables []cdc.TableName) (findings []cdc.Finding, err error) {
	inSource, err := k.isSourceDatabase(ctx, conn)
	sources := map[cdc.TableName]cdc.TableName{}
	for _, table := range tables {
		name := k.Destination(table)
		if other, taken := sources[name]; taken {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("tables %s and %s would both be copied to %s", other, table, name),
				Fix:     fmt.Sprintf("remove sinks.%s.schema, or give one of them a sink of its own", k.settings.Name),
			})
		}
		if _, captured := k.source.Table(name.Schema, name.Name); captured && inSource {
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("%s is the source's own database, and the copy of %s would be %s, which the source captures", k.setting(), table, name),
				Fix:     fmt.Sprintf("point it at another database, or set sinks.%s.schema to a schema that is not captured", k.settings.Name),
			})
		}
		sources[name] = table
	}
	return findings, err
}

// checkNeighbours reports the tables whose names another sink would take in the same database.
func (k *Sink) checkNeighbours(ctx context.Context, tables []cdc.TableName) (findings []cdc.Finding) {
	for _, other := range k.neighbours {
		described, _ := other.catalog.Describe(ctx) // that sink's own check reports a source that is down
		taken := map[cdc.TableName]bool{}
		for _, info := range described {
			if other.Wants(info.Name) {
				taken[other.Destination(info.Name)] = true
			}
		}
		for _, table := range tables {
			if name := k.Destination(table); taken[name] {
				findings = append(findings, cdc.Finding{
					Problem: fmt.Sprintf("sinks %s and %s would both write to table %s of one database", other.settings.Name, k.settings.Name, name),
					Fix:     fmt.Sprintf("set sinks.%s.schema to another schema, or leave the table out of one sink's tables", k.settings.Name),
				})
			}
		}
	}
	return findings
}

func (k *Sink) isSourceDatabase(ctx context.Context, conn *pgx.Conn) (bool, error) {
	identifier, ok := k.catalog.(cdc.Identifier)
	if !ok || k.source.Engine() != config.Postgres {
		return false, nil
	}
	source, _, err := identifier.Identify(ctx)
	if err != nil {
		return false, err
	}
	var server, database string
	err = conn.QueryRow(ctx, `SELECT system_identifier::text, current_database() FROM pg_control_system()`).Scan(&server, &database)
	return server == source.Server && slices.Contains(source.Names, database), err
}

// checkTables tests each table of the copy that exists, and the schemas of the others.
func (k *Sink) checkTables(ctx context.Context, conn *pgx.Conn, tables []cdc.TableName, state storedState) (findings []cdc.Finding, err error) {
	var names []cdc.TableName
	for _, table := range tables {
		names = append(names, k.Destination(table))
	}
	found, err := pgtable.Read(ctx, conn, names...)
	checked := map[string]bool{k.home: true}
	for i := 0; err == nil && i < len(tables); i++ {
		stored := reclaim(found[names[i]], state.tables[tables[i]])
		more := k.refusal(tables[i], stored)
		switch {
		case more != nil:
		case stored.Exists:
			more, err = checkWrites(ctx, conn, stored)
		case !checked[stored.Schema]:
			checked[stored.Schema] = true
			more, err = k.checkSchema(ctx, conn, stored.Schema)
		}
		findings = append(findings, more...)
	}
	return findings, err
}

func checkWrites(ctx context.Context, conn *pgx.Conn, stored pgtable.Table) (findings []cdc.Finding, err error) {
	definition, recorded := stored.Recorded()
	if !recorded || len(definition.Key) > 0 && !definition.HasKey() {
		return nil, nil // the sink adds what is missing
	}
	definition.Exact, definition.Columns = true, slices.DeleteFunc(definition.Columns, func(c pgtable.Column) bool { return c.Dropped })
	var writer pgtable.Writer
	writer.Define(definition)
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) (err error) {
		findings, err = writer.Layout(stored).Check(ctx, tx)
		return err
	})
	return findings, err
}
