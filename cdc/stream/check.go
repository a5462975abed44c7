package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Needs says what an installation keeps in NATS, besides its buckets.
type Needs struct {
	Sources []*config.Source
	Queues  []string
	// Consumers counts the followers and the queues.
	Consumers int
}

// minPayload is the smallest max_payload that tailrace accepts. Events are cut into fragments
// of any size, but a checkpoint, a report or a dead letter must fit one message.
const minPayload = 64 * humanize.KiByte

// Preflight makes the tests of Check that create nothing. `run` calls it before it creates anything itself.
// An error that waiting would not cure is cdc.Permanent.
func Preflight(ctx context.Context, conn *nats.Conn, settings config.NATS, needs Needs) error {
	b, err := busWithoutBuckets(conn, settings)
	if err != nil {
		return err
	}
	findings, err := b.checkPermissions(slices.DeleteFunc(b.permissions(needs), func(p permission) bool { return p.rare }))
	switch {
	case err != nil:
		return err
	case len(findings) > 0:
		return cdc.Permanent(cdc.Refusal(findings))
	}
	return b.checkLimits(ctx, needs)
}

// Check tries what `run` will do in NATS, and leaves nothing behind. It tests the
// permissions first, since NATS gives no answer to a request that it denies.
func Check(ctx context.Context, conn *nats.Conn, settings config.NATS, needs Needs) ([]cdc.Finding, error) {
	b, err := busWithoutBuckets(conn, settings)
	if err != nil {
		return nil, err
	}
	if findings, err := b.checkPermissions(b.permissions(needs)); len(findings) > 0 || err != nil {
		return findings, err
	}
	if err = b.checkLimits(ctx, needs); err == nil {
		t := trial{bus: b, prefix: unusedName + "_" + nuid.Next() + "_"}
		err = errors.Join(t.run(ctx, needs), t.cleanUp(ctx))
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		return []cdc.Finding{refused.Finding}, nil
	}
	return nil, err
}

// checkLimits tests the limits that would not show when the streams are created, but only later.
func (b *Bus) checkLimits(ctx context.Context, needs Needs) error {
	if err := b.checkServer(ctx); err != nil {
		return err
	}
	if payload := b.JetStream.Conn().MaxPayload(); payload < minPayload {
		return refuse("raise max_payload on the server or for the account; NATS's default is 1MB",
			"NATS's max_payload is %d bytes, and tailrace needs at least %d", payload, minPayload)
	}
	limits, err := b.accountLimits(ctx)
	// Each of tailrace's consumers may watch the dead letters. So do the monitor of `run` and a command.
	if needed := needs.Consumers + 2; limits.MaxConsumers > 0 && limits.MaxConsumers < needed {
		return refuse(fmt.Sprintf("raise the account's max_consumers to %d for each copy of `tailrace run`", needed),
			"the NATS account allows %d consumers on a stream, and tailrace needs %d", limits.MaxConsumers, needed)
	}
	return err
}

// accountLimits returns the limits on streams with the configured number of replicas.
func (b *Bus) accountLimits(ctx context.Context) (jetstream.AccountLimits, error) {
	account, err := b.JetStream.AccountInfo(ctx)
	if err != nil {
		return jetstream.AccountLimits{}, fmt.Errorf("ask NATS about JetStream: %w", err)
	}
	if tier, tiered := account.Tiers[fmt.Sprint("R", b.Settings.Replicas)]; tiered {
		return tier.Limits, nil
	}
	return account.Limits, nil
}

// checkPulls refuses a server that limits pull requests. It is given any pull consumer, since the limits show only there.
func checkPulls(consumer jetstream.Consumer) error {
	if batch := consumer.CachedInfo().Config.MaxRequestBatch; batch > 0 && batch < largestPull {
		return refuse("remove jetstream.limits.max_request_batch from the server's config",
			"NATS allows %d messages in one pull request, and tailrace, which limits its pulls by bytes, asks for %d", batch, largestPull)
	}
	return nil
}

// largestPull is the number of messages that the NATS client asks for when a pull is limited by bytes.
const largestPull = 1_000_000

// trial creates a stand-in for each stream and bucket that `run` would create or enlarge. All exist
// at once, so they meet the same limits. They have other names, as a `run` may start at any moment.
type trial struct {
	bus     *Bus
	prefix  string
	created []string
}

