package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRaceAlternatesAndTakesTheMedianOfRatios(t *testing.T) {
	var steps string
	scripted := func(name string, values ...float64) contender {
		return contender{name, func() measurement {
			value := values[0]
			values = values[1:]
			steps += "+"
			return func() result {
				steps += name
				if value == 0 {
					failf("broken")
				}
				return result{value: value, unit: "rows/s"}.notef("saw %g", value)
			}
		}}
	}
	entries := comparison{
		contenders: []contender{scripted("a", 10, 20, 90), {}, scripted("b", 2, 10, 30), scripted("c", 1, 0, 1)},
		backlog:    func() { steps += " backlog " },
	}.run(3)

	assert.Equal(t, "+++++++++ backlog abcabcab", steps)
	require.Len(t, entries, 3)
	assert.Equal(t, "| s | a | 20 rows/s (10–90) |  |  |  | saw 20 |", entries[0].row("s", entries[0]))
	assert.Equal(t, "| s | b | 10 rows/s (2–30) | 3× (2–5) |  |  | saw 10 |", entries[1].row("s", entries[0]))
	assert.Equal(t, "| s | c | failed |  |  |  |  |", entries[2].row("s", entries[0]))
}

func TestScoreCountsPairsOfCompleteRows(t *testing.T) {
	r := &environment{}
	defer r.close()
	sample := r.savePeople(10, func(yield func([]string) bool) {
		for _, p := range []struct{ id, birth, truth string }{
			{"1", "1980-01-01", "x"}, {"2", "1980-01-01", "x"}, {"3", "1980-01-01", "x"}, {"4", "1980-01-01", "y"}, {"5", "", "x"},
		} {
			yield([]string{p.id, "1", "", "", "Jan", "Nowak", "M", p.birth, "", "", "", "", "", "", p.truth})
		}
	})
	assert.Equal(t, "5 persons; precision 0.33333, recall 0.33333; 2 false and 2 missed pairs",
		sample.score(map[string]string{"1": "3", "2": "3", "4": "3", "5": "3"}))
}
