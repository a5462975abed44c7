package identity

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
)

func TestAnalystsValuesOutlastAReloadInTwoTransactions(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sellGeneratedOrders(slices.Collect(synth.Orders(synth.Options{Seed: 5, Persons: 600})))
	r.runAll()
	tables := []string{"orders", "order_persons", "customers"}
	for _, table := range tables {
		r.analytics.Exec(`ALTER TABLE ` + table + ` ADD segment text; UPDATE ` + table + ` SET segment = 'of ' || id`)
	}
	r.reload(0, false)
	for _, table := range tables {
		require.Positive(t, r.analytics.Int(`SELECT count(*) FROM `+table))
		require.Empty(t, r.analytics.Strings(`SELECT id FROM `+table+` WHERE segment IS DISTINCT FROM 'of ' || id`), table)
	}
	require.Zero(t, r.analytics.Int(`SELECT count(*) FROM tailrace_kept_values`))
}
