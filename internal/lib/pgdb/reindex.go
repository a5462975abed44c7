package pgdb

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Building an index from a full table takes a fraction of the time of adding its entries one by one. So a transaction that fills
// empty tables drops some of their indexes first, and builds them again at its end. Other sessions never see them missing,
// and a crash leaves them as they were. Readers of those tables wait meanwhile, but would find no row yet.

// selectRebuildable leaves out an index that could not be made again as it is, and one that a trigger or a foreign key may rely on.
const selectRebuildable = `
	SELECT c.oid::regclass::text, pg_get_indexdef(c.oid) FROM pg_class c
	WHERE c.oid = ANY(ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY($1::text[]::regclass[]))) AND relname = ANY($2::name[])
	AND relkind = 'i' AND reltablespace = 0 AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE') AND obj_description(c.oid, 'pg_class') IS NULL
	AND (SELECT NOT (indisunique OR indisclustered OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = indrelid)) FROM pg_index WHERE indexrelid = c.oid)`

// DropIndexes drops the named indexes of some tables in the present transaction, and returns the statements that create them. Run those before the commit.
// It drops none if the server refuses, or if another session is using their tables, as a backup or a report does.
//
// A name alone would not do: a user's table that was once called orders keeps an index called orders_customer_id_idx.
func DropIndexes(ctx context.Context, conn *pgx.Conn, tables, names []string) (definitions []string, err error) {
	var (
		name, definition string
		found            []string
	)
	rows, _ := conn.Query(ctx, selectRebuildable, tables, names)
	_, err = pgx.ForEachRow(rows, []any{&name, &definition}, func() error {
		found, definitions = append(found, name), append(definitions, definition)
		return nil
	})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	// This gives up before the server looks for deadlocks, so a transaction that is waiting for ours comes to no harm.
	_, err = conn.Exec(ctx, `
		SAVEPOINT indexes; SET LOCAL lock_timeout = '200ms'; DROP INDEX `+strings.Join(found, ", ")+`;
		SET LOCAL lock_timeout = `+lockTimeout+`; SET LOCAL maintenance_work_mem = '128MB'; RELEASE indexes`)
	if err == nil || CauseOf(err) == AboutServer {
		return definitions, err
	}
	_, err = conn.Exec(ctx, `ROLLBACK TO indexes; RELEASE indexes`)
	return nil, err
}
