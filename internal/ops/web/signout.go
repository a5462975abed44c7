package web

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/tailrace/tailrace/cdc/stream"
)

// signOutsKey holds, in NATS, the sessions that were signed out before their time.
const signOutsKey = "sign_outs"

// errSignOutsUnknown keeps a process that has just started from accepting a session that was signed out earlier.
var errSignOutsUnknown = errors.New("your session cannot be checked yet: tailrace is starting, or NATS does not answer")

// expiries maps sessions' ids to when they would have ended anyway.
type expiries map[string]time.Time

// signOuts knows which sessions were signed out, on any copy. While NATS is away it goes by what it last read.
type signOuts struct {
	bus func() (*stream.Bus, error)

	mu    sync.Mutex
	ended expiries
	// read is set once the list in NATS has been read.
	read bool
}

// end signs a session out. If NATS is away, the other copies learn of it with this copy's next request after it is back.
func (s *signOuts) end(ctx context.Context, session token) {
	s.mu.Lock()
	s.ended[session.id] = session.made.Add(sessionLife)
	s.mu.Unlock()
	s.exchange(ctx)
}

// check fails for a session that was signed out.
func (s *signOuts) check(ctx context.Context, session token) error {
	s.exchange(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ended := s.ended[session.id]; ended {
		return errSignedOut
	}
	if !s.read {
		return errSignOutsUnknown
	}
	return nil
}

// exchange merges this copy's list with the one in NATS, in both directions.
func (s *signOuts) exchange(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	bus, err := s.bus()
	for again := err == nil; again; {
		stored, revision, err := stream.Load[expiries](ctx, bus.State(), signOutsKey)
		if err != nil {
			return
		}
		merged := s.merge(stored)
		again = !maps.EqualFunc(merged, stored, time.Time.Equal) && stream.IsConflict(stream.Swap(ctx, bus.State(), signOutsKey, merged, revision))
	}
}

// merge takes in the stored list, and returns all the sign-outs that still matter.
func (s *signOuts) merge(stored expiries) expiries {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.ended, stored)
	maps.DeleteFunc(s.ended, func(_ string, expiry time.Time) bool { return time.Now().After(expiry) })
	s.read = true
	return maps.Clone(s.ended)
}
