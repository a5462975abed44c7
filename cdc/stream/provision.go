package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

// JetStream's error codes.
const (
	accountFull       jetstream.ErrorCode = 10002
	noPeers           jetstream.ErrorCode = 10005
	tooManyConsumers  jetstream.ErrorCode = 10026
	tooManyStreams    jetstream.ErrorCode = 10027
	noStorage         jetstream.ErrorCode = 10047
	subjectsOverlap   jetstream.ErrorCode = 10065
	notClustered      jetstream.ErrorCode = 10074
	maxBytesRequired  jetstream.ErrorCode = 10113
	noTier            jetstream.ErrorCode = 10120
	ackPendingTooHigh jetstream.ErrorCode = 10121
	streamTooLarge    jetstream.ErrorCode = 10122
)

// limitFixes holds the fix for each refusal by JetStream that only an operator can end.
var limitFixes = map[jetstream.ErrorCode]string{
	accountFull:      "lower nats.max_bytes, or raise the account's max_file",
	noPeers:          "lower nats.replicas or nats.max_bytes, or give the cluster more running servers or more room",
	tooManyConsumers: "raise the account's max_consumers",
	tooManyStreams:   "raise the account's max_streams; tailrace needs one for each source and queue, and three for its buckets",
	noStorage:        "lower nats.max_bytes, or raise the account's max_file or the server's max_file_store",
	subjectsOverlap:  "set nats.namespace, which changes tailrace's subjects, or narrow the subjects of the other stream",
	notClustered:     "set nats.replicas to 1, or name a cluster in nats.url",
	noTier:           "set nats.replicas to a number for which the account has limits",
	streamTooLarge:   "lower nats.max_bytes, or raise the account's disk_max_stream_bytes",
}

func errorCode(err error) jetstream.ErrorCode {
	if answer, ok := errors.AsType[*jetstream.APIError](err); ok {
		return answer.ErrorCode
	}
	return 0
}

// creationError says what could not be created and, if one of NATS's limits is the cause, how to fix that.
func creationError(what string, err error) error {
	if err == nil {
		return nil
	}
	if answer, ok := errors.AsType[*jetstream.APIError](err); ok && limitFixes[answer.ErrorCode] != "" {
		return refuse(limitFixes[answer.ErrorCode], "NATS will not create %s: %s", what, answer.Description)
	}
	return fmt.Errorf("create %s: %w", what, err)
}

// awaitPeers calls create again for a few seconds while a cluster says that it has too few servers, as one that is starting does.
func awaitPeers[T any](ctx context.Context, create func() (T, error)) (T, error) {
	const patience = 10 * time.Second
	for started := time.Now(); ; {
		created, err := create()
		if errorCode(err) != noPeers || time.Since(started) > patience || clock.Sleep(ctx, time.Second) != nil {
			return created, err
		}
	}
}

// find returns the settings of the stream with this name, or nil if there is none.
func (b *Bus) find(ctx context.Context, name string) (*jetstream.StreamConfig, error) {
	v, err := b.View(ctx, name)
	if errors.Is(err, ErrNoStream) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &v.CachedInfo().Config, nil
}

// findOwn is find, but refuses a stream that tailrace did not make.
// Every stream that tailrace makes has one of its internal subjects.
func (b *Bus) findOwn(ctx context.Context, name string) (*jetstream.StreamConfig, error) {
	present, err := b.find(ctx, name)
	if present != nil && !slices.ContainsFunc(present.Subjects, b.Names.IsInternal) {
		return nil, refuseForeign("stream " + name)
	}
	return present, err
}

func refuseForeign(what string) error {
	return refuse("set nats.namespace, which gives tailrace other names; or remove it, if nothing needs it",
		"NATS already has a %s, which tailrace did not make and will not touch", what)
}

// CreateStream creates a JetStream stream with the configured replicas, or brings it in line with these settings.
// If they have no metadata, the stream keeps its own.
func (b *Bus) CreateStream(ctx context.Context, settings jetstream.StreamConfig) (jetstream.Stream, error) {
	present, err := b.findOwn(ctx, settings.Name)
	if err != nil {
		return nil, err
	}
	if present != nil && settings.Metadata == nil {
		settings.Metadata = present.Metadata
	}
	settings.Replicas = b.Settings.Replicas
	created, err := awaitPeers(ctx, func() (jetstream.Stream, error) { return b.JetStream.CreateOrUpdateStream(ctx, settings) })
	return created, creationError("stream "+settings.Name, err)
}

