package consume_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestBisectRefusesOnlyTheBadItemsAndKeepsTheOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOf(rapid.IntRange(-2, 9)).Draw(t, "items")
		bad := func(item int) bool { return item < 0 }
		var seen []int
		err := consume.Bisect(items, func(some []int) error {
			if slices.ContainsFunc(some, bad) {
				return cdc.Permanent(errors.New("refused"))
			}
			seen = append(seen, some...)
			return nil
		}, func(item int, _ error) error {
			require.True(t, bad(item))
			seen = append(seen, item)
			return nil
		})
		require.NoError(t, err)
		require.True(t, slices.Equal(items, seen))
	})
}

func TestDeadLettersAreSummedByConsumerAndCause(t *testing.T) {
	t.Parallel()
	letters := consume.DeadLettersOf(newBus(t, testkit.InProcessNATS(t), time.Hour))
	add := func(consumer string, keys []string, cause error) {
		var all []consume.DeadLetter
		for _, key := range keys {
			all = append(all, consume.KeyLetter(consumer, key, cause))
		}
		require.NoError(t, letters.Add(t.Context(), all...))
	}
	causes := func() (lines []string) {
		found, err := letters.Causes(t.Context())
		require.NoError(t, err)
		for _, cause := range found {
			lines = append(lines, fmt.Sprintf("%s: %d %s", cause.Consumer, cause.Count, cause.Error))
		}
		return lines
	}

	add("a", numbered("k", 1, 3), errors.New("too long"))
	add("a", numbered("k", 4, 4), errors.New("too short"))
	add("a-b", numbered("k", 1, 2), errors.New("refused"))
	require.ElementsMatch(t, []string{"a: 3 too long", "a: 1 too short", "a-b: 2 refused"}, causes())

	add("a-b", numbered("k", 1, 2500), cdc.WithDetail(errors.New("refused"), strings.Repeat("x", 8000)))
	require.Contains(t, causes(), "a-b: 2500 refused", "when there are too many to read them all")
}
