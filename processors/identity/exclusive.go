package identity

import (
	"context"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors"
)

// exclusive keeps other installations out of the store. Analytics in turn accepts only one store's customers.
func (p *Pipeline) exclusive() *processors.Exclusive {
	readCursor := func(ctx context.Context) (cursor stream.Cursor, err error) {
		var exists bool
		err = p.db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'identity_scanner')`).Scan(&exists)
		if exists {
			err = p.db.QueryRow(ctx, `SELECT cursor FROM identity_scanner`).Scan(&cursor)
		}
		return cursor, err
	}
	return &processors.Exclusive{Setting: "identity.store", DB: p.db.Pool, Follower: ScannerName, Source: p.source.Name, Cursor: readCursor}
}
