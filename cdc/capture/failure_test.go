package capture

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
)

func TestAnErrorThatKeepsComingBackInTheLogOffersASnapshot(t *testing.T) {
	var c capture
	fail := func(err error, position string) error {
		return c.recordFailure(err, Resume{LogPosition: position}, time.Now())
	}
	unreadable := logError{errors.New("unknown record")}
	require.Equal(t, unreadable, fail(unreadable, "1"))
	require.Zero(t, c.streak.minRunTime(), "one error may be an outage")
	for range 5 {
		require.Equal(t, unreadable, fail(unreadable, "1"))
	}
	require.Positive(t, c.streak.minRunTime())

	c.streak.since = time.Now().Add(-time.Minute)
	gap, _ := errors.AsType[*cdc.GapError](fail(unreadable, "1"))
	require.True(t, gap.Recheck)
	require.Equal(t, unreadable, fail(unreadable, "2"), "progress ends the streak")
}

func TestATableThatKeepsBeingSuspendedComesBackLessOften(t *testing.T) {
	c, now, name := recoveries{}, time.Now(), public("a")
	suspended := []tableState{{TableName: name}}
	for range immediateRecoveries {
		require.Len(t, c.due(suspended, nil, now), 1)
		c.add(name, now)
	}
	require.Empty(t, c.due(suspended, nil, now))
	require.Len(t, c.due(suspended, nil, now.Add(time.Minute)), 1)

	require.Empty(t, c.due(suspended, []cdc.Finding{{Problem: "of the server"}}, now.Add(time.Hour)))
	require.Empty(t, c.due(suspended, []cdc.Finding{{Table: name}}, now.Add(time.Hour)))
	require.Len(t, c.due(suspended, nil, now), 1, "a repair that the check can see takes effect at once")
}
