package identity

import (
	"context"
	"errors"

	"github.com/tailrace/tailrace/cdc"
)

// locks reports the other sessions that have locked tables or rows of the store or of analytics.
// It takes the monitor's connections to the store, since the stages' own may all be waiting.
func (p *Pipeline) locks(ctx context.Context, monitored *Store) ([]cdc.Finding, error) {
	inStore, storeErr := monitored.db.Locks(ctx, "identity.store", storeTables...)
	inAnalytics, analyticsErr := p.sink.Locks(ctx)
	return append(inStore, inAnalytics...), errors.Join(storeErr, analyticsErr)
}
