// Package web serves the dashboard, the metrics and the health probes.
package web

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/monitor"
)

// Server is the one HTTP listener of `run`.
type Server struct {
	Config  *config.Config
	Monitor *monitor.Monitor
}

// Listen takes the address, so that a clash comes to light before anything has started.
func Listen(settings config.HTTP) (net.Listener, error) {
	listener, err := net.Listen("tcp", settings.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("http.listen: %s is taken, perhaps by another `tailrace run`; "+
			"give this copy an address of its own, such as listen: ${LISTEN}. Further copies also need nats.url", settings.Listen)
	}
	if err != nil {
		return nil, fmt.Errorf("http.listen must be a host and a port of this machine, such as 127.0.0.1:8080: %w", err)
	}
	return listener, nil
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s.handler(),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

func (s *Server) handler() http.Handler {
	installation := prometheus.NewRegistry()
	installation.MustRegister(s.Monitor)
	metrics := prometheus.Gatherers{prometheus.DefaultGatherer, installation}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.Handle("GET /livez", probe(func(context.Context) error { return nil }))
	mux.Handle("GET /readyz", probe(func(context.Context) error { return s.Monitor.Ready() }))
	mux.Handle("GET /healthz", probe(s.Monitor.Health))
	return mux
}

func probe(test func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := test(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
