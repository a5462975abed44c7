package postgres

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausesFollowTheRateOfChanges(t *testing.T) {
	t.Parallel()
	const rowBytes, buffer = 300, 256 << 10
	// settled simulates a server that sends rows evenly, and returns the longest pause of the later reads.
	settled := func(p pace, rowsASecond int) (longest time.Duration) {
		between := time.Second / time.Duration(rowsASecond)
		for read := range 100 {
			waited := max(p.pause, between)
			n := min(rowBytes*int(waited/between), buffer)
			if p = p.after(n, n == buffer, waited); read >= 50 {
				longest = max(longest, p.pause)
			}
		}
		return longest
	}
	for _, from := range []pace{{}, {pause: longestPause}} {
		require.Zero(t, settled(from, 1000))
		require.Equal(t, firstPause, settled(from, 10_000))
		require.Equal(t, longestPause, settled(from, 80_000))
	}
	require.Zero(t, pace{pause: longestPause}.after(buffer, true, longestPause), "more is waiting")
}
