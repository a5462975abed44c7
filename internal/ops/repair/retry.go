package repair

import (
	"context"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/processors/crawl"
)

// Retry gives a dead letter's work back to its consumer and removes the letter.
// If the work fails again, the letter comes back.
func (k Kit) Retry(ctx context.Context, letter consume.DeadLetter) error {
	if err := k.Check(letter.Consumer); err != nil {
		return err
	}
	if err := k.resubmit(ctx, letter); err != nil {
		return fmt.Errorf("retry %s: %w", letter.ID, err)
	}
	return k.Drop(ctx, letter)
}

func (k Kit) resubmit(ctx context.Context, letter consume.DeadLetter) error {
	if stage, isStage := stageNamed(letter.Consumer); isStage {
		return k.Store.ReplayKeys(ctx, k.Bus, stage, []string{letter.Key})
	}
	if letter.Consumer == crawl.Name && letter.Key != "" {
		return k.Crawl.Retry(ctx, letter.Key)
	}
	if letter.Table == (cdc.TableName{}) {
		return fmt.Errorf("%s; drop it instead", letter.Error)
	}
	stream := k.Bus.Stream(letter.Source)
	if letter.Consumer != crawl.Name {
		// The row may have changed since, so the Scanner must get it from the source, not from the letter.
		return stream.Requests().Snapshot(ctx, letter.Table)
	}
	event, err := cdc.ParseEvent(letter.Seq, letter.Event)
	if letter.Event == nil {
		event, err = stream.History().Event(ctx, letter.Seq)
	}
	if err != nil {
		return err
	}
	return k.Crawl.Replayer().Replay(ctx, []cdc.Event{event})
}

// Drop gives a dead letter up, and erases the data in it.
func (k Kit) Drop(ctx context.Context, letter consume.DeadLetter) error {
	return consume.DeadLettersOf(k.Bus).Drop(ctx, letter)
}
