package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/ops/check"
	"github.com/tailrace/tailrace/internal/ops/ownership"
)

// reloadTime limits the checks of a new config. The running one goes on working meanwhile.
const reloadTime = time.Minute

var errUnchanged = errors.New("the config has not changed")

// awaitReload returns the app of a new config, once a SIGHUP has brought one that can run. It returns nil if ctx ends first.
func (a *app) awaitReload(ctx context.Context, hangups <-chan os.Signal, only selection) *app {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-hangups:
		}
		next := &app{path: a.path, bus: a.bus}
		err := a.prepare(ctx, next, only)
		if err == nil {
			return next
		}
		next.close()
		if errors.Is(err, errUnchanged) {
			zerolog.Ctx(ctx).Info().Msg("nothing to reload: " + err.Error())
		} else if ctx.Err() == nil {
			zerolog.Ctx(ctx).Error().Err(err).Msg("the config was not reloaded; the running one stays in force")
			a.alerts.Alert("the config was not reloaded", err.Error())
		}
	}
}

// prepare loads the config into next, tests it, and creates what it needs in NATS.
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

	ctx, cancel := context.WithTimeout(ctx, reloadTime)
	defer cancel()
	if err := check.Change(ctx, a.subjects(nil, only), next.subjects(nil, only)); err != nil {
		return err
	}
	next.owner = ownership.New(next.config, next.sources, next.processors, a.bus)
	return next.claim(ctx)
}
