package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/monitor"
	"github.com/tailrace/tailrace/internal/ops/repair"
	"github.com/tailrace/tailrace/internal/ops/rowhistory"
	"github.com/tailrace/tailrace/processors/identity"
)

const (
	pageSize       = 50
	requestTimeout = 20 * time.Second
)

// refusal is an error that the request itself is to blame for.
type refusal struct {
	code    int
	message string
}

func (r refusal) Error() string { return r.message }

func fail(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	if refused, ok := errors.AsType[refusal](err); ok {
		code = refused.code
	} else if _, unfinished := errors.AsType[rowhistory.Unfinished](err); unfinished {
		code = http.StatusAccepted
	} else if errors.Is(err, identity.ErrNotFound) || errors.Is(err, stream.ErrNoStream) || errors.Is(err, stream.ErrExpired) {
		code = http.StatusNotFound
	}
	http.Error(w, err.Error(), code)
}

// answer serves what find returns as JSON, and its error as plain text.
func answer[T any](find func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		value, err := find(r.WithContext(ctx))
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the browser may have gone
	}
}

func decode[T any](r *http.Request) (value T, err error) {
	if json.NewDecoder(io.LimitReader(r.Body, 16<<10)).Decode(&value) != nil {
		return value, refusal{http.StatusBadRequest, "the body must be a JSON object of at most 16 KiB"}
	}
	return value, nil
}

// number reads an id or a sequence. One that is left out is zero.
func number(name, text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil && text != "" {
		return 0, refusal{http.StatusBadRequest, fmt.Sprintf("%s is %q; it must be a whole number", name, text)}
	}
	return int64(n), nil
}

func (s *Server) status(r *http.Request) (monitor.Status, error) {
	return s.monitor.Status(r.Context()), nil
}

func (s *Server) bus() (*stream.Bus, error) {
	bus, err := s.monitor.Bus()
	if err != nil && !errors.Is(err, monitor.ErrStarting) {
		return nil, fmt.Errorf("NATS does not answer: %w", err)
	}
	return bus, err
}

// letterPage holds the oldest dead letters.
type letterPage struct {
	Letters []consume.DeadLetter `json:"letters"`
	Total   int                  `json:"total"`
}

func (s *Server) deadLetters(r *http.Request) (letterPage, error) {
	bus, err := s.bus()
	if err != nil {
		return letterPage{}, err
	}
	letters, err := consume.DeadLettersOf(bus).List(r.Context())
	return letterPage{append([]consume.DeadLetter{}, letters[:min(len(letters), pageSize)]...), len(letters)}, err
}

// onLetter returns a handler that applies a repair to the dead letter whose id is in the path.
func (s *Server) onLetter(act func(repair.Kit, context.Context, consume.DeadLetter) error) http.HandlerFunc {
	return s.action(func(r *http.Request) (err error) {
		kit := s.kit
		if kit.Bus, err = s.bus(); err != nil {
			return err
		}
		letter, err := consume.DeadLettersOf(kit.Bus).Get(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		return act(kit, r.Context(), letter)
	})
}
