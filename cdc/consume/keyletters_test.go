package consume_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestALetterGoesWhenItsKeySucceeds(t *testing.T) {
	t.Parallel()
	ctx, bus := t.Context(), newBus(t, testkit.InProcessNATS(t), time.Hour)
	all, queue, refusal := consume.DeadLettersOf(bus), consume.QueueOf(bus, "stage"), errors.New("refused")
	requireLetters := func(want ...string) {
		t.Helper()
		letters, err := all.List(ctx)
		require.NoError(t, err)
		var got []string
		for _, letter := range letters {
			got = append(got, letter.Consumer+" "+letter.Key)
		}
		require.ElementsMatch(t, want, got)
	}
	require.NoError(t, all.Add(ctx, consume.KeyLetter("stage", "old", refusal), consume.KeyLetter("stage-2", "old", refusal)))

	batches, done := make(chan func(consume.KeyLetters) error), make(chan error)
	background(t, func(ctx context.Context) error {
		return queue.Work(ctx, consume.Worker{
			Batch:   1,
			Pending: func(context.Context) ([]string, error) { return nil, nil },
			Handle: func(ctx context.Context, _ []string, letters consume.KeyLetters) error {
				select {
				case batch := <-batches:
					done <- batch(letters)
				case <-ctx.Done():
				}
				return nil
			},
		})
	})
	handle := func(batch func(consume.KeyLetters) error) {
		t.Helper()
		batches <- batch
		require.NoError(t, <-done)
	}
	require.NoError(t, queue.Send(ctx, numbered("batch", 1, 4)))

	handle(func(letters consume.KeyLetters) error { return letters.Succeed(ctx, []string{"old", "never refused"}) })
	requireLetters("stage-2 old")

	keys, causes := numbered("k", 1, 500), map[string]error{}
	for _, key := range keys {
		causes[key] = refusal
	}
	handle(func(letters consume.KeyLetters) error { return letters.Refuse(ctx, causes) })
	handle(func(letters consume.KeyLetters) error { return letters.Succeed(ctx, keys[1:]) })
	requireLetters("stage-2 old", "stage k1")

	handle(func(letters consume.KeyLetters) error { // another copy fails on newer data while this batch is under way
		return errors.Join(all.Add(ctx, consume.KeyLetter("stage", "k1", refusal)), letters.Succeed(ctx, keys))
	})
	requireLetters("stage-2 old", "stage k1")
}
