package cdc

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

// DeadLetter is an event or a key that a consumer could never handle, set aside so that the rest goes on.
type DeadLetter struct {
	// ID is the same each time that the same thing fails.
	ID       string    `json:"id"`
	Consumer string    `json:"consumer"`
	Error    string    `json:"error"`
	At       time.Time `json:"at"`

	// Key is set for a queue's key, and for work that SetAside was given.
	Key string `json:"key,omitempty"`

	// The rest is set for a stream's event. Event is left out if it is very large.
	Source string          `json:"source,omitempty"`
	Table  TableName       `json:"table,omitzero"`
	Seq    uint64          `json:"seq,omitempty"`
	Event  json.RawMessage `json:"event,omitempty"`
}

func letterID(consumer, subject string) string {
	return consumer + "-" + strconv.FormatUint(xxhash.Sum64String(subject), 36)
}

func keyLetter(consumer, key string, cause error) DeadLetter {
	return DeadLetter{ID: letterID(consumer, key), Consumer: consumer, Error: cause.Error(), At: time.Now(), Key: key}
}

func eventLetter(consumer, source string, event Event, cause error) DeadLetter {
	letter := DeadLetter{
		ID: letterID(consumer, fmt.Sprint(source, event.Seq, event.Position)), Consumer: consumer, Error: cause.Error(), At: time.Now(),
		Source: source, Table: event.Table, Seq: event.Seq,
	}
	// Encoding may swell an event sixfold, and a letter must fit in one message.
	if len(event.Raw) < 128*humanize.KiByte && json.Valid(event.Raw) {
		letter.Event = event.Raw
	}
	return letter
}

// SetAside stores a dead letter for work that no one message stands for. The key tells the consumer
// what to retry. Neither it nor the cause may hold personal data.
func (b *Bus) SetAside(ctx context.Context, consumer, key string, cause error) error {
	return b.bury(ctx, keyLetter(consumer, key, cause))
}

func (b *Bus) bury(ctx context.Context, letter DeadLetter) error {
	if err := store(ctx, b.letters, letter.ID, letter); err != nil {
		return fmt.Errorf("store a dead letter: %w", err)
	}
	buried.WithLabelValues(letter.Consumer).Inc()
	zerolog.Ctx(ctx).Error().Str("id", letter.ID).Str("error", letter.Error).Msg("dead letter")
	b.alert(letter.Consumer+" has dead letters", letter.Error+"; see `tailrace dead-letters list`")
	return nil
}

// DeadLetters returns all dead letters, oldest first.
func (b *Bus) DeadLetters(ctx context.Context) ([]DeadLetter, error) {
	letters, err := loadAll[DeadLetter](ctx, b.letters, ">")
	slices.SortFunc(letters, func(x, y DeadLetter) int { return x.At.Compare(y.At) })
	return letters, err
}

var letterIDs = regexp.MustCompile(`^[\w-]+$`)

// DeadLetter returns one dead letter.
func (b *Bus) DeadLetter(ctx context.Context, id string) (DeadLetter, error) {
	if letterIDs.MatchString(id) {
		if letter, revision, err := load[DeadLetter](ctx, b.letters, id); revision != 0 || err != nil {
			return letter, err
		}
	}
	return DeadLetter{}, fmt.Errorf("there is no dead letter %q; `tailrace dead-letters list` shows their ids", id)
}

// DropDeadLetter removes a dead letter and the data in it, unless it has failed again since it was read.
func (b *Bus) DropDeadLetter(ctx context.Context, letter DeadLetter) error {
	stored, revision, err := load[DeadLetter](ctx, b.letters, letter.ID)
	if revision == 0 || !stored.At.Equal(letter.At) {
		return err
	}
	if err := b.letters.Purge(ctx, letter.ID, jetstream.LastRevision(revision)); !conflict(err) {
		return err
	}
	return nil
}
