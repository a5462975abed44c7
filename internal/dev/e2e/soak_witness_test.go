package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// soakWitnessOptions make the test's connection leave a frozen node soon.
var soakWitnessOptions = []nats.Option{nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3)}

const soakRequestTime = 2 * time.Second

// soakWitness audits a ledger's stream while it is written, since history is discarded long before the
// run ends. It is a user's durable consumer, so whatever is discarded before it has read it counts as lost.
type soakWitness struct {
	js     jetstream.JetStream
	stream string
	// reading is held for each message; whoever else holds it keeps the witness from reading.
	reading sync.Mutex
	// read is the sequence of the last message audited.
	read atomic.Uint64
	// checkpoints holds the last few, to explain a problem: by the end of the round the stream may have discarded them.
	checkpoints []string

	mu    sync.Mutex
	audit *ledgerAudit
}

func (s *soak) startWitnesses() {
	var watching sync.WaitGroup
	s.t.Cleanup(watching.Wait)
	for _, source := range soakLedgers {
		w := &soakWitness{js: s.js, stream: "CDC_" + source, audit: newLedgerAudit()}
		var consumer jetstream.Consumer
		s.persist("create a consumer", func(ctx context.Context) (err error) {
			ctx, cancel := context.WithTimeout(ctx, soakRequestTime)
			defer cancel()
			consumer, err = s.js.CreateConsumer(ctx, w.stream, jetstream.ConsumerConfig{
				Durable: "witness", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: -1, AckWait: time.Hour,
			})
			return err
		})
		watching.Go(func() { w.watch(s.t.Context(), consumer) })
		s.witnesses[source] = w
	}
}

func (w *soakWitness) watch(ctx context.Context, consumer jetstream.Consumer) {
	for ctx.Err() == nil {
		w.follow(consumer)
		w.rewind(ctx)
		time.Sleep(50 * time.Millisecond)
	}
}

// follow audits messages until they jump or stop coming, and acknowledges only those.
func (w *soakWitness) follow(consumer jetstream.Consumer) {
	messages, err := consumer.Messages(jetstream.PullMaxMessages(1000))
	if err != nil {
		return
	}
	defer messages.Stop()
	for acked := time.Now(); ; {
		msg, err := messages.Next(jetstream.NextMaxWait(soakRequestTime))
		if err != nil {
			return
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Stream > w.read.Load()+1 {
			return
		}
		if meta.Sequence.Stream > w.read.Load() {
			w.take(msg)
		}
		if time.Since(acked) > 200*time.Millisecond {
			_, acked = msg.Ack(), time.Now()
		}
	}
}

func (w *soakWitness) take(msg jetstream.Msg) {
	w.reading.Lock()
	defer w.reading.Unlock()
	if strings.HasPrefix(msg.Subject(), "cdc.") && strings.HasSuffix(msg.Subject(), ".ledger") {
		w.with(func(a *ledgerAudit) {
			wasRight := len(a.found) == 0
			if a.add(string(msg.Data())); wasRight && len(a.found) > 0 {
				a.found.add("that was message %d, and the last checkpoints were %s", w.read.Load()+1, w.checkpoints)
			}
		})
	} else if strings.Contains(msg.Subject(), ".mark.") {
		checkpoint := fmt.Sprintf("\n%d, read at %s: %s", w.read.Load()+1, time.Now().Format(time.TimeOnly), msg.Data())
		w.checkpoints = append(w.checkpoints[max(len(w.checkpoints)-4, 0):], checkpoint)
	}
	w.read.Add(1)
}

// rewind asks again for deliveries that a fault swallowed, which also makes up for a lost acknowledgement.
func (w *soakWitness) rewind(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, soakRequestTime)
	defer cancel()
	next := w.read.Load() + 1
	stream, err := w.js.Stream(ctx, w.stream)
	if err != nil {
		return
	}
	if _, err := stream.GetMsg(ctx, next); errors.Is(err, jetstream.ErrMsgNotFound) && next <= stream.CachedInfo().State.LastSeq {
		w.with(func(a *ledgerAudit) {
			a.found.add("message %d is gone unread; the stream starts at %d", next, stream.CachedInfo().State.FirstSeq)
		})
	}
	_, _ = stream.ResetConsumerToSequence(ctx, "witness", next) // tried again when nothing comes
}

func (w *soakWitness) state(ctx context.Context) (jetstream.StreamState, error) {
	ctx, cancel := context.WithTimeout(ctx, soakRequestTime)
	defer cancel()
	stream, err := w.js.Stream(ctx, w.stream)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	return stream.CachedInfo().State, nil
}

func (w *soakWitness) with(do func(*ledgerAudit)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do(w.audit)
}

// compare reads to the stream's end, and holds what it has read against the ledger's ids and versions.
func (w *soakWitness) compare(t *testing.T, table [][]string) (found soakProblems) {
	testkit.Eventually(t, "the witness has read "+w.stream, func() bool {
		state, err := w.state(t.Context())
		w.with(func(a *ledgerAudit) { found = a.found })
		return err == nil && w.read.Load() >= state.LastSeq || len(found) > 0
	})
	w.with(func(a *ledgerAudit) { found = a.compare(table) })
	return found
}

// withAudits calls do for each audit of a ledger.
func (s *soak) withAudits(source string, do func(*ledgerAudit)) {
	s.witnesses[source].with(do)
	if source == soakPostedLedger {
		s.receiver.with(do)
	}
}

// allowLoss lets a ledger's stream miss changes in this round, provided that a resync follows them.
func (s *soak) allowLoss(source string) {
	s.withAudits(source, func(a *ledgerAudit) { a.mayResync, a.mayLose = true, true })
}
