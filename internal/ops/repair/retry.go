package repair

import (
	"context"
	"fmt"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
)

// Retry gives a dead letter's work back to its consumer and removes the letter.
// If the work fails again, the letter comes back.
func (k Kit) Retry(ctx context.Context, letter consume.DeadLetter) error {
	consumer, err := k.Consumer(letter.Consumer)
	if err != nil {
		return err
	}
	if letter.Source != "" && letter.Table == (cdc.TableName{}) { // the message was not an event
		return fmt.Errorf("retry %s: %s; drop it instead", letter.ID, letter.Error)
	}
	if err := consumer.Retry(ctx, k.Bus, letter); err != nil {
		return fmt.Errorf("retry %s: %w", letter.ID, err)
	}
	return k.Drop(ctx, letter)
}

// Drop gives a dead letter up, and erases the data in it.
func (k Kit) Drop(ctx context.Context, letter consume.DeadLetter) error {
	return consume.DeadLettersOf(k.Bus).Drop(ctx, letter)
}
