package cdc

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	ackTimeout = 5 * time.Second
	// maxBatchBytes bounds what is in flight; the server drops what overflows its inbound queue.
	maxBatchBytes = 8 * humanize.MiByte
)

// publisher appends to a stream by fast ingest, in the mode that ends a batch at the first message
// lost or refused. The stream is therefore always a gap-free prefix of what was added.
//
// Every message names the sequence that it must follow. That is the fence: once a
// successor has written anything, nothing from this publisher is stored.
type publisher struct {
	ctx  context.Context
	fail context.CancelCauseFunc
	js   jetstream.JetStream

	last    uint64 // the sequence of the last message added
	maxBody int

	// mu lets flush be called while a slow transaction holds the Writer's turn.
	mu         sync.Mutex
	batch      jetstreamext.FastPublisher
	batchBytes int
	msg        nats.Msg
}

// newPublisher opens a connection of its own that never reconnects: a server that
// comes back may have lost its latest messages, so the stream's end must be read again.
func newPublisher(ctx context.Context, fail context.CancelCauseFunc, options nats.Options) (*publisher, error) {
	const headerRoom = 128
	options.AllowReconnect, options.RetryOnFailedConnect = false, false
	options.ConnectedCB, options.DisconnectedErrCB = nil, nil
	options.ClosedCB = func(*nats.Conn) { fail(fmt.Errorf("publish: %w", nats.ErrDisconnected)) }
	conn, err := options.Connect()
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &publisher{
		ctx: ctx, fail: fail, js: js,
		maxBody: int(min(conn.MaxPayload(), humanize.MiByte)) - headerRoom,
		msg:     nats.Msg{Header: nats.Header{jetstream.ExpectedLastSeqHeader: {""}}},
	}, nil
}

func (p *publisher) close() { p.js.Conn().Close() }

// add sends a message at once, without waiting for it to be stored.
func (p *publisher) add(subject string, body []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.prepare(subject, body); err != nil {
		return err
	}
	if _, err := p.batch.AddMsg(&p.msg); err != nil {
		return p.failed(err)
	}
	if p.batchBytes += len(body); p.batchBytes > maxBatchBytes {
		return p.finish(p.batch.Close(p.ctx))
	}
	return nil
}

// commit sends a message and waits until it is stored, with all before it.
func (p *publisher) commit(subject string, body []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.prepare(subject, body); err != nil {
		return err
	}
	return p.finish(p.batch.CommitMsg(p.ctx, &p.msg))
}

// flush waits until everything added is stored. The server abandons
// a batch that idles for ten seconds, so this must be called more often.
func (p *publisher) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.batch == nil {
		return context.Cause(p.ctx)
	}
	return p.finish(p.batch.Close(p.ctx))
}

func (p *publisher) prepare(subject string, body []byte) error {
	if p.batch == nil {
		if err := p.open(); err != nil {
			return err
		}
	}
	p.msg.Subject, p.msg.Data = subject, body
	p.msg.Header[jetstream.ExpectedLastSeqHeader][0] = strconv.FormatUint(p.last, 10)
	p.last++
	return nil
}

func (p *publisher) open() (err error) {
	if err := context.Cause(p.ctx); err != nil {
		return err
	}
	p.batchBytes = 0
	p.batch, err = jetstreamext.NewFastPublisher(p.js,
		jetstreamext.FastPublishFlowControl{Flow: 500, MaxOutstandingAcks: 6, AckTimeout: ackTimeout},
		jetstreamext.WithFastPublisherErrorHandler(func(err error) { p.fail(explainPublish(err)) }))
	return err
}

func (p *publisher) finish(ack *jetstreamext.BatchAck, err error) error {
	p.batch = nil
	if err != nil {
		return p.failed(err)
	}
	if ack.Sequence != p.last {
		return p.failed(fmt.Errorf("the stream stored up to sequence %d of %d", ack.Sequence, p.last))
	}
	return nil
}

// failed ends the attempt and returns its first error, which is the telling one.
func (p *publisher) failed(err error) error {
	p.fail(explainPublish(err))
	return context.Cause(p.ctx)
}

// ErrStreamFull holds capture back until consumers have read enough for history to be discarded.
var ErrStreamFull = errors.New("the stream is full, so capture waits for its consumers; `tailrace status` shows which is behind, and nats.max_bytes sets the size")

func explainPublish(err error) error {
	const storeFailed = 10077
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	switch {
	case ok && refusal.ErrorCode == storeFailed && refusal.Description == "maximum bytes exceeded":
		return ErrStreamFull
	case ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		return fmt.Errorf("the stream does not end where this reader left it: %w", err)
	}
	return fmt.Errorf("publish: %w", err)
}
