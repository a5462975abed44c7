package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/internal/lib/clock"
)

const (
	leaseTTL     = 5 * time.Second
	leaseRenewal = time.Second
	// renewalTimeout lets a slow machine finish a renewal, and leaves time for another if the first is lost.
	renewalTimeout = 2 * leaseRenewal
	leasePoll      = 400 * time.Millisecond
	// giveWayAfter is how long a part may keep failing before it releases the lease, so that another copy can try.
	giveWayAfter = 30 * time.Second
)

var (
	errLeaseLost = errors.New("the lease ran out")
	// errLeaseTaken means that another copy has the lease. A plain conflict may instead come from this process's own late renewal.
	errLeaseTaken = fmt.Errorf("another copy holds the lease: %w", jetstream.ErrKeyExists)
)

// Lead runs work in one process at a time, and again after each error, until ctx ends.
//
// The lease is not a lock. A process can freeze, lose the lease, and wake up still running work.
// So work must protect its own writes, for example by comparing a stored cursor in the same transaction.
func (p *Part) Lead(ctx context.Context, work func(context.Context) error) error {
	ctx = p.Logging(ctx)
	p.setIdle(Starting)
	for waited := false; ; waited = true {
		switch revision, err := p.acquire(ctx); {
		case ctx.Err() != nil:
		case err == nil:
			if waited {
				zerolog.Ctx(ctx).Info().Msg("took the lease")
			}
			if p.Report().State == Standby {
				p.setIdle(Starting)
			}
			p.hold(ctx, revision, work)
		case IsConflict(err):
			if !waited {
				zerolog.Ctx(ctx).Info().Msg("standing by: another copy holds the lease")
			}
			p.setIdle(Standby)
		default:
			p.SetFault(ctx, WholePart, err)
			p.parts.restoreBuckets(ctx)
		}
		if clock.Sleep(ctx, leasePoll) != nil {
			return nil
		}
	}
}

// Leads reports whether the lease is surely still this process's. Work whose writes
// cannot be made conditional, such as a webhook's requests, asks just before each one.
func (p *Part) Leads() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Before(p.leaseEnds)
}

// writeLease creates the lease, with revision zero, or renews it.
func (p *Part) writeLease(ctx context.Context, revision uint64) (next uint64, err error) {
	ends := time.Now().Add(leaseTTL)
	if revision == 0 {
		next, err = p.parts.leases.Create(ctx, p.name, p.encodeReport())
	} else {
		next, err = p.parts.leases.Update(ctx, p.name, p.encodeReport(), revision)
	}
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leaseEnds = ends
	}
	return next, err
}

// Share runs work without a lease, so that any number of copies can run it at once,
// and again after each error, until ctx ends.
func (p *Part) Share(ctx context.Context, work func(context.Context) error) error {
	ctx = p.Logging(ctx)
	p.setIdle(Starting)
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { p.keepReporting(ctx) })
	for ctx.Err() == nil {
		p.keepTrying(ctx, work)
	}
	return nil
}

// keepReporting publishes the report of a part that has no lease, under a key that no other copy uses.
func (p *Part) keepReporting(ctx context.Context) {
	key := p.name + "." + nuid.Next()
	for err := error(nil); err == nil; err = p.awaitRenewal(ctx) {
		if _, err := p.parts.leases.Put(ctx, key, p.encodeReport()); errors.Is(err, jetstream.ErrNoStreamResponse) {
			p.parts.restoreBuckets(ctx)
		}
	}
	p.withdraw(ctx, key)
}

// withdraw removes a report after ctx has ended. If that fails, the report expires by itself.
func (p *Part) withdraw(ctx context.Context, key string, conditions ...jetstream.KVDeleteOpt) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenewal)
	defer cancel()
	_ = p.parts.leases.Delete(ctx, key, conditions...)
}

// acquire takes the lease if it is free or already this process's.
func (p *Part) acquire(ctx context.Context) (revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
	defer cancel()
	lease, revision, err := Load[Report](ctx, p.parts.leases, p.name)
	switch {
	case err != nil:
		return 0, err
	case revision == 0 || lease.Holder == p.parts.holder:
		return p.writeLease(ctx, revision)
	}
	return 0, errLeaseTaken
}

// hold runs work while renewing the lease, and gives the lease up afterwards.
func (p *Part) hold(ctx context.Context, revision uint64, work func(context.Context) error) {
	held, lose := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for renewed := time.Now(); p.awaitRenewal(held) == nil; {
			next, err := p.renew(ctx, revision)
			if err == nil {
				revision, renewed = next, time.Now()
			} else if errors.Is(err, errLeaseTaken) || time.Since(renewed) > leaseTTL {
				lose(errLeaseLost)
			}
		}
	})
	p.keepTrying(held, work)
	lose(nil)
	renewing.Wait()

	if errors.Is(context.Cause(held), errLeaseLost) {
		p.SetFault(ctx, WholePart, errLeaseLost)
		return
	}
	p.withdraw(ctx, p.name, jetstream.LastRevision(revision))
}

// renew extends the lease. It finishes even if ctx ends, because releasing the lease needs its latest revision.
func (p *Part) renew(ctx context.Context, revision uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewalTimeout)
	defer cancel()
	next, err := p.writeLease(ctx, revision)
	if IsConflict(err) {
		return p.acquire(ctx) // an earlier renewal may have been stored without our hearing of it
	}
	return next, err
}

// keepTrying runs work again after each error, until ctx ends or work has done nothing but fail for giveWayAfter.
func (p *Part) keepTrying(ctx context.Context, work func(context.Context) error) {
	pauses := clock.RetryPauses()
	for worked := time.Now(); ; {
		started := time.Now()
		err := work(ctx)
		if ctx.Err() != nil {
			return
		}
		if p.Report().State == Running && time.Since(started) > leaseTTL {
			worked = time.Now()
			pauses.Reset()
		}
		if err != nil {
			p.SetFault(ctx, WholePart, err)
		}
		if stateAfter(err) != Retrying {
			worked = time.Now() // another copy would meet the same gap or full stream
		}
		if time.Since(worked) > giveWayAfter || clock.Sleep(ctx, pauses.NextBackOff()) != nil {
			return
		}
	}
}
