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
func LoadAll[T any](ctx context.Context, js jetstream.JetStream, bucket jetstream.KeyValue, pattern string) (values []T, err error) {
	err = eachEntry(ctx, js, bucket, pattern, func(entry jetstream.KeyValueEntry) error {
		var value T
		if err := json.Unmarshal(entry.Value(), &value); err != nil {
			return fmt.Errorf("read %s in bucket %s: %w", entry.Key(), bucket.Bucket(), err)
		}
		values = append(values, value)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// Keys returns the keys that match a pattern and have a value, in no particular order. It is for where LoadAll would read too much.
func Keys(ctx context.Context, js jetstream.JetStream, bucket jetstream.KeyValue, pattern string) (keys []string, err error) {
	err = eachEntry(ctx, js, bucket, pattern, func(entry jetstream.KeyValueEntry) error {
		keys = append(keys, entry.Key())
		return nil
	}, jetstream.MetaOnly())
	return keys, err
}

type entryVisitor func(jetstream.KeyValueEntry) error

// eachEntry visits once each key that matches a pattern and has a value.
//
// A watch is the quick way to read them, but it can miss a key that is written meanwhile, as leases and cursors are every second.
// So eachEntry then asks the bucket's stream which keys it has, and reads those that the watch did not bring.
func eachEntry(ctx context.Context, js jetstream.JetStream, bucket jetstream.KeyValue, pattern string, visit entryVisitor, opts ...jetstream.WatchOpt) error {
	seen, err := watchAll(ctx, bucket, pattern, visit, opts)
	if err != nil {
		return err
	}
	keys, err := listKeys(ctx, js, bucket.Bucket(), pattern)
	if err != nil {
		return fmt.Errorf("list bucket %s: %w", bucket.Bucket(), err)
	}
	for _, key := range keys {
		if seen[key] {
			continue
		}
		entry, err := getEntry(ctx, bucket, key)
		if entry != nil {
			err = visit(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watchAll visits the values that a watch begins with. seen has their keys, and those of deleted values.
func watchAll(ctx context.Context, bucket jetstream.KeyValue, pattern string, visit entryVisitor, opts []jetstream.WatchOpt) (seen map[string]bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(RequestTimeout, cancel)
	defer silence.Stop()
	watcher, err := bucket.Watch(ctx, pattern, opts...)
	if err != nil {
		return nil, fmt.Errorf("read bucket %s: %w", bucket.Bucket(), err)
	}
	defer watcher.Stop() //nolint:errcheck // the server drops the consumer by itself
	seen = map[string]bool{}
	for entry := range watcher.Updates() {
		if entry == nil {
			return seen, nil
		}
		silence.Reset(RequestTimeout)
		if !seen[entry.Key()] && entry.Operation() == jetstream.KeyValuePut {
			if err := visit(entry); err != nil {
				return nil, err
			}
		}
		seen[entry.Key()] = true
	}
	return nil, fmt.Errorf("reading bucket %s was cut short", bucket.Bucket())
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
	entry, err := getEntry(ctx, bucket, key)
	if entry == nil {
		return value, 0, err
	}
	return value, entry.Revision(), json.Unmarshal(entry.Value(), &value)
}

// getEntry returns nil if there is no such key.
func getEntry(ctx context.Context, bucket jetstream.KeyValue, key string) (jetstream.KeyValueEntry, error) {
	entry, err := bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s in bucket %s: %w", key, bucket.Bucket(), err)
	}
	return entry, nil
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
