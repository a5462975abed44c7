package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// RequestTimeout is how long NATS may be silent before a request counts as lost.
const RequestTimeout = 5 * time.Second

// LoadAll decodes the values of all keys that match a pattern.
func LoadAll[T any](ctx context.Context, bucket jetstream.KeyValue, pattern string) ([]T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(RequestTimeout, cancel)
	defer silence.Stop()
	watcher, err := bucket.Watch(ctx, pattern, jetstream.IgnoreDeletes())
	if err != nil {
		return nil, fmt.Errorf("read bucket %s: %w", bucket.Bucket(), err)
	}
	defer watcher.Stop() //nolint:errcheck // the server drops the consumer by itself
	var values []T
	for entry := range watcher.Updates() {
		if entry == nil {
			return values, nil
		}
		silence.Reset(RequestTimeout)
		var value T
		if err := json.Unmarshal(entry.Value(), &value); err != nil {
			return nil, fmt.Errorf("read %s in bucket %s: %w", entry.Key(), bucket.Bucket(), err)
		}
		values = append(values, value)
	}
	return nil, fmt.Errorf("reading bucket %s was cut short", bucket.Bucket())
}

// Load decodes one key's value. The revision is zero if there is no such key.
func Load[T any](ctx context.Context, bucket jetstream.KeyValue, key string) (value T, revision uint64, err error) {
	entry, err := bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return value, 0, nil
	}
	if err != nil {
		return value, 0, fmt.Errorf("read %s in bucket %s: %w", key, bucket.Bucket(), err)
	}
	return value, entry.Revision(), json.Unmarshal(entry.Value(), &value)
}

// Swap stores a value if the key is still at the revision that Load gave. If another
// process has written the key since, Swap returns an error that IsConflict recognises.
func Swap[T any](ctx context.Context, bucket jetstream.KeyValue, key string, value T, revision uint64) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if revision == 0 {
		_, err = bucket.Create(ctx, key, body)
	} else {
		_, err = bucket.Update(ctx, key, body, revision)
	}
	return err
}

// Store sets a key to a value, as JSON.
func Store[T any](ctx context.Context, bucket jetstream.KeyValue, key string, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = bucket.Put(ctx, key, body)
	return err
}

// IsConflict reports whether a conditional write failed because another came first.
func IsConflict(err error) bool {
	return errors.Is(err, jetstream.ErrKeyExists) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}
