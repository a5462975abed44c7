package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/ops/audit"
	"github.com/tailrace/tailrace/internal/ops/repair"
)

// router registers a handler for a pattern, with the least role that may call it.
type router func(pattern string, least config.UserRole, handler http.HandlerFunc)

// api routes the requests that need a session.
func (s *Server) api() http.Handler {
	mux := http.NewServeMux()
	route := router(func(pattern string, least config.UserRole, handler http.HandlerFunc) {
		mux.Handle(pattern, requireRole(least, handler))
	})
	route("GET /api/session", config.Viewer, answer(func(r *http.Request) (user, error) { return userOf(r), nil }))
	route("DELETE /api/session", config.Viewer, answer(s.signOut))
	route("GET /api/status", config.Viewer, answer(s.status))
	route("GET /api/audit", config.Viewer, answer(s.auditLog))
	route("GET /api/tables", config.Operator, answer(s.tables))
	route("GET /api/sources/{source}/events", config.Operator, answer(s.events))
	route("GET /api/sources/{source}/events/{seq}", config.Operator, answer(s.change))
	route("GET /api/dead-letters", config.Operator, answer(s.deadLetters))
	route("POST /api/dead-letters/{id}/retry", config.Operator, s.onLetter(repair.Kit.Retry))
	route("POST /api/dead-letters/{id}/drop", config.Operator, s.onLetter(repair.Kit.Drop))
	if s.customers != nil {
		s.routeCustomers(route)
	}
	if s.crawls != nil {
		s.routeCrawls(route)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sender, err := s.admit(r)
		if err != nil {
			fail(w, err)
			return
		}
		mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, sender)))
	})
}

// admit returns the sender of a request, unless they are not signed in.
func (s *Server) admit(r *http.Request) (user, error) {
	sender, err := s.gate.admit(r)
	if err != nil || sender.session == (token{}) {
		return sender, err
	}
	err = s.signOuts.check(r.Context(), sender.session)
	// These hold no personal data, and the page needs them to say that NATS is away.
	if errors.Is(err, errSignOutsUnknown) && (r.URL.Path == "/api/status" || r.URL.Path == "/api/session") {
		err = nil
	}
	return sender, err
}

type userKey struct{}

// userOf returns the sender of a request that api has admitted.
func userOf(r *http.Request) user { return r.Context().Value(userKey{}).(user) }

func requireRole(least config.UserRole, handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if sender := userOf(r); !sender.Role.Includes(least) {
			fail(w, refusal{http.StatusForbidden, fmt.Sprintf("this needs the role %s, and %s is a %s; roles are set under `users` in the config", least, sender.Name, sender.Role)})
			return
		}
		handler(w, r)
	}
}

func (s *Server) signOut(r *http.Request) (string, error) {
	if session := userOf(r).session; session != (token{}) {
		s.signOuts.end(r.Context(), session)
	}
	return "done", nil
}

// action serves a change, and records it with its author. The request's path, which holds only ids, says what was done.
func (s *Server) action(do func(*http.Request) error) http.HandlerFunc {
	return answer(func(r *http.Request) (string, error) {
		if err := do(r); err != nil {
			return "", err
		}
		s.record(r)
		return "done", nil
	})
}

// record notes that a request has changed something.
func (s *Server) record(r *http.Request) {
	s.monitor.Refresh()
	by, action := userOf(r).Name, strings.ReplaceAll(strings.TrimPrefix(r.URL.Path, "/api/"), "/", " ")
	zerolog.Ctx(r.Context()).Info().Str("action", r.URL.Path).Str("by", by).Str("from", r.RemoteAddr).Msg("done on the dashboard")
	bus, _ := s.monitor.Bus()
	audit.Record(r.Context(), bus, audit.Entry{By: by, Via: "dashboard", Action: action})
}

// auditLog returns the newest entries.
func (s *Server) auditLog(r *http.Request) ([]audit.Entry, error) {
	const shown = 200
	bus, err := s.bus()
	if err != nil {
		return nil, err
	}
	entries, err := audit.List(r.Context(), bus)
	return entries[:min(len(entries), shown)], err
}
