package capture

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestChunksConvergeOnAUsefulSize(t *testing.T) {
	finalSize := func(roundTrips, perRow time.Duration, rowBytes int) int {
		rows := firstChunkRows
		for range 50 {
			rows = nextLimit(rows, roundTrips+time.Duration(rows)*perRow, rows*rowBytes, 16_000_000)
		}
		return rows
	}
	assert.InDelta(t, 15_000, finalSize(0, 10*time.Microsecond, 200), 10, "by time")
	assert.InDelta(t, 16, finalSize(0, time.Millisecond, 1_000_000), 1, "by size")
	assert.Equal(t, 1000, finalSize(2*chunkTime, 10*time.Microsecond, 200), "when round trips alone take too long")
}
