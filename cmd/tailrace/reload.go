package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/internal/ops/ownership"
)

var (
	errUnchanged  = errors.New("the config has not changed")
	errSuperseded = errors.New("another SIGHUP has come")
)

// awaitReload returns the app of a new config, once a SIGHUP has brought one that can run. It returns nil if ctx ends first.
func (a *app) awaitReload(ctx context.Context, hangups <-chan os.Signal, only selection) *app {
	for err := error(nil); ; {
		if !errors.Is(err, errSuperseded) {
			select {
			case <-ctx.Done():
				return nil
			case <-hangups:
			}
		}
		next := &app{path: a.path, bus: a.bus}
		if err = untilHangup(ctx, hangups, func(ctx context.Context) error { return a.prepare(ctx, next, only) }); err == nil {
			return next
		}
		next.close()
		if errors.Is(err, errUnchanged) {
			zerolog.Ctx(ctx).Info().Msg("nothing to reload: " + err.Error())
		} else if ctx.Err() == nil && !errors.Is(err, errSuperseded) {
			zerolog.Ctx(ctx).Error().Err(err).Msg("the config was not reloaded; the running one stays in force")
			a.alerts.Alert("the config was not reloaded", err.Error())
		}
	}
}

// untilHangup runs work. If a SIGHUP comes first, it stops the work and returns errSuperseded.
func untilHangup(ctx context.Context, hangups <-chan os.Signal, work func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = work(ctx)
	}()
	select {
	case <-done:
		return err
	case <-hangups:
		stop()
		<-done
		return errSuperseded
	}
}

// prepare loads the config into next, tests it, and creates what it needs in NATS.
// It waits out an outage, however long, while the running config goes on working.
func (a *app) prepare(ctx context.Context, next *app, only selection) error {
	if err := next.load(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	if next.config.Digest == a.config.Digest {
		return errUnchanged
	}
	if key := a.config.NeedsRestart(next.config); key != "" {
		return fmt.Errorf("%s has changed, which takes a restart", key)
	}
	if err := next.checkSelection(only); err != nil {
		return err
	}

	if err := check.Change(ctx, a.subjects(nil, only), next.subjects(nil, only)); err != nil {
		return err
	}
	next.owner = ownership.New(next.config, next.sources, next.processors, a.bus)
	return next.claim(ctx)
}
