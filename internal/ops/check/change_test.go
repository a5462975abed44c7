package check_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/ops/check"
)

func TestAnOutageIsNoReasonToRefuseAConfig(t *testing.T) {
	downFor := func(checks int) []check.Subject {
		return []check.Subject{{Name: "source shop", Check: func(context.Context) ([]cdc.Finding, error) {
			if checks--; checks >= 0 {
				return nil, errors.New("connection refused")
			}
			return nil, nil
		}}}
	}
	assert.NoError(t, check.Change(t.Context(), downFor(9), downFor(9)), "it lasts")
	assert.NoError(t, check.Change(t.Context(), downFor(0), downFor(1)), "it ends during the checks")
	assert.ErrorContains(t, check.Change(t.Context(), downFor(0), downFor(9)), "connection refused", "only the new address fails")
}