func (b *Bus) queueSettings(queue string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        b.Names.Queue(queue),
		Description: "tailrace: keys for " + queue,
		Subjects:    []string{b.Names.QueueSubject(queue)},
		MaxAge:      b.Settings.History,
		MaxBytes:    int64(b.Settings.MaxBytes) / 8,
	}
}

// CreateQueue creates a work queue's stream and the durable consumer that its workers share, or updates them.
func (b *Bus) CreateQueue(ctx context.Context, queue string, ackWait time.Duration) (jetstream.Consumer, error) {
	created, err := b.CreateStream(ctx, b.queueSettings(queue))
	if err != nil {
		return nil, err
	}
	settings := jetstream.ConsumerConfig{Durable: queue, Metadata: Ours, AckWait: ackWait, MaxAckPending: 10_000}
	consumer, err := created.CreateOrUpdateConsumer(ctx, settings)
	if errorCode(err) == ackPendingTooHigh {
		settings.MaxAckPending = 0 // the server then picks a number within its limit; batches get smaller
		consumer, err = created.CreateOrUpdateConsumer(ctx, settings)
	}
	if err != nil {
		return nil, creationError("consumer "+queue, err)
	}
	return consumer, checkPulls(consumer)
}

// bucketDescription marks a bucket as tailrace's.
const bucketDescription = "tailrace: its own records"

// buckets returns the settings of the buckets for leases, state and dead letters, in that order.
func (b *Bus) buckets() []jetstream.KeyValueConfig {
	bucket := func(name string) jetstream.KeyValueConfig {
		return jetstream.KeyValueConfig{Bucket: b.Names.bucket(name), Description: bucketDescription, Replicas: b.Settings.Replicas}
	}
	leases := bucket("leases")
	leases.TTL = leaseTTL
	if b.Settings.Embedded() {
		leases.Storage = jetstream.MemoryStorage // leases then end with the process, so a restart need not wait for them
	}
	return []jetstream.KeyValueConfig{leases, bucket("state"), bucket("dead_letters")}
}

// findOwnBuckets returns the settings of the buckets that exist, by name. It refuses one that tailrace did not make.
//
// Earlier versions gave their buckets no description. They always made
// all three, so three buckets without a description count as tailrace's.
func (b *Bus) findOwnBuckets(ctx context.Context) (map[string]*jetstream.StreamConfig, error) {
	present := map[string]*jetstream.StreamConfig{}
	for _, bucket := range b.buckets() {
		found, err := b.find(ctx, bucketStream(bucket.Bucket))
		if err != nil {
			return nil, err
		}
		if found != nil {
			present[bucket.Bucket] = found
		}
	}
	for _, bucket := range b.buckets() {
		found := present[bucket.Bucket]
		if found == nil || found.Description == bucketDescription {
			continue
		}
		if found.Description != "" || found.MaxAge != bucket.TTL || len(present) == 1 {
			return nil, refuseForeign("bucket " + bucket.Bucket)
		}
	}
	return present, nil
}

// createBucket creates or updates a bucket. It sets a size limit only if the account demands one.
func (b *Bus) createBucket(ctx context.Context, settings jetstream.KeyValueConfig) (jetstream.KeyValue, error) {
	create := func() (jetstream.KeyValue, error) { return b.JetStream.CreateOrUpdateKeyValue(ctx, settings) }
	bucket, err := awaitPeers(ctx, create)
	if errorCode(err) == maxBytesRequired {
		settings.MaxBytes = int64(min(max(b.Settings.MaxBytes/8, humanize.MiByte), 64*humanize.MiByte))
		bucket, err = awaitPeers(ctx, create)
	}
	return bucket, creationError("bucket "+settings.Bucket, err)
}

// Provision brings the buckets in line with the config.
func (b *Bus) Provision(ctx context.Context) error {
	present, err := b.findOwnBuckets(ctx)
	if err != nil {
		return err
	}
	for _, bucket := range b.buckets() {
		// Storage cannot change, and a copy that joins an embedded server by its URL would ask for another.
		// A size limit is kept because an operator may have raised it.
		if found := present[bucket.Bucket]; found != nil {
			bucket.Storage, bucket.MaxBytes = found.Storage, found.MaxBytes
		}
		if _, err := b.createBucket(ctx, bucket); err != nil {
			return err
		}
	}
	return nil
}

// restoreBuckets tries briefly to create the buckets again, in case NATS's storage was lost.
func (b *Bus) restoreBuckets(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = b.Provision(ctx) // the caller has reported the fault, and will call again
}
