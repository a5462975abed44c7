package rowdiff

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func sideOf(rows []Fingerprint, readings *int) Side {
	return func(_ context.Context, visit func(Fingerprint)) error {
		*readings++
		for _, row := range rows {
			visit(row)
		}
		return nil
	}
}

// randomRow favours keys that lie close together, and the ends of the range.
func randomRow(r *rand.Rand) Fingerprint {
	keys := []uint64{r.Uint64(), r.Uint64(), r.Uint64N(100), math.MaxUint64 - r.Uint64N(100)}
	return Fingerprint{keys[r.IntN(len(keys))], r.Uint64()}
}

func TestDiffFindsExactlyTheKeysThatDiffer(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		var a, b []Fingerprint
		want, damage := map[uint64]bool{}, []int{5, 50, 1000}[r.IntN(3)]
		for range r.IntN(300) {
			row := randomRow(r)
			switch kind := r.IntN(damage); kind {
			case 0:
				a, want[row.Key] = append(a, row), true
			case 1:
				b, want[row.Key] = append(b, row), true
			case 2:
				a, b, want[row.Key] = append(a, row), append(b, Fingerprint{row.Key, r.Uint64()}), true
			case 3:
				a, b, want[row.Key] = append(a, row, row, row), append(b, row), true
			default:
				a, b = append(a, row), append(b, row)
			}
		}
		r.Shuffle(len(b), func(i, j int) { b[i], b[j] = b[j], b[i] })

		var got []uint64
		limits := Limits{Ranges: 2 + r.IntN(200), Listed: 1 + r.IntN(300), Remembered: r.IntN(400)}
		rows, err := Diff(t.Context(), sideOf(a, new(int)), sideOf(b, new(int)), limits, func(keys []uint64) error {
			got = append(got, keys...)
			return nil
		})
		require.NoError(t, err)
		require.EqualValues(t, len(a), rows, "seed %d", seed)
		require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(slices.Values(got)), "seed %d", seed)
	}
}

func TestDiffReadsSeldomAndReportsInPortions(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 0))
	rows := make([]Fingerprint, 20_000)
	for i := range rows {
		rows[i] = Fingerprint{r.Uint64(), r.Uint64()}
	}
	for lacking, mostReadings := range map[int]int{0: 1, 10: 2, len(rows): 6} {
		var readings, found int
		limits := Limits{Ranges: 1024, Listed: 4096, Remembered: 100}
		_, err := Diff(t.Context(), sideOf(rows, &readings), sideOf(rows[lacking:], new(int)), limits, func(keys []uint64) error {
			require.Less(t, len(keys), 4096+100)
			found += len(keys)
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, lacking, found)
		require.LessOrEqual(t, readings, mostReadings)
	}
}