func (t *trial) run(ctx context.Context, needs Needs) error {
	present, err := t.bus.findOwnBuckets(ctx)
	if err != nil {
		return err
	}
	for _, bucket := range t.bus.buckets() {
		if present[bucket.Bucket] != nil {
			continue
		}
		bucket.Bucket = t.prefix + bucket.Bucket
		t.created = append(t.created, bucketStream(bucket.Bucket))
		if _, err := t.bus.createBucket(ctx, bucket); err != nil {
			return t.withRealName(err)
		}
	}
	var wanted []jetstream.StreamConfig
	for _, source := range needs.Sources {
		wanted = append(wanted, t.bus.Stream(source.Name).settings())
	}
	for _, queue := range needs.Queues {
		wanted = append(wanted, t.bus.queueSettings(queue))
	}
	for _, settings := range wanted {
		if err := t.tryStream(ctx, settings, needs.Consumers > 0); err != nil {
			return t.withRealName(err)
		}
	}
	return nil
}

// withRealName takes the stand-ins' prefix out of a refusal.
func (t *trial) withRealName(err error) error {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refuse(refused.Fix, "%s", strings.ReplaceAll(refused.Problem, t.prefix, ""))
	}
	return err
}

func (t *trial) tryStream(ctx context.Context, settings jetstream.StreamConfig, withConsumer bool) error {
	present, err := t.bus.findOwn(ctx, settings.Name)
	switch {
	case err != nil:
		return err
	case present == nil:
		if err := t.checkSubjectsAreFree(ctx, settings); err != nil {
			return err
		}
		if settings.Name, err = t.createStandIn(ctx, settings); err != nil {
			return err
		}
	case present.MaxBytes < settings.MaxBytes || present.Replicas < t.bus.Settings.Replicas:
		if err := t.tryGrowth(ctx, settings, present.MaxBytes); err != nil {
			return err
		}
	}
	if !withConsumer {
		return nil
	}
	return t.bus.tryConsumer(ctx, settings.Name)
}

func (t *trial) createStandIn(ctx context.Context, settings jetstream.StreamConfig) (name string, err error) {
	settings.Name = t.prefix + settings.Name
	settings.Subjects = []string{t.bus.Names.internal("check." + settings.Name)}
	t.created = append(t.created, settings.Name)
	_, err = t.bus.CreateStream(ctx, settings)
	return settings.Name, err
}

// tryGrowth tests a raised nats.max_bytes or nats.replicas, with a stand-in as large as the increase.
func (t *trial) tryGrowth(ctx context.Context, settings jetstream.StreamConfig, presentBytes int64) error {
	limits, err := t.bus.accountLimits(ctx)
	if err != nil {
		return err
	}
	if largest := limits.StoreMaxStreamBytes; largest > 0 && settings.MaxBytes > largest {
		return refuse(limitFixes[streamTooLarge], "the NATS account allows a stream %d bytes, and %s needs %d", largest, settings.Name, settings.MaxBytes)
	}
	settings.MaxBytes = max(settings.MaxBytes-presentBytes, 1)
	_, err = t.createStandIn(ctx, settings)
	if refused, ok := errors.AsType[refusal](err); ok && refused.Fix == limitFixes[tooManyStreams] {
		return nil // only the stand-in is one too many
	}
	return err
}

func (t *trial) checkSubjectsAreFree(ctx context.Context, settings jetstream.StreamConfig) error {
	for _, subject := range settings.Subjects {
		switch other, err := t.bus.JetStream.StreamNameBySubject(ctx, subject); {
		case errors.Is(err, jetstream.ErrStreamNotFound):
		case err != nil:
			return fmt.Errorf("look for a stream on %s: %w", subject, err)
		case other != settings.Name:
			return refuse(limitFixes[subjectsOverlap], "stream %s already stores subjects in %s, which %s needs", other, subject, settings.Name)
		}
	}
	return nil
}

// tryConsumer creates and deletes a consumer like a follower's.
func (b *Bus) tryConsumer(ctx context.Context, stream string) error {
	consumer, err := b.JetStream.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{
		Metadata: Ours, DeliverPolicy: jetstream.DeliverNewPolicy, AckPolicy: jetstream.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: 5 * time.Second,
	})
	if err != nil {
		return creationError("a consumer of "+stream, err)
	}
	_ = b.JetStream.DeleteConsumer(ctx, stream, consumer.CachedInfo().Name) // it expires anyway
	return checkPulls(consumer)
}

// cleanUp deletes the stand-ins, even after an interrupt.
func (t *trial) cleanUp(ctx context.Context) (failed error) {
	for _, name := range t.created {
		if err := t.bus.JetStream.DeleteStream(context.WithoutCancel(ctx), name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			failed = errors.Join(failed, fmt.Errorf("delete the test stream %s: %w", name, err))
		}
	}
	return failed
}
