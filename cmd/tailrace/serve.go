package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/internal/ops/broker"
	"github.com/tailrace/tailrace/internal/ops/monitor"
	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/internal/ops/web"
	"github.com/tailrace/tailrace/processors/crawl"
)

// listen takes the dashboard's address. The socket outlives each config's server, so a reload refuses no connection.
func (a *app) listen(ctx context.Context) (socket *os.File, err error) {
	secret, err := broker.Secret(a.config)
	if err != nil {
		return nil, err
	}
	listener, err := web.Listen(a.config.HTTP)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	a.announce(ctx, listener.Addr().String(), secret)
	return listener.(*net.TCPListener).File()
}

// serve answers HTTP until the app is closed or replaced. It comes before all
// else, so that probes and the dashboard can say what `run` is waiting for.
func (a *app) serve(ctx context.Context, socket *os.File) (*monitor.Monitor, error) {
	m := a.newMonitor()
	if a.bus != nil {
		m.Attach(a.bus, nil)
	}
	customers, err := a.customerStore()
	if err != nil {
		return nil, err
	}
	secret, err := broker.Secret(a.config)
	if err != nil {
		return nil, err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	server := web.NewServer(m, repair.Kit{Config: a.config, Processors: a.processors}, customers, secret)
	if a.config.Crawl != nil {
		// The page has connections of its own, so that it never makes the verifier wait for one.
		job, err := crawl.Open(a.config, nil)
		if err != nil {
			return nil, err
		}
		a.closers = append(a.closers, func() { _ = job.Close() })
		server.ShowCrawls(job)
	}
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

// announce says how to sign in. The link is printed only on a terminal, since whoever reads a log could use it.
func (a *app) announce(ctx context.Context, addr, secret string) {
	where := "the config's `secret`"
	if a.config.Secret == "" {
		where = "the secret in " + broker.SecretFile(a.config)
	}
	zerolog.Ctx(ctx).Info().Str("url", web.URL(addr)).Msgf("the dashboard is up; sign in with %s, or run `tailrace dashboard` for a link", where)
	if terminal.Is(os.Stderr) {
		fmt.Fprintf(os.Stderr, "\n  Sign in, once: %s\n\n", web.SignInLink(addr, secret))
	}
}

func dashboardCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link that signs one browser in to the dashboard",
		Long:  "The link works once, within an hour, with a `run` that is already up. It does not hold the secret.",
		Args:  cobra.NoArgs,
		RunE: a.action(func(context.Context, []string) error {
			secret, err := broker.Secret(a.config)
			if err == nil {
				fmt.Println(web.SignInLink(a.config.HTTP.Listen, secret))
			}
			return err
		}),
	}
}
