package stream

import (
	"context"

	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/cdc"
)

// Resends are requests that a follower send past events again. The follower does that itself,
// between two batches, so that an old event cannot overtake a new one. It need not be running when a request is made.
type Resends struct {
	stream   *Stream
	follower string
}

// Resends returns the requests to one follower.
func (s *Stream) Resends(follower string) Resends { return Resends{s, follower} }

// Resend asks for the events from a sequence on.
type Resend struct {
	// ID is set by Add.
	ID   string `json:"id"`
	From uint64 `json:"from"`
	// Table, if set, narrows the request to the event at From and those that follow it in the same row.
	Table cdc.TableName `json:"table,omitzero"`
}

func (r Resends) key(id string) string {
	return "resend." + r.stream.Source + "." + r.follower + "." + id
}

func (r Resends) revisionKey() string { return "resent." + r.stream.Source + "." + r.follower }

// Revision changes with each request that is added. It is far cheaper than List.
func (r Resends) Revision(ctx context.Context) (uint64, error) {
	_, revision, err := Load[string](ctx, r.stream.Bus.state, r.revisionKey())
	return revision, err
}

// Add stores a request.
func (r Resends) Add(ctx context.Context, request Resend) error {
	request.ID = nuid.Next()
	if err := Store(ctx, r.stream.Bus.state, r.key(request.ID), request); err != nil {
		return err
	}
	return Store(ctx, r.stream.Bus.state, r.revisionKey(), request.ID)
}

// List returns the requests that wait.
func (r Resends) List(ctx context.Context) ([]Resend, error) {
	return LoadAll[Resend](ctx, r.stream.Bus.JetStream, r.stream.Bus.state, r.key("*"))
}

// Remove drops requests.
func (r Resends) Remove(ctx context.Context, requests []Resend) error {
	for _, request := range requests {
		if err := r.stream.Bus.state.Purge(ctx, r.key(request.ID)); err != nil {
			return err
		}
	}
	return nil
}
