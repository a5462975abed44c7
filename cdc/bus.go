package cdc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/config"
)

// Bus is a NATS connection together with what tailrace keeps there: streams, queues and three buckets.
type Bus struct {
	js       jetstream.JetStream
	settings config.NATS
	// instance tells this process from other copies.
	instance string

	leases  jetstream.KeyValue // who works on what; entries expire
	state   jetstream.KeyValue // cursors, snapshot requests, gaps
	letters jetstream.KeyValue // dead letters

	mu      sync.Mutex
	reports map[string]Report
	alert   func(subject, message string)
}

// NewBus checks the server and creates the buckets if they are missing.
func NewBus(ctx context.Context, conn *nats.Conn, settings config.NATS) (*Bus, error) {
	findings, err := CheckServer(ctx, conn)
	if err != nil {
		return nil, err
	}
	if err := Refusal(findings); err != nil {
		return nil, Permanent(err)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	b := &Bus{
		js: js, settings: settings,
		instance: fmt.Sprintf("%s:%d:%s", host, os.Getpid(), nuid.Next()[:4]),
		reports:  map[string]Report{},
		alert:    func(string, string) {},
	}
	for i, handle := range []*jetstream.KeyValue{&b.leases, &b.state, &b.letters} {
		bucket := b.buckets()[i]
		if *handle, err = js.KeyValue(ctx, bucket.Bucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			*handle, err = js.CreateOrUpdateKeyValue(ctx, bucket)
		}
		if err != nil {
			return nil, fmt.Errorf("open NATS bucket %s: %w", bucket.Bucket, err)
		}
	}
	return b, nil
}

func (b *Bus) buckets() []jetstream.KeyValueConfig {
	leases := jetstream.KeyValueConfig{Bucket: "tailrace_leases", TTL: leaseTTL, Replicas: b.settings.Replicas}
	if b.settings.Embedded() {
		leases.Storage = jetstream.MemoryStorage // they die with their holder, so a restart need not wait
	}
	return []jetstream.KeyValueConfig{
		leases,
		{Bucket: "tailrace_state", Replicas: b.settings.Replicas},
		{Bucket: "tailrace_dead_letters", Replicas: b.settings.Replicas},
	}
}

// Provision brings the buckets in line with the config.
func (b *Bus) Provision(ctx context.Context) error {
	for _, bucket := range b.buckets() {
		// Storage cannot change, and a copy that joins an embedded server by its URL would ask for another.
		if present, err := b.js.Stream(ctx, "KV_"+bucket.Bucket); err == nil {
			bucket.Storage = present.CachedInfo().Config.Storage
		}
		if _, err := b.js.CreateOrUpdateKeyValue(ctx, bucket); err != nil {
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
func CheckServer(ctx context.Context, conn *nats.Conn) ([]Finding, error) {
	const fastIngestLevel = 4
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	account, err := js.AccountInfo(ctx)
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return []Finding{{
			Problem: "JetStream is not enabled on the NATS server, or not for this account",
			Fix:     "start nats-server with -js, or remove nats.url to use the embedded server",
		}}, nil
	case err != nil:
		return nil, fmt.Errorf("ask NATS about JetStream: %w", err)
	case account.API.Level < fastIngestLevel:
		return []Finding{{
			Problem: fmt.Sprintf("the NATS server is version %s, and tailrace needs 2.14 or later", conn.ConnectedServerVersion()),
			Fix:     "upgrade nats-server, or remove nats.url to use the embedded server",
		}}, nil
	}
	return nil, nil
}

// Connected reports whether NATS can be reached at the moment.
func (b *Bus) Connected() bool { return b.js.Conn().IsConnected() }

// OnAlert names who is told of a stopped source and of dead letters. Call it before starting any
// part. The texts hold no personal data, and alert must not block.
func (b *Bus) OnAlert(alert func(subject, message string)) { b.alert = alert }

// syncLag is the age at which a stored message has surely reached the disk.
func (b *Bus) syncLag() time.Duration { return 2*b.settings.SyncInterval + 2*time.Second }

// explainCreate adds the remedy to the server's refusal to reserve space for a stream.
func explainCreate(name string, err error) error {
	const noStorage = 10047
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == noStorage {
		return Permanent(fmt.Errorf("NATS has no room for stream %s; lower nats.max_bytes, or raise the server's max_file_store: %w", name, err))
	}
	if err != nil {
		return fmt.Errorf("create stream %s: %w", name, err)
	}
	return nil
}

// reconnects counts the times that NATS may have come back with less than it had.
func (b *Bus) reconnects() uint64 { return b.js.Conn().Stats().Reconnects }
