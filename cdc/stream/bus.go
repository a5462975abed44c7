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
	// DeadLetters is the bucket in which package consume stores dead letters.
	DeadLetters jetstream.KeyValue

	// state is the bucket of cursors, snapshot requests, gaps, losses and owners.
	state jetstream.KeyValue
}

// NewBus checks the server and creates the buckets if they are missing. An error that waiting would not cure is cdc.Permanent.
func NewBus(ctx context.Context, conn *nats.Conn, settings config.NATS) (*Bus, error) {
	b, err := busWithoutBuckets(conn, settings)
	if err != nil {
		return nil, err
	}
	if err := b.checkServer(ctx); err != nil {
		return nil, err
	}
	present, err := b.findOwnBuckets(ctx)
	if err != nil {
		return nil, err
	}
	var leases jetstream.KeyValue
	for i, handle := range []*jetstream.KeyValue{&leases, &b.state, &b.DeadLetters} {
		if bucket := b.buckets()[i]; present[bucket.Bucket] == nil {
			*handle, err = b.createBucket(ctx, bucket)
		} else if *handle, err = b.JetStream.KeyValue(ctx, bucket.Bucket); err != nil {
			err = fmt.Errorf("open NATS bucket %s: %w", bucket.Bucket, err)
		}
		if err != nil {
			return nil, err
		}
	}
	b.Parts = newParts(b.JetStream, leases, b.restoreBuckets)
	return b, nil
}

// InUse reports whether tailrace has been run on this account with this namespace. Unlike NewBus, it creates nothing.
func InUse(ctx context.Context, conn *nats.Conn, settings config.NATS) (bool, error) {
	b, err := busWithoutBuckets(conn, settings)
	if err != nil {
		return false, err
	}
	present, err := b.findOwnBuckets(ctx)
	return present[b.Names.bucket("state")] != nil, err
}

// busWithoutBuckets returns a Bus that can give names and call JetStream's API, and no more.
func busWithoutBuckets(conn *nats.Conn, settings config.NATS) (b *Bus, err error) {
	b = &Bus{Settings: settings, Names: NamesOf(settings)}
	if settings.Domain == "" {
		b.JetStream, err = jetstream.New(conn)
	} else {
		b.JetStream, err = jetstream.NewWithDomain(conn, settings.Domain)
	}
	return b, err
}

// checkServer refuses a server that lacks what tailrace needs.
func (b *Bus) checkServer(ctx context.Context) error {
	const fastIngestLevel = 4
	account, err := b.JetStream.AccountInfo(ctx)
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled) && b.Settings.Domain != "":
		return refuse("correct nats.domain, or connect the server in nats.url to that domain", "no JetStream answers in the domain %q", b.Settings.Domain)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return refuse("start nats-server with -js, name the domain that has JetStream in nats.domain, or remove nats.url to use the embedded server",
			"JetStream is not enabled on the NATS server, or not for this account")
	case err != nil:
		return fmt.Errorf("ask NATS about JetStream: %w", err)
	case account.API.Level < fastIngestLevel:
		return refuse("upgrade nats-server, or remove nats.url to use the embedded server",
			"the NATS server is version %s, and tailrace needs 2.14 or later", b.JetStream.Conn().ConnectedServerVersion())
	}
	return nil
}

// refusal is a finding in the form of an error, for code that `check` and `run` both call.
type refusal struct{ cdc.Finding }

func (r refusal) Error() string { return cdc.Refusal([]cdc.Finding{r.Finding}).Error() }

// refuse returns a permanent error that `check` shows as a finding.
func refuse(fix, problem string, args ...any) error {
	return cdc.Permanent(refusal{cdc.Finding{Problem: fmt.Sprintf(problem, args...), Fix: fix}})
}

// Connected reports whether NATS can be reached at the moment.
func (b *Bus) Connected() bool { return b.JetStream.Conn().IsConnected() }

// SyncLag is the age at which a stored message has surely reached the disk.
func (b *Bus) SyncLag() time.Duration { return 2*b.Settings.SyncInterval + 2*time.Second }

// Reconnects counts the connection's reconnects. After each, the server may have fewer messages than before.
func (b *Bus) Reconnects() uint64 { return b.JetStream.Conn().Stats().Reconnects }
