package capture

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	ackTimeout = 5 * time.Second
	// maxBatchBytes bounds what is in flight, well below the 100,000 messages or 128 MiB at which the server drops some.
	maxBatchBytes = 16 * humanize.MiByte
)

// The operations of JetStream's fast ingest, which end a message's reply subject.
const (
	opStart  = ".0.$FI"
	opAppend = ".1.$FI"
	opCommit = ".2.$FI"
	opEnd    = ".3.$FI"
	opPing   = ".4.$FI"
)

// publisher appends to a stream by JetStream's fast ingest, in the mode that ends a batch at the first message that is
// lost or refused. The stream therefore holds what was added up to some point, and nothing after it. refusal.go has the exception.
//
// Two things keep an attempt from writing once a later one has. A batch's first message names the sequence that it must
// follow, so the old attempt can start no new batch. And all of an attempt's batches have one id, which its checkpoints
// tell, so the later attempt can end the open one. No library lets us choose that id, which is why this speaks the protocol itself.
type publisher struct {
	ctx     context.Context // the attempt's; a publisher lives no longer
	fail    context.CancelCauseFunc
	conn    *nats.Conn
	outbox  outbox
	inbox   string
	maxBody int
	// groupSize is the most messages of a burst that share one check of their sequence. See refusal.go.
	groupSize int

	// mu lets flush be called while a slow transaction holds the Writer's transaction lock.
	mu      sync.Mutex
	last    uint64 // the stream sequence of the last message added
	reply   []byte // the reply subject up to the message's number
	subject string // of the last message added
	// header is for the next message.
	header nats.Header
	// sent and bytes measure the open batch; sent is zero if there is none.
	sent  uint64
	bytes int

	// The server's answers: that it has stored more, and the sequence at which it ended the batch.
	moved chan struct{}
	ended chan uint64
}

// newPublisher opens a connection of its own that never reconnects: a server that
// comes back may have lost its latest messages, so the stream's end must be read again.
func newPublisher(ctx context.Context, fail context.CancelCauseFunc, options nats.Options) (*publisher, error) {
	const headerRoom = 1024
	options.AllowReconnect, options.RetryOnFailedConnect, options.SkipSubjectValidation = false, false, true
	options.WriteBufferSize = 2 * gatherBytes
	if embedded, ok := options.CustomDialer.(nats.InProcessConnProvider); ok {
		options.InProcessServer = embedded
	}
	options.ConnectedCB, options.DisconnectedErrCB = nil, nil
	options.ClosedCB = func(*nats.Conn) { fail(fmt.Errorf("publish: %w", nats.ErrDisconnected)) }
	conn, err := options.Connect()
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	// An account's max_payload, which may be lower than the server's, arrives only with the first round trip.
	if err := conn.FlushTimeout(ackTimeout); err != nil {
		conn.Close()
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	p := &publisher{
		ctx: ctx, fail: fail, conn: conn, inbox: conn.NewInbox(),
		maxBody: int(min(conn.MaxPayload(), humanize.MiByte)) - headerRoom,
		moved:   make(chan struct{}, 1), ended: make(chan uint64, 1),
	}
	p.outbox.publish = p.publish
	if _, err := conn.Subscribe(p.inbox+".>", p.receiveAnswer); err != nil {
		conn.Close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) lastSeq() uint64 { return p.last }

func (p *publisher) close() { p.conn.Close() }

// replyPrefix names the batch of the attempt that started after a sequence, and asks for an ack every 500 messages.
func replyPrefix(inbox string, startedAfter uint64) string {
	return fmt.Sprintf("%s.%d.500.fail.", inbox, startedAfter)
}

// takeOver readies the publisher to write after last, which was read from the stream before this call.
// predecessor is the sequence after which the previous attempt started.
//
// It ends that attempt's open batch, by telling the server that a message of it went missing.
// Any batch that the previous attempt starts later either moves the stream past last, or is refused.
func (p *publisher) takeOver(subject string, predecessor, last uint64) error {
	inbox := p.conn.NewInbox()
	answers, err := p.conn.SubscribeSync(inbox + ".>")
	if err != nil {
		return p.failed(err)
	}
	defer answers.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	if err := p.conn.PublishRequest(subject, fmt.Sprint(replyPrefix(inbox, predecessor), math.MaxInt64, opPing), nil); err != nil {
		return p.failed(err)
	}
	msg, err := answers.NextMsg(ackTimeout)
	if err != nil {
		return p.failed(err)
	}
	switch a := parseAnswer(msg); {
	case a.Type == "gap", a.Error != nil && a.Error.ErrorCode == codeUnknownBatch:
	case a.Error != nil:
		return p.failed(a.Error)
	default:
		return p.failed(fmt.Errorf("the previous attempt's batch could not be ended: %s", msg.Data))
	}
	p.last, p.reply = last, []byte(replyPrefix(p.inbox, last))
	return nil
}

// expectNewest has NATS refuse the next message unless the stream's newest one on a subject has the given sequence, or 0 if there is none.
func (p *publisher) expectNewest(subject string, seq uint64) {
	p.header = nats.Header{jetstream.ExpectedLastSubjSeqSubjHeader: {subject}, jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(seq, 10)}}
}

// add sends a message, without waiting for it to be stored.
func (p *publisher) add(subject string, body []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	op := opAppend
	if p.sent == 0 {
		op = opStart
	}
	if err := p.send(subject, op, body); err != nil {
		return err
	}
	if p.bytes > maxBatchBytes {
		return p.finish(subject, opEnd, nil)
	}
	return nil
}

// commit sends a message and waits until it is stored, with all before it.
func (p *publisher) commit(subject string, body []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.finish(subject, opCommit, body)
}

// flush waits until everything added is stored. The server abandons
// a batch that idles for ten seconds, so this must be called more often.
func (p *publisher) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sent == 0 {
		return context.Cause(p.ctx)
	}
	return p.finish(p.subject, opEnd, nil)
}

