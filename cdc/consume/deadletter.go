package consume

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// DeadLetter is an event or a key that a consumer cannot handle. It is stored, so that the consumer can go on.
type DeadLetter struct {
	// ID is the same each time that the same event or key fails.
	ID       string    `json:"id"`
	Consumer string    `json:"consumer"`
	Error    string    `json:"error"`
	At       time.Time `json:"at"`
	// Detail is the text with which a server refused the work. Like Event it may hold personal data.
	Detail string `json:"detail,omitempty"`

	// Key is set if a key failed.
	Key string `json:"key,omitempty"`

	// The rest is set if an event failed. Event is left out if it is very large.
	Source string          `json:"source,omitempty"`
	Table  cdc.TableName   `json:"table,omitzero"`
	Seq    uint64          `json:"seq,omitempty"`
	Event  json.RawMessage `json:"event,omitempty"`
}

// WithoutData returns the letter without the fields that may hold personal data.
func (l DeadLetter) WithoutData() DeadLetter {
	l.Event, l.Detail = nil, ""
	return l
}

// LoadEvent returns the event that failed. One that was too large for the letter is read from the stream.
func (l DeadLetter) LoadEvent(ctx context.Context, bus *stream.Bus) (cdc.Event, error) {
	if l.Event == nil {
		return bus.Stream(l.Source).History().Event(ctx, l.Seq)
	}
	return cdc.ParseEvent(l.Seq, l.Event)
}

// A letter must fit in one message, and encoding it may swell text sixfold.
const (
	maxLetterEvent  = 128 * humanize.KiByte
	maxLetterDetail = 8 * humanize.KiByte
)

func letterID(consumer, subject string) string {
	return consumer + "-" + strconv.FormatUint(xxhash.Sum64String(subject), 36)
}

// consumerOf returns the consumer's name from an id that letterID made. A consumer's name may have hyphens of its own.
func consumerOf(id string) string { return id[:max(strings.LastIndexByte(id, '-'), 0)] }

func newLetter(consumer, subject string, cause error) DeadLetter {
	detail := cdc.DetailOf(cause)
	return DeadLetter{
		ID: letterID(consumer, subject), Consumer: consumer, At: time.Now(),
		Error: cause.Error(), Detail: detail[:min(len(detail), maxLetterDetail)],
	}
}

// KeyLetter is the dead letter of a key, which tells the consumer what to retry. The key must hold no personal data.
func KeyLetter(consumer, key string, cause error) DeadLetter {
	letter := newLetter(consumer, key, cause)
	letter.Key = key
	return letter
}

// EventLetter is the dead letter of an event.
func EventLetter(consumer, source string, event cdc.Event, cause error) DeadLetter {
	letter := newLetter(consumer, fmt.Sprint(source, event.Seq, event.Position), cause)
	letter.Source, letter.Table, letter.Seq = source, event.Table, event.Seq
	if len(event.Raw) < maxLetterEvent && json.Valid(event.Raw) {
		letter.Event = event.Raw
	}
	return letter
}

// DeadLetters are the stored dead letters of all consumers.
type DeadLetters struct{ bus *stream.Bus }

// DeadLettersOf returns an installation's dead letters.
func DeadLettersOf(bus *stream.Bus) DeadLetters { return DeadLetters{bus} }

// lettersAtOnce is how many writes to the bucket are in flight together.
const lettersAtOnce = 32

// Add stores letters. It logs and alerts once for each cause, however many letters share it.
func (d DeadLetters) Add(ctx context.Context, letters ...DeadLetter) error {
	return d.add(ctx, letters, func(string, uint64) {})
}

// add also calls stored, concurrently, with each letter's id and its revision in the bucket.
func (d DeadLetters) add(ctx context.Context, letters []DeadLetter, stored func(id string, revision uint64)) error {
	var writes errgroup.Group
	writes.SetLimit(lettersAtOnce)
	for _, letter := range letters {
		writes.Go(func() error {
			body, err := json.Marshal(letter)
			if err != nil {
				return err
			}
			revision, err := d.bus.DeadLetters.Put(ctx, letter.ID, body)
			if err == nil {
				stored(letter.ID, revision)
			}
			return err
		})
	}
	if err := writes.Wait(); err != nil {
		return fmt.Errorf("store a dead letter: %w", err)
	}
	for _, cause := range groupByCause(letters) {
		deadLettered.WithLabelValues(cause.Consumer).Add(float64(cause.Count))
		zerolog.Ctx(ctx).Error().Str("id", cause.FirstID).Int("letters", cause.Count).Str("error", cause.Error).Msg("dead letter")
		d.bus.Parts.Alert(cause.Consumer+" has dead letters", cause.Error+"; see `tailrace dead-letters list`")
	}
	return nil
}

