package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Bus is a connection to NATS, on behalf of one installation.
type Bus struct {
	JetStream jetstream.JetStream
	Settings  config.NATS
	Names     Names
	Parts     *Parts
	// DeadLetters is the bucket in which package consume keeps them.
	DeadLetters jetstream.KeyValue

	// state holds cursors, snapshot requests, gaps and losses.
	state jetstream.KeyValue
}

// NewBus checks the server and creates the buckets if they are missing.
func NewBus(ctx context.Context, conn *nats.Conn, settings config.NATS) (*Bus, error) {
	findings, err := CheckServer(ctx, conn)
	if err != nil {
		return nil, err
	}
	if err := cdc.Refusal(findings); err != nil {
		return nil, cdc.Permanent(err)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	b := &Bus{JetStream: js, Settings: settings, Names: NamesOf(settings)}
	var leases jetstream.KeyValue
	for i, handle := range []*jetstream.KeyValue{&leases, &b.state, &b.DeadLetters} {
		bucket := b.buckets()[i]
		if *handle, err = js.KeyValue(ctx, bucket.Bucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			*handle, err = js.CreateOrUpdateKeyValue(ctx, bucket)
		}
		if err != nil {
			return nil, fmt.Errorf("open NATS bucket %s: %w", bucket.Bucket, err)
		}
	}
	b.Parts = newParts(leases, b.restoreBuckets)
	return b, nil
}

func (b *Bus) buckets() []jetstream.KeyValueConfig {
	leases := jetstream.KeyValueConfig{Bucket: b.Names.bucket("leases"), TTL: leaseTTL, Replicas: b.Settings.Replicas}
	if b.Settings.Embedded() {
		leases.Storage = jetstream.MemoryStorage // leases then end with the process, so a restart need not wait for them
	}
	return []jetstream.KeyValueConfig{
		leases,
		{Bucket: b.Names.bucket("state"), Replicas: b.Settings.Replicas},
		{Bucket: b.Names.bucket("dead_letters"), Replicas: b.Settings.Replicas},
	}
}

// Provision brings the buckets in line with the config.
func (b *Bus) Provision(ctx context.Context) error {
	for _, bucket := range b.buckets() {
		// Storage cannot change, and a copy that joins an embedded server by its URL would ask for another.
		if present, err := b.JetStream.Stream(ctx, "KV_"+bucket.Bucket); err == nil {
			bucket.Storage = present.CachedInfo().Config.Storage
		}
		if _, err := b.JetStream.CreateOrUpdateKeyValue(ctx, bucket); err != nil {
			return fmt.Errorf("create NATS bucket %s: %w", bucket.Bucket, err)
		}
	}
	return nil
}

// restoreBuckets is a brief try at bringing the buckets back, in case NATS's storage was lost.
func (b *Bus) restoreBuckets(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = b.Provision(ctx) // the caller has reported the fault, and will come again
}

// CheckServer reports a server that lacks what tailrace needs.
func CheckServer(ctx context.Context, conn *nats.Conn) ([]cdc.Finding, error) {
	const fastIngestLevel = 4
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	account, err := js.AccountInfo(ctx)
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return []cdc.Finding{{
			Problem: "JetStream is not enabled on the NATS server, or not for this account",
			Fix:     "start nats-server with -js, or remove nats.url to use the embedded server",
		}}, nil
	case err != nil:
		return nil, fmt.Errorf("ask NATS about JetStream: %w", err)
	case account.API.Level < fastIngestLevel:
		return []cdc.Finding{{
			Problem: fmt.Sprintf("the NATS server is version %s, and tailrace needs 2.14 or later", conn.ConnectedServerVersion()),
			Fix:     "upgrade nats-server, or remove nats.url to use the embedded server",
		}}, nil
	}
	return nil, nil
}

// Connected reports whether NATS can be reached at the moment.
func (b *Bus) Connected() bool { return b.JetStream.Conn().IsConnected() }

// SyncLag is the age at which a stored message has surely reached the disk.
func (b *Bus) SyncLag() time.Duration { return 2*b.Settings.SyncInterval + 2*time.Second }

// Reconnects counts the connection's reconnects. After each, the server may have fewer messages than before.
func (b *Bus) Reconnects() uint64 { return b.JetStream.Conn().Stats().Reconnects }

// CreateStream creates a JetStream stream with the configured replicas, or brings it in line with these settings.
func (b *Bus) CreateStream(ctx context.Context, settings jetstream.StreamConfig) (jetstream.Stream, error) {
	const noStorage = 10047
	settings.Replicas = b.Settings.Replicas
	created, err := b.JetStream.CreateOrUpdateStream(ctx, settings)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == noStorage {
		return nil, cdc.Permanent(fmt.Errorf("NATS has no room for stream %s; lower nats.max_bytes, or raise the server's max_file_store: %w", settings.Name, err))
	}
	if err != nil {
		return nil, fmt.Errorf("create stream %s: %w", settings.Name, err)
	}
	return created, nil
}
