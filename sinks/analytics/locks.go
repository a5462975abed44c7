package analytics

import (
	"context"

	"github.com/tailrace/tailrace/cdc"
)

// Locks reports the other sessions that have locked the tables, or rows in them.
func (s *Sink) Locks(ctx context.Context) ([]cdc.Finding, error) {
	return s.db.Locks(ctx, setting, tableNames[:]...)
}
