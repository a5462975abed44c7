package synth_test

import (
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/person"
)

func TestOrdersAreRepeatableAndFitADatabase(t *testing.T) {
	for _, generate := range []func(synth.Options) iter.Seq[synth.Order]{synth.Orders, synth.NoisyRecords} {
		options := synth.Options{Seed: 1, Persons: 5000, Noise: 3}
		orders := slices.Collect(generate(options))
		require.Equal(t, orders, slices.Collect(generate(options)))
		options.Seed++
		require.NotEqual(t, orders, slices.Collect(generate(options)))

		var rows int64
		for i, order := range orders {
			require.EqualValues(t, i+1, order.ID)
			for _, p := range order.Persons {
				rows++
				require.Equal(t, rows, p.ID)
				if p.BirthDate != "" {
					_, err := time.Parse(time.DateOnly, p.BirthDate)
					require.NoError(t, err)
				}
			}
		}
		assert.InDelta(t, 5000, rows, 20)
	}
}

func TestHouseholdsHoldTheHardCases(t *testing.T) {
	var twins, namesakes, incomplete int
	for order := range synth.Orders(synth.Options{Seed: 1, Persons: 20_000}) {
		for i, a := range order.Persons {
			if _, complete := person.Normalize(a.Raw); !complete {
				incomplete++
				continue
			}
			for _, b := range order.Persons[:i] {
				if a.Truth != b.Truth && a.BirthDate == b.BirthDate {
					twins++
				}
				if a.Truth != b.Truth && a.FirstName == b.FirstName && a.LastName == b.LastName {
					namesakes++
				}
			}
		}
	}
	assert.Greater(t, twins, 20)
	assert.Greater(t, namesakes, 20)
	assert.InDelta(t, 400, incomplete, 200)
}
