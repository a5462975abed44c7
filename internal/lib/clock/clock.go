// Package clock waits in ways that a context can cut short.
package clock

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Every waits for the interval and calls do, again and again, until do fails or ctx ends.
func Every(ctx context.Context, interval time.Duration, do func() error) error {
	for {
		if err := Sleep(ctx, interval); err != nil {
			return err
		}
		if err := do(); err != nil {
			return err
		}
	}
}

// RetryPauses returns the waits between tries. They stay short, so that work resumes soon after an outage.
func RetryPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     50 * time.Millisecond,
		RandomizationFactor: 0.3,
		Multiplier:          2,
		MaxInterval:         2 * time.Second,
	}
}
