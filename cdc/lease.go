package cdc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

const (
	leaseTTL     = 5 * time.Second
	leaseRenewal = time.Second
	leasePoll    = 400 * time.Millisecond
	// giveWayAfter is how long a failing holder keeps the lease before another copy gets a try.
	giveWayAfter = 30 * time.Second
)

var (
	errLeaseLost = errors.New("the lease ran out")
	// errLeaseTaken is the conflict with another copy. A holder can also conflict with a late renewal of its own.
	errLeaseTaken = fmt.Errorf("another copy holds the lease: %w", jetstream.ErrKeyExists)
)

// Lead runs work in one process at a time, and again after each error, until ctx ends.
//
// The lease only keeps copies from competing. A process can freeze and wake up believing
// that it still leads, so work must be fenced where it writes.
func (b *Bus) Lead(ctx context.Context, part string, work func(context.Context) error) error {
	ctx = withPart(ctx, part)
	b.setState(ctx, part, Starting)
	for waited := false; ; waited = true {
		switch revision, err := b.acquire(ctx, part); {
		case ctx.Err() != nil:
		case err == nil:
			if waited {
				zerolog.Ctx(ctx).Info().Msg("took the lease")
			}
			b.hold(ctx, part, revision, work)
		case conflict(err):
			if !waited {
				zerolog.Ctx(ctx).Info().Msg("standing by: another copy holds the lease")
			}
			b.setState(ctx, part, Standby)
		default:
			b.setFault(ctx, part, err)
			b.restoreBuckets(ctx)
		}
		if clock.Sleep(ctx, leasePoll) != nil {
			return nil
		}
	}
}

func withPart(ctx context.Context, part string) context.Context {
	return zerolog.Ctx(ctx).With().Str("part", part).Logger().WithContext(ctx)
}

// acquire takes the lease if it is free or already this process's.
func (b *Bus) acquire(ctx context.Context, part string) (revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*leaseRenewal)
	defer cancel()
	holder, revision, err := load[Report](ctx, b.leases, part)
	switch {
	case err != nil:
		return 0, err
	case revision == 0:
		return b.leases.Create(ctx, part, b.encodeReport(part))
	case holder.Holder == b.instance:
		return b.leases.Update(ctx, part, b.encodeReport(part), revision)
	}
	return 0, errLeaseTaken
}

// hold runs work while renewing the lease, and gives the lease up afterwards.
func (b *Bus) hold(ctx context.Context, part string, revision uint64, work func(context.Context) error) {
	held, lose := context.WithCancelCause(ctx)
	renewing := make(chan struct{})
	go func() {
		defer close(renewing)
		for renewed := time.Now(); b.awaitRenewal(held, part) == nil; {
			next, err := b.renew(ctx, part, revision)
			if err == nil {
				revision, renewed = next, time.Now()
			} else if errors.Is(err, errLeaseTaken) || time.Since(renewed) > leaseTTL {
				lose(errLeaseLost)
			}
		}
	}()
	b.persist(held, part, work)
	lose(nil)
	<-renewing

	if errors.Is(context.Cause(held), errLeaseLost) {
		b.setFault(ctx, part, errLeaseLost)
		return
	}
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenewal)
	defer cancel()
	_ = b.leases.Delete(parting, part, jetstream.LastRevision(revision)) // it expires anyway
}

// renew outlasts ctx, so that the holder knows the revision with which to give the lease up.
func (b *Bus) renew(ctx context.Context, part string, revision uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenewal)
	defer cancel()
	next, err := b.leases.Update(ctx, part, b.encodeReport(part), revision)
	if conflict(err) {
		return b.acquire(ctx, part) // an earlier renewal may have been stored without our hearing of it
	}
	return next, err
}

// persist runs work again after each error, until ctx ends or it has only failed for giveWayAfter.
func (b *Bus) persist(ctx context.Context, part string, work func(context.Context) error) {
	b.updateReport(part, func(r *Report) {
		if r.State == Standby {
			r.State, r.Since = Starting, time.Now()
		}
	})
	pauses := newPauses()
	for worked := time.Now(); ; {
		started := time.Now()
		err := work(ctx)
		if ctx.Err() != nil {
			return
		}
		if b.report(part).State == Running && time.Since(started) > leaseTTL {
			worked = time.Now()
			pauses.Reset()
		}
		if err != nil {
			b.setFault(ctx, part, err)
		}
		if isGap(err) || errors.Is(err, ErrStreamFull) {
			worked = time.Now() // another copy would fare no better
		}
		if time.Since(worked) > giveWayAfter || clock.Sleep(ctx, pauses.NextBackOff()) != nil {
			return
		}
	}
}

// newPauses returns the waits between tries. They stay short, so that work resumes soon after an outage.
func newPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     50 * time.Millisecond,
		RandomizationFactor: 0.3,
		Multiplier:          2,
		MaxInterval:         2 * time.Second,
	}
}

// AwaitIdle fails if some process leads the part. It waits out the lease of one that has died.
func (b *Bus) AwaitIdle(ctx context.Context, part string) error {
	for first := uint64(0); ; {
		holder, revision, err := load[Report](ctx, b.leases, part)
		first = cmp.Or(first, revision)
		switch {
		case revision == 0:
			return err
		case revision != first:
			return fmt.Errorf("%s is running in %s", part, holder.Holder)
		}
		if err := clock.Sleep(ctx, leasePoll); err != nil {
			return err
		}
	}
}
