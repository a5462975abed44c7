package crawl

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// commits observes one commit a second from a time on, each writing a time that differs from it as given.
func commits(d *offsetDetector, from time.Time, count int, difference func(i int) time.Duration) time.Time {
	for i := range count {
		d.observe(from.Add(difference(i)), from)
		from = from.Add(time.Second)
	}
	return from
}

func TestAnyZoneOffsetIsNoticedAndCleared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.IntRange(2, 56).Draw(t, "quarters")*rapid.SampledFrom([]int{-1, 1}).Draw(t, "sign")) * zoneStep
		delay := time.Duration(rapid.IntRange(0, 50).Draw(t, "seconds before the commit")) * time.Second
		var d offsetDetector
		now := commits(&d, noon, rapid.IntRange(0, 5).Draw(t, "commits on time"), func(int) time.Duration { return -delay })
		now = commits(&d, now, 700, func(int) time.Duration { return want - delay })
		require.Equal(t, want, d.Ahead)

		now = commits(&d, now, 1, func(int) time.Duration { return 0 })
		require.Equal(t, want, d.Ahead, "one row from another writer clears nothing")
		commits(&d, now, enoughCommits, func(int) time.Duration { return -delay })
		require.Zero(t, d.Ahead)
	})
}

func TestBackDatedRowsAreNoOffset(t *testing.T) {
	for name, difference := range map[string]func(i int) time.Duration{
		"an import with one date":     func(i int) time.Duration { return -9*time.Hour - time.Duration(i)*time.Second },
		"whole hours that vary":       func(i int) time.Duration { return -time.Duration(1+i%9) * time.Hour },
		"a day old":                   func(int) time.Duration { return -24 * time.Hour },
		"a steady delay":              func(int) time.Duration { return -97 * time.Minute },
		"a backlog that shrinks":      func(i int) time.Duration { return -2*time.Hour + time.Duration(i)*4*time.Second },
		"every other row is on time":  func(i int) time.Duration { return -time.Duration(i%2) * 9 * time.Hour },
		"now and then a future date":  func(i int) time.Duration { return time.Duration(i%50/49) * 9 * time.Hour },
		"a placeholder in year 2,200": func(int) time.Duration { return 174 * 365 * 24 * time.Hour },
	} {
		var d offsetDetector
		for i := range 1700 {
			commits(&d, noon.Add(time.Duration(i)*time.Second), 1, func(int) time.Duration { return difference(i) })
			require.Zero(t, d.Ahead, "%s, commit %d", name, i)
		}
	}
}

func TestOnlyUnequalOffsetsHoldCrawlsBack(t *testing.T) {
	column := func(columnType string, hours, commits int) tableOffset {
		return tableOffset{
			timeColumn: timeColumn{table: new(mysqldb.Table), Column: &mysqldb.Column{Type: columnType}},
			offset:     offset{Ahead: time.Duration(hours) * time.Hour, Exact: true, Commits: commits},
		}
	}
	for name, c := range map[string]struct {
		records, rows tableOffset
		margin        time.Duration
		problems      int
	}{
		"records behind":          {column("timestamp", -9, 3), column("timestamp", 0, 3), 9 * time.Hour, 1},
		"rows ahead":              {column("timestamp", 0, 0), column("timestamp", 9, 1), 9 * time.Hour, 1},
		"records ahead":           {column("timestamp", 9, 3), column("timestamp", 0, 3), 0, 1},
		"both ahead":              {column("timestamp", 9, 3), column("timestamp", 9, 3), 0, 0},
		"DATETIMEs of one zone":   {column("datetime", -5, 3), column("datetime", 0, 0), 0, 0},
		"DATETIMEs of two, alas":  {column("datetime", 0, 3), column("datetime", 9, 3), 9 * time.Hour, 1},
		"both off, and not alike": {column("timestamp", 1, 3), column("timestamp", 9, 3), 8 * time.Hour, 2},
	} {
		margin, findings := weighOffsets(c.records, c.rows)
		problems := 0
		for _, finding := range findings {
			if !finding.Warning {
				problems++
			}
		}
		assert.Equal(t, c.margin, margin, name)
		assert.Equal(t, c.problems, problems, name)
	}
}