func (p *publisher) send(subject, op string, body []byte) error {
	p.sent, p.bytes, p.subject = p.sent+1, p.bytes+len(body), subject
	p.reply = slices.Grow(p.reply, 32)
	msg := outgoing{nats.Msg{Subject: subject, Data: body, Reply: string(append(strconv.AppendUint(p.reply, p.sent, 10), op...))}, p.last}
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	if p.sent == 1 {
		msg.Header, p.header = p.header, nil
		msg.check()
	}
	p.outbox.put(msg)
	if op != opEnd {
		p.last++
	}
	return nil
}

// publish hands a burst to NATS's client, unless the attempt has ended.
func (p *publisher) publish(burst []outgoing) {
	if p.groupSize != noGroups {
		for group := range slices.Chunk(burst, p.groupSize) {
			addChecks(group)
		}
	}
	for i := 0; i < len(burst) && p.ctx.Err() == nil; i++ {
		if err := p.conn.PublishMsg(&burst[i].Msg); err != nil {
			_ = p.failed(err)
		}
	}
}

func (p *publisher) finish(subject, op string, body []byte) error {
	if err := p.send(subject, op, body); err != nil {
		return err
	}
	p.outbox.flush()
	stored, err := p.awaitEnd()
	if err != nil {
		return err
	}
	if stored != p.last {
		return p.failed(fmt.Errorf("the stream ends at sequence %d and should end at %d", stored, p.last))
	}
	p.sent, p.bytes = 0, 0
	return nil
}

// awaitEnd waits for the batch to end, for as long as the server shows progress.
func (p *publisher) awaitEnd() (uint64, error) {
	for {
		select {
		case stored := <-p.ended:
			return stored, nil
		case <-p.moved:
		case <-p.ctx.Done():
			return 0, context.Cause(p.ctx)
		case <-time.After(ackTimeout):
			return 0, p.failed(nats.ErrTimeout)
		}
	}
}

// failed ends the attempt. It returns the attempt's first error, since later ones only follow from that.
func (p *publisher) failed(err error) error {
	p.fail(explainPublish(err))
	return context.Cause(p.ctx)
}
