package identity

import (
	"context"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

// Building an index from a full table takes a fraction of the time of adding its entries one by one. So a first load drops
// the costliest indexes before it writes, and builds them again in the same transaction. Other sessions never see them
// missing, and a crash leaves them as they were. Readers of those tables wait meanwhile, but would find no customer yet.

// rebuiltIndexes are those that the migrations make on the tables that lockForRebuild names, apart from keys and small ones.
var rebuiltIndexes = []string{
	"identity_members_order_id_idx", "identity_members_profile_shelved_idx", "identity_members_fingerprint_idx",
	"identity_keys_key_idx", "identity_search_tokens_idx",
}

// fewestForRebuild is the least number of customers for which indexes are built anew.
const fewestForRebuild = 2000

// lockForRebuild gives up before the server looks for deadlocks, so a transaction that is waiting for the load comes to no harm.
const lockForRebuild = `
	DO $$ DECLARE usual text := current_setting('lock_timeout'); BEGIN
		SET LOCAL lock_timeout = '300ms';
		LOCK TABLE identity_members, identity_keys, identity_search;
		PERFORM set_config('lock_timeout', usual, true);
	EXCEPTION WHEN lock_not_available THEN END $$`

// dropIndexes queues the dropping of rebuiltIndexes, and returns the statements that create them. It leaves them all
// if another session is using their tables, as a backup does, and it leaves those that it could not create as they are.
func (tx *storeTx) dropIndexes(ctx context.Context) (definitions []string, err error) {
	tx.Queue(`SET LOCAL maintenance_work_mem = '128MB'`)
	tx.Queue(lockForRebuild)
	var (
		name, definition string
		names            []string
	)
	pgdb.Each(tx.Queue(`
		SELECT c.oid::regclass::text, pg_get_indexdef(c.oid) FROM pg_class c
		WHERE c.oid = ANY(ARRAY(SELECT to_regclass(name) FROM unnest($1::text[]) name)) AND reltablespace = 0 AND pg_has_role(relowner, 'USAGE')
		AND EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = 'identity_members'::regclass AND mode = 'AccessExclusiveLock')`, rebuiltIndexes),
		[]any{&name, &definition}, func() error {
			names, definitions = append(names, name), append(definitions, definition)
			return nil
		})
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	for _, name := range names {
		tx.Queue(`DROP INDEX ` + name)
	}
	return definitions, nil
}
