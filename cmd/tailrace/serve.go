package main

import (
	"context"
	"sync"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/monitor"
	"github.com/tailrace/tailrace/internal/web"
)

// serve answers HTTP for the rest of the command. It comes before all else,
// so that probes and the dashboard can say what `run` is waiting for.
func (a *app) serve(ctx context.Context) (*monitor.Monitor, error) {
	m, err := a.newMonitor()
	if err != nil {
		return nil, err
	}
	listener, err := web.Listen(a.config.HTTP)
	if err != nil {
		return nil, err
	}
	server := &web.Server{Config: a.config, Monitor: m}
	ctx, stop := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(ctx, listener); err != nil {
			zerolog.Ctx(ctx).Error().Err(err).Msg("the dashboard, metrics and probes are gone")
		}
	})
	a.closers = append(a.closers, serving.Wait, stop)
	return m, nil
}
