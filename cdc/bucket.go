package cdc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// loadAll decodes the values of all keys that match a pattern.
func loadAll[T any](ctx context.Context, bucket jetstream.KeyValue, pattern string) ([]T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(ackTimeout, cancel)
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
		silence.Reset(ackTimeout)
		var value T
		if err := json.Unmarshal(entry.Value(), &value); err != nil {
			return nil, fmt.Errorf("read %s in bucket %s: %w", entry.Key(), bucket.Bucket(), err)
		}
		values = append(values, value)
	}
	return nil, fmt.Errorf("reading bucket %s was cut short", bucket.Bucket())
}

// load decodes one key's value. The revision is zero if there is no such key.
func load[T any](ctx context.Context, bucket jetstream.KeyValue, key string) (value T, revision uint64, err error) {
	entry, err := bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return value, 0, nil
	}
	if err != nil {
		return value, 0, fmt.Errorf("read %s in bucket %s: %w", key, bucket.Bucket(), err)
	}
	return value, entry.Revision(), json.Unmarshal(entry.Value(), &value)
}

// swap stores a value if the key is still at the revision that load gave.
// Otherwise its error is a conflict.
func swap[T any](ctx context.Context, bucket jetstream.KeyValue, key string, value T, revision uint64) error {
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

func store[T any](ctx context.Context, bucket jetstream.KeyValue, key string, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = bucket.Put(ctx, key, body)
	return err
}

// conflict reports whether a conditional write failed because another came first.
func conflict(err error) bool {
	return errors.Is(err, jetstream.ErrKeyExists) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}
