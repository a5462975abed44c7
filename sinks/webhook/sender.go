package webhook

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// sender divides events into requests. It remembers what it has sent, so that a retry goes on where the failure was.
type sender struct {
	endpoint *endpoint
	part     *stream.Part
	size     size
	// sent is the sequence of the last event delivered, until the batch that holds it is done.
	sent uint64
	// failed is the request to send again, and notBefore the earliest time for that.
	failed    *request
	notBefore time.Time
}

// request is one body with its webhook-id.
//
// The id is random, and is used again only to retry the same request. An id made from the events would harm a
// receiver that skips the ids that it has seen: after a crash it could take old events again, and skip the newer ones.
type request struct {
	id       string
	body     []byte
	count    int
	timeouts int
}

func newRequestID() string { return "msg_" + nuid.Next() }

// timeoutsBeforeShrinking is how often a request may time out before its events go in smaller ones.
const timeoutsBeforeShrinking = 2

// errNotLeading stops a process that was frozen for so long that another may have sent newer events.
var errNotLeading = errors.New("the lease has not been renewed in time")

// startOver is called before a new batch. Sequences can go back: in a replay, and after NATS has lost messages.
func (s *sender) startOver() { s.sent, s.failed = 0, nil }

// send delivers those of the events that it has not sent yet. After an error that
// is not permanent, the next call must have the same events.
func (s *sender) send(ctx context.Context, events []cdc.Event) error {
	for len(events) > 0 && events[0].Seq <= s.sent {
		events = events[1:]
	}
	for len(events) > 0 {
		count, err := s.sendSome(ctx, events)
		if err != nil {
			return err
		}
		events = events[count:]
	}
	return nil
}

// sendSome makes one request, and returns how many events that has delivered.
func (s *sender) sendSome(ctx context.Context, events []cdc.Event) (int, error) {
	if wait := time.Until(s.notBefore); wait > 0 {
		if err := clock.Sleep(ctx, wait); err != nil {
			return 0, err
		}
	}
	r := s.failed
	if s.failed = nil; r == nil {
		r = &request{id: newRequestID()}
		r.body, r.count = s.size.fill(events)
	}
	if !s.part.Leads() {
		s.failed = r
		return 0, errNotLeading
	}

	started := time.Now()
	err := s.endpoint.post(ctx, r.id, r.body)
	if err != nil {
		return 0, s.fail(r, err)
	}
	s.sent, s.size = events[r.count-1].Seq, s.size.afterDelivery(r.count, time.Since(started))
	s.part.ShowProgress()
	return r.count, nil
}

// fail prepares the next try. It returns nil if that can be made at once.
func (s *sender) fail(r *request, err error) error {
	status := 0
	if refused, ok := errors.AsType[*refusal](err); ok {
		status, s.notBefore = refused.status, time.Now().Add(refused.wait)
	}
	// These are the ways in which an endpoint, or a proxy before it, runs out of time.
	if errors.Is(err, errTimeout) || status == http.StatusRequestTimeout || status == http.StatusGatewayTimeout {
		r.timeouts++
	}
	switch {
	case status == http.StatusRequestEntityTooLarge && r.count > 1:
		s.size = s.size.afterTooLarge(len(r.body))
		return nil
	case r.timeouts >= timeoutsBeforeShrinking && r.count > 1:
		s.size = s.size.afterTimeouts(r.count)
	case !cdc.IsPermanent(err):
		s.failed = r
	}
	return err
}
