package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// NATS tests its storage limits twice for a stream with one replica: before it counts a message into its batch, and again
// as it stores it. A refusal at the first test ends the batch. If another stream takes the last room in between, the second
// test refuses the message and the batch goes on, so a later message may be stored in its place. Capture has two defences:
//
//   - A message that names the sequence which it must follow cannot take another's place. The first messages of each batch
//     do so, which is all of them unless capture is busy. Where a limit is known to be near, every message does.
//   - For the others, the next attempt looks whether one did, and reads the log again from the message that was left out.
//     Consumers then see the few changes after it twice, the second time in their proper order.
//
// Both rest on a stream.Shortage, which outlasts the process, since an operator may well restart tailrace while NATS is full.

// JetStream's error codes.
const (
	codeAccountFull  = 10002
	codeServerFull   = 10023
	codeStoreFailed  = 10077
	codeUnknownBatch = 10208
)

// errNoStorage is a refusal at a limit that the stream shares with others.
var errNoStorage = errors.New("NATS has reached the storage limit of the account or of the server. " +
	"Capture waits, with nothing lost, until you raise that limit or free some of what other streams hold")

// checkedByDefault is publisher.checked while no limit is known to be near. A batch lasts for flushEvery
// at most, so this covers 500 messages a second, and is a small part of the thousands in a backlog's batches.
const checkedByDefault = 250

// checkEachFor is how long every message is checked after NATS has refused one for lack of storage.
const checkEachFor = 24 * time.Hour

// mayRunOutOfStorage reports whether NATS is likely to refuse a message in the way that does not end a batch.
// An account's limit can be read. The server's own cannot, so capture learns of it from the first refusal.
func (c *capture) mayRunOutOfStorage(ctx context.Context, v stream.View) (bool, error) {
	if v.CachedInfo().Config.Replicas > 1 {
		return false, nil
	}
	account, err := c.stream.Bus.JetStream.AccountInfo(ctx)
	if err != nil {
		return false, fmt.Errorf("read the NATS account's limits: %w", err)
	}
	return account.Limits.MaxStore >= 0 || len(account.Tiers) > 0 || time.Since(v.Shortage().At) < checkEachFor, nil
}

// closePublisher records what the next attempt must know of the messages that NATS refused.
func (a *attempt) closePublisher(ctx context.Context) {
	a.publisher.close()
	var shortage stream.Shortage
	// Sequences count from the attempt's first checkpoint. If that was refused, an earlier attempt's skipped message still stands.
	if seq := a.publisher.skipped.Load(); seq > a.w.state.StartedAfter+1 {
		shortage = stream.Shortage{Skipped: seq, StartedAfter: a.w.state.StartedAfter}
	} else if errors.Is(context.Cause(ctx), errNoStorage) {
		shortage = a.lastShortage
	} else {
		return
	}
	shortage.At = time.Now()
	a.unrecordedShortage = &shortage
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackTimeout)
	defer cancel()
	_ = a.recordShortage(parting) // the next attempt tries again, and reports the error
}

func (c *capture) recordShortage(ctx context.Context) error {
	if c.unrecordedShortage == nil {
		return nil
	}
	if err := c.stream.RecordShortage(ctx, *c.unrecordedShortage); err != nil {
		return err
	}
	c.unrecordedShortage = nil
	return nil
}

// answer is any of the server's replies. The one that ends a batch has no type.
type answer struct {
	Type string `json:"type"`
	Seq  uint64 `json:"seq"`
	// Count is how many messages the server took into the batch that ends.
	Count uint64              `json:"count"`
	Error *jetstream.APIError `json:"error"`
}

func parseAnswer(msg *nats.Msg) (a answer) {
	if json.Unmarshal(msg.Data, &a) != nil { // a status without a body
		a.Error = &jetstream.APIError{Code: 503, Description: "the stream does not answer"}
	}
	return a
}

// numberInBatch reads, from the subject of an answer, which message of the batch it is about.
func numberInBatch(subject string) uint64 {
	tokens := strings.Split(subject, ".")
	number, _ := strconv.ParseUint(tokens[max(len(tokens)-3, 0)], 10, 64)
	return max(number, 1)
}

func (p *publisher) receiveAnswer(msg *nats.Msg) {
	switch a, follows := parseAnswer(msg), p.batchFollows.Load(); {
	case a.Error != nil:
		// A refusal with a type ends the batch, and so does any that is not about storage.
		if code := a.Error.ErrorCode; a.Type == "" && (code == codeAccountFull || code == codeServerFull || code == codeStoreFailed) {
			p.skipped.CompareAndSwap(0, follows+numberInBatch(msg.Subject))
		}
		_ = p.failed(a.Error)
	case a.Type == "ack":
		wake.Up(p.moved)
	case a.Type == "":
		if a.Count > 0 && a.Seq < follows+a.Count && p.ctx.Err() == nil { // the server sends no refusal when its disk fails a write
			p.skipped.CompareAndSwap(0, follows+1)
		}
		select {
		case p.ended <- a.Seq:
		default:
		}
	default:
		_ = p.failed(errors.New("a message was lost on its way to the stream; if that keeps happening, `tailrace check` tests the NATS user's permissions"))
	}
}

func explainPublish(err error) error {
	if errors.Is(err, nats.ErrTimeout) {
		return fmt.Errorf("publish: %w; a NATS server whose disk has been full stays silent until it is restarted", err)
	}
	switch refusal, ok := errors.AsType[*jetstream.APIError](err); {
	case !ok:
	case refusal.ErrorCode == codeStoreFailed && refusal.Description == "maximum bytes exceeded":
		return stream.ErrFull
	case refusal.ErrorCode == codeAccountFull, refusal.ErrorCode == codeServerFull:
		return errNoStorage
	case refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		return fmt.Errorf("the stream does not end where capture left it: %w", err)
	}
	return fmt.Errorf("publish: %w", err)
}
