package capture

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

// NATS tests its storage limits twice for a stream with one replica: before it counts a message into its batch, and again
// as it stores it. A refusal at the first test ends the batch. If another stream takes the last room in between, the second
// test refuses the message and the batch goes on, so a later message may be stored in its place.
//
// A message that names the sequence which it must follow cannot take another's place, and ends the batch if an earlier one
// has. But that check costs the server a quarter more. So a burst goes in groups, of which only the first two messages are
// checked, and the first lists the checksums of the rest. The second's check ensures that no later one is stored without that list.
//
// A message can therefore be out of place only in the stream's last group, where the next attempt finds it by the list, however
// this one ended. It reads the log again from there, so consumers see those few changes twice, the second time in their proper order.
// Where a limit is known to be near, every message is checked, and none repeats.

const (
	largestGroup = 128
	// noGroups is the group size for a server that cannot skip a message.
	noGroups = 0
	// groupHeader holds the CRC-32 of each later message of a group, in base64.
	groupHeader = "Tailrace-Group"
)

// check has NATS refuse the message unless it gets the sequence that it is meant for.
func (m *outgoing) check() {
	if m.Header == nil {
		m.Header = nats.Header{}
	}
	m.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(m.follows, 10))
}

// addChecks sets the headers of a group's messages.
func addChecks(group []outgoing) {
	for i := range min(len(group), 2) {
		group[i].check()
	}
	if len(group) <= 2 {
		return
	}
	list := make([]byte, 0, crc32.Size*len(group))
	for i := 1; i < len(group); i++ {
		list = binary.BigEndian.AppendUint32(list, crc32.ChecksumIEEE(group[i].Data))
	}
	group[0].Header.Set(groupHeader, base64.StdEncoding.EncodeToString(list))
}

// firstSkipped returns the sequence that holds a later message than the one that was meant for it, or 0. last is the stream's end.
func firstSkipped(ctx context.Context, v stream.View, last uint64) (uint64, error) {
	var stored []uint32
	for seq, first := last, last-min(last, largestGroup); seq > first; seq-- {
		msg, err := v.At(ctx, seq)
		if msg == nil {
			return 0, err
		}
		if list := msg.Header.Get(groupHeader); list != "" {
			return firstOutOfPlace(seq+1, stored, parseGroup(list)), nil
		}
		if msg.Header.Get(jetstream.ExpectedLastSeqHeader) != "" { // if it is a group's second, the list is just before it
			first = max(first, seq-min(seq, 2))
		}
		stored = slices.Insert(stored, 0, crc32.ChecksumIEEE(msg.Data))
	}
	return 0, nil
}

func parseGroup(header string) (checksums []uint32) {
	list, _ := base64.StdEncoding.DecodeString(header)
	for ; len(list) >= crc32.Size; list = list[crc32.Size:] {
		checksums = append(checksums, binary.BigEndian.Uint32(list))
	}
	return checksums
}

// firstOutOfPlace compares the checksums of the messages from a sequence on with those that
// were meant to be there. It passes over a message that is none of them, which another program has published.
func firstOutOfPlace(seq uint64, stored, meant []uint32) uint64 {
	for i, checksum := range stored {
		if at := slices.Index(meant, checksum); at == 0 {
			meant = meant[1:]
		} else if at > 0 {
			return seq + uint64(i)
		}
	}
	return 0
}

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

// checkEachFor is how long every message is checked after NATS has refused one for lack of storage.
const checkEachFor = 24 * time.Hour

// groupSize returns the publisher's. An account's limit can be read. The server's own
// cannot, so capture learns of it from the first refusal. The embedded server has neither.
func (c *capture) groupSize(ctx context.Context, v stream.View) (int, error) {
	if c.stream.Bus.Settings.Embedded() || v.CachedInfo().Config.Replicas > 1 {
		return noGroups, nil
	}
	account, err := c.stream.Bus.JetStream.AccountInfo(ctx)
	if err != nil {
		return 0, fmt.Errorf("read the NATS account's limits: %w", err)
	}
	if account.Limits.MaxStore >= 0 || len(account.Tiers) > 0 || time.Since(v.LastShortage()) < checkEachFor {
		return 1, nil
	}
	return largestGroup, nil
}

// closePublisher records a refusal for lack of storage, since an operator may well restart tailrace while NATS is full.
func (a *attempt) closePublisher(ctx context.Context) {
	a.publisher.close()
	if errors.Is(context.Cause(ctx), errNoStorage) {
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackTimeout)
		defer cancel()
		_ = a.stream.RecordShortage(parting) // if that fails, the next refusal is recorded
	}
}

// answer is any of the server's replies. The one that ends a batch has no type.
type answer struct {
	Type  string              `json:"type"`
	Seq   uint64              `json:"seq"`
	Error *jetstream.APIError `json:"error"`
}

func parseAnswer(msg *nats.Msg) (a answer) {
	if json.Unmarshal(msg.Data, &a) != nil { // a status without a body
		a.Error = &jetstream.APIError{Code: 503, Description: "the stream does not answer"}
	}
	return a
}

func (p *publisher) receiveAnswer(msg *nats.Msg) {
	switch a := parseAnswer(msg); {
	case a.Error != nil:
		_ = p.failed(a.Error)
	case a.Type == "ack":
		wake.Up(p.moved)
	case a.Type == "":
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
