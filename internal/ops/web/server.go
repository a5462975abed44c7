// Package web serves the dashboard, the metrics and the health probes.
//
// The dashboard is the JavaScript in static/, which is embedded as it is, with no build step. To add a
// page, write a module there, list it under sections in static/app.js, and add the requests that it makes
// to routes.go. session.go signs users in, and guard.go refuses requests that other web sites cause.
package web

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/monitor"
	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/processors/identity"
)

// Server is the one HTTP listener of `run`.
type Server struct {
	monitor *monitor.Monitor
	kit     repair.Kit
	// customers is nil if the config has no identity section.
	customers *identity.Store
	// crawls is nil unless ShowCrawls was called.
	crawls   *crawlPages
	gate     *gate
	signOuts *signOuts
	indexes  indexes
}

// NewServer returns a server that lets in the configured users and those who know the secret. The kit needs no Bus: the monitor has it.
func NewServer(m *monitor.Monitor, kit repair.Kit, customers *identity.Store, secret string) *Server {
	return &Server{
		monitor: m, kit: kit, customers: customers, gate: newGate(secret, kit.Config.Users),
		signOuts: &signOuts{bus: m.Bus, ended: expiries{}},
	}
}

//go:embed static
var static embed.FS

// Listen takes the address, so that a clash is found before anything has started.
func Listen(settings config.HTTP) (net.Listener, error) {
	listener, err := net.Listen("tcp", settings.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("http.listen: %s is taken; choose another port. If another `tailrace run` has it, further copies also need nats.url", settings.Listen)
	}
	if err != nil {
		return nil, fmt.Errorf("http.listen must be a host and a port of this machine, such as 127.0.0.1:8080: %w", err)
	}
	return listener, nil
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s.handler(listener.Addr()),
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

func (s *Server) handler(addr net.Addr) http.Handler {
	files, _ := fs.Sub(static, "static") // the name is valid
	dashboard := http.NewServeMux()
	dashboard.Handle("/", http.FileServerFS(files))
	dashboard.Handle("/api/", s.api())
	dashboard.Handle("POST /api/session", answer(s.gate.signIn))

	installation := prometheus.NewRegistry()
	installation.MustRegister(s.monitor)
	metrics := prometheus.Gatherers{prometheus.DefaultGatherer, installation}

	mux := http.NewServeMux()
	mux.Handle("/", guard(s.kit.Config.HTTP, dashboard))
	for pattern, open := range map[string]http.Handler{
		"GET /metrics": promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}),
		"GET /livez":   probe(func(context.Context) error { return nil }),
		"GET /readyz":  probe(func(context.Context) error { return s.monitor.Ready() }),
		"GET /healthz": probe(s.monitor.Health),
	} {
		// On a network, scrapers and probes come by whatever name service discovery gave them.
		if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
			open = guard(s.kit.Config.HTTP, open)
		}
		mux.Handle(pattern, open)
	}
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
