package identity

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
)

// announce tells the stages of work that has been committed as pending.
func announce(ctx context.Context, bus *stream.Bus, work workList) error {
	for _, stage := range Stages {
		if err := consume.QueueOf(bus, stage.String()).Send(ctx, work.keys(stage)); err != nil {
			return err
		}
	}
	return nil
}

// announceAll sends every key that is pending for a stage.
func (s PendingWork) announceAll(ctx context.Context, bus *stream.Bus, stage Stage) error {
	for keys, err := range s.pages(ctx, stage, pageSize) {
		if err == nil {
			err = consume.QueueOf(bus, stage.String()).Send(ctx, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// logUnannounced only logs a failed announcement: the work is recorded, and its stage will find it.
func logUnannounced(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not announce work; it stays pending and will be sent again")
	}
}
