package parallel

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachStepRunsOnce(t *testing.T) {
	for _, n := range []int{0, 1, chunk, chunk + 1, 2 * chunk, 10*chunk + 3} {
		runs := make([]int, n)
		For(n, func(i int) { runs[i]++ })
		assert.Equal(t, slices.Repeat([]int{1}, n), runs)
	}
}

func TestAPanicReachesTheCaller(t *testing.T) {
	defer func() { assert.Contains(t, recover(), "step 300") }()
	For(1000, func(i int) {
		if i == 300 {
			panic("step 300")
		}
	})
}