// List returns all dead letters, oldest first.
func (d DeadLetters) List(ctx context.Context) ([]DeadLetter, error) {
	letters, err := stream.LoadAll[DeadLetter](ctx, d.bus.JetStream, d.bus.DeadLetters, ">")
	slices.SortFunc(letters, func(x, y DeadLetter) int { return x.At.Compare(y.At) })
	return letters, err
}

var validID = regexp.MustCompile(`^[\w-]+$`)

// Get returns one dead letter.
func (d DeadLetters) Get(ctx context.Context, id string) (DeadLetter, error) {
	if validID.MatchString(id) {
		if letter, revision, err := stream.Load[DeadLetter](ctx, d.bus.DeadLetters, id); revision != 0 || err != nil {
			return letter, err
		}
	}
	return DeadLetter{}, fmt.Errorf("there is no dead letter %q; `tailrace dead-letters list` shows their ids", id)
}

// Drop removes a dead letter and the data in it, unless its work has failed again since it was read.
func (d DeadLetters) Drop(ctx context.Context, letter DeadLetter) error {
	stored, revision, err := stream.Load[DeadLetter](ctx, d.bus.DeadLetters, letter.ID)
	if revision == 0 || !stored.At.Equal(letter.At) {
		return err
	}
	return d.dropRevision(ctx, letter.ID, revision)
}

func (d DeadLetters) dropRevision(ctx context.Context, id string, revision uint64) error {
	if err := d.bus.DeadLetters.Purge(ctx, id, jetstream.LastRevision(revision)); !stream.IsConflict(err) {
		return err
	}
	return nil
}

// Cause stands for a consumer's dead letters that have the same error.
type Cause struct {
	Consumer, Error string
	Count           int
	// FirstID is the id of one of them.
	FirstID string
}

// groupByCause returns the causes in the order of their first letters.
func groupByCause(letters []DeadLetter) (causes []Cause) {
	index := map[[2]string]int{}
	for _, letter := range letters {
		key := [2]string{letter.Consumer, letter.Error}
		if _, known := index[key]; !known {
			index[key] = len(causes)
			causes = append(causes, Cause{Consumer: letter.Consumer, Error: letter.Error, FirstID: letter.ID})
		}
		causes[index[key]].Count++
	}
	return causes
}

// Causes sums up all dead letters by consumer and error. It is called every few seconds, so once the letters
// take many megabytes it reads only one of each consumer, and counts all of that consumer's under its error.
func (d DeadLetters) Causes(ctx context.Context) ([]Cause, error) {
	const mostBytesRead = 16 * humanize.MiByte
	bucket, err := d.bus.DeadLetters.Status(ctx)
	if err != nil {
		return nil, fmt.Errorf("list dead letters: %w", err)
	}
	if bucket.Bytes() > mostBytesRead {
		return d.sampleCauses(ctx)
	}
	letters, err := d.List(ctx)
	return groupByCause(letters), err
}

func (d DeadLetters) sampleCauses(ctx context.Context) ([]Cause, error) {
	ids, err := stream.Keys(ctx, d.bus.JetStream, d.bus.DeadLetters, ">")
	if err != nil {
		return nil, fmt.Errorf("list dead letters: %w", err)
	}
	slices.Sort(ids) // so that the same letters give the same sample
	letters := make([]DeadLetter, len(ids))
	for i, id := range ids {
		letters[i] = DeadLetter{ID: id, Consumer: consumerOf(id)}
	}
	causes := groupByCause(letters)
	for i, cause := range causes {
		sample, _, err := stream.Load[DeadLetter](ctx, d.bus.DeadLetters, cause.FirstID)
		if err != nil {
			return nil, err
		}
		causes[i].Error = sample.Error
	}
	return causes, nil
}
