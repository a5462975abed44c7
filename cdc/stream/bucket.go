package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// RequestTimeout is how long NATS may be silent before a request counts as lost.
const RequestTimeout = 5 * time.Second

// LoadAll decodes the values of all keys that match a pattern, in no particular order.
//
// A watch is the quick way to read them, but it can miss a key that is written meanwhile, as leases and cursors are every second.
// So LoadAll then asks the bucket's stream which keys it has, and reads those that the watch did not bring.
func LoadAll[T any](ctx context.Context, js jetstream.JetStream, bucket jetstream.KeyValue, pattern string) ([]T, error) {
	values, seen, err := watchAll[T](ctx, bucket, pattern)
	if err != nil {
		return nil, err
	}
	keys, err := listKeys(ctx, js, bucket.Bucket(), pattern)
	if err != nil {
		return nil, fmt.Errorf("list bucket %s: %w", bucket.Bucket(), err)
	}
	for _, key := range keys {
		if seen[key] {
			continue
		}
		if value, revision, err := Load[T](ctx, bucket, key); err != nil {
			return nil, err
		} else if revision != 0 {
			values = append(values, value)
		}
	}
	return values, nil
}

// watchAll returns the values that a watch begins with. seen has their keys, and those of deleted values.
func watchAll[T any](ctx context.Context, bucket jetstream.KeyValue, pattern string) (values []T, seen map[string]bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(RequestTimeout, cancel)
	defer silence.Stop()
	watcher, err := bucket.Watch(ctx, pattern)
	if err != nil {
		return nil, nil, fmt.Errorf("read bucket %s: %w", bucket.Bucket(), err)
	}
	defer watcher.Stop() //nolint:errcheck // the server drops the consumer by itself
	seen = map[string]bool{}
	for entry := range watcher.Updates() {
		if entry == nil {
			return values, seen, nil
		}
		silence.Reset(RequestTimeout)
		if !seen[entry.Key()] && entry.Operation() == jetstream.KeyValuePut {
			var value T
			if err := json.Unmarshal(entry.Value(), &value); err != nil {
				return nil, nil, fmt.Errorf("read %s in bucket %s: %w", entry.Key(), bucket.Bucket(), err)
			}
			values = append(values, value)
		}
		seen[entry.Key()] = true
	}
	return nil, nil, fmt.Errorf("reading bucket %s was cut short", bucket.Bucket())
}

// listKeys returns the keys that match a pattern as of one moment, deleted ones included.
func listKeys(ctx context.Context, js jetstream.JetStream, bucket, pattern string) (keys []string, err error) {
	stream, err := js.Stream(ctx, bucketStream(bucket))
	if err != nil {
		return nil, err
	}
	prefix := "$KV." + bucket + "."
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(prefix+pattern))
	if err != nil {
		return nil, err
	}
	for subject := range info.State.Subjects {
		keys = append(keys, strings.TrimPrefix(subject, prefix))
	}
	return keys, nil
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
