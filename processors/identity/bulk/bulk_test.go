package bulk_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/bulk"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

func generate(persons int) (orders [][]match.Record, truth map[string]int64) {
	truth = map[string]int64{}
	for order := range synth.Orders(synth.Options{Seed: 11, Persons: persons, Noise: 2}) {
		var records []match.Record
		for _, row := range order.Persons {
			if p, complete := person.Normalize(row.Raw); complete {
				id := strconv.FormatInt(row.ID, 10)
				truth[id] = row.Truth
				records = append(records, match.Record{
					PersonID: id, OrderID: strconv.FormatInt(order.ID, 10), Role: match.Role(row.Role), OrderedAt: order.OrderedAt, Person: p,
				})
			}
		}
		match.SetCoTravellers(records)
		orders = append(orders, records)
	}
	return orders, truth
}

func finish(load *bulk.Load) *bulk.Load {
	for load.Pending() > 0 {
		load.Round()
	}
	return load
}

func TestALoadKeepsEveryRecordAndResumes(t *testing.T) {
	orders, truth := generate(15_000)
	input := bulk.Input{Orders: slices.Values(orders), Thresholds: match.DefaultThresholds()}
	load := bulk.New(input)
	load.Round()
	load.Round()
	require.Positive(t, load.Pending())
	resumed := finish(bulk.Resume(input, load.State()))
	assert.Equal(t, finish(load).State(), resumed.State())

	var accuracy match.Accuracy[int64, int64]
	unpacked := map[string]match.Record{}
	for customer := range load.Customers() {
		for _, r := range customer.Records {
			owner, _ := load.CustomerOf(r.PersonID)
			require.Equal(t, customer.ID, owner)
			unpacked[r.PersonID] = r
			accuracy.Add(truth[r.PersonID], customer.ID)
		}
	}
	require.Len(t, unpacked, load.Len())
	for _, r := range slices.Concat(orders...) {
		require.Equal(t, r, unpacked[r.PersonID])
	}
	assert.Greater(t, accuracy.Precision(), 0.999)
	assert.Greater(t, accuracy.Recall(), 0.99)
}
