package cdc

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/singleflight"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// This file lets any process wait for the one that does the work. Only that one knows how far it
// has come: sequences and positions stored in NATS can be ahead of a stream that lost its tail.

// askAgain is how long a question is left open. The answer is a sequence, or empty for "not yet".
const askAgain = time.Second

// Sync waits until everything committed in the source before the call is in the stream, and no
// snapshot is unfinished. It returns a sequence at or below which all of that lies. It rides out restarts.
func (s *Stream) Sync(ctx context.Context) (uint64, error) {
	return s.bus.ask(ctx, "tailrace.sync."+s.source, nuid.Next())
}

// AwaitFollower waits until the named follower has applied the stream up to seq.
func (s *Stream) AwaitFollower(ctx context.Context, name string, seq uint64) error {
	_, err := s.bus.ask(ctx, s.awaitSubject(name), strconv.FormatUint(seq, 10))
	return err
}

func (s *Stream) awaitSubject(name string) string { return "tailrace.await." + s.source + "." + name }

func (b *Bus) ask(ctx context.Context, subject, question string) (uint64, error) {
	for {
		try, cancel := context.WithTimeout(ctx, 3*askAgain)
		reply, err := b.js.Conn().RequestWithContext(try, subject, []byte(question))
		cancel()
		if err == nil && len(reply.Data) > 0 {
			return strconv.ParseUint(string(reply.Data), 10, 64)
		}
		if err != nil {
			if err := clock.Sleep(ctx, 50*time.Millisecond); err != nil {
				return 0, err
			}
		}
	}
}

// answer serves ask until ctx ends. The same question asked again joins the first asking.
func (b *Bus) answer(ctx context.Context, subject string, find func(question string) (uint64, error)) error {
	questions := make(chan *nats.Msg, 256)
	subscription, err := b.js.Conn().ChanSubscribe(subject, questions)
	if err != nil {
		return err
	}
	defer subscription.Unsubscribe() //nolint:errcheck // fails only on a closed connection

	var (
		open    singleflight.Group
		replies sync.WaitGroup
	)
	defer replies.Wait()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case msg := <-questions:
			question := string(msg.Data)
			found := open.DoChan(question, func() (any, error) { return find(question) })
			replies.Go(func() { reply(ctx, msg, found) })
		}
	}
}

func reply(ctx context.Context, question *nats.Msg, found <-chan singleflight.Result) {
	var body []byte
	select {
	case result := <-found:
		if seq, ok := result.Val.(uint64); ok && result.Err == nil {
			body = strconv.AppendUint(nil, seq, 10)
		}
	case <-time.After(askAgain):
	case <-ctx.Done():
	}
	_ = question.Respond(body) // the asker asks again
}

func (c *capture) answerSyncs(ctx context.Context) error {
	return c.stream.bus.answer(ctx, "tailrace.sync."+c.settings.Name, func(string) (uint64, error) {
		seq, err := c.sync(ctx)
		if err != nil {
			c.w.out.fail(err)
		}
		return seq, err
	})
}

func (c *capture) sync(ctx context.Context) (seq uint64, err error) {
	if err := c.takeRequest(ctx); err != nil {
		return 0, err
	}
	if err := c.reader.Barrier(ctx); err != nil {
		return 0, err
	}
	if err := c.inspect(ctx); err != nil {
		return 0, err
	}
	for c.snapshotting() {
		if err := clock.Sleep(ctx, 10*time.Millisecond); err != nil {
			return 0, err
		}
	}
	err = c.w.between(func() error {
		seq = c.w.out.last
		return c.w.out.flush()
	})
	return seq, err
}
