// Package slack sends messages to a Slack incoming webhook: errors at once, and counts summed up
// in a periodic digest. It carries the alerts of every part, and crawl verification's totals.
package slack

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"
)

const (
	// sendEvery keeps to the rate that Slack allows a webhook.
	sendEvery = time.Second
	// closeTimeout is how long a stopping process spends on unsent messages.
	closeTimeout = 5 * time.Second
)

// Notifier collects counts and alerts without ever blocking, and sends them in the background.
// A nil Notifier discards everything.
type Notifier struct {
	webhook string
	stop    func()

	mu     sync.Mutex
	outbox outbox
}

// Start returns a running Notifier, or nil if webhook is empty. Interval is the least
// time between two digests, and between two messages about the same error.
func Start(ctx context.Context, webhook string, interval time.Duration) *Notifier {
	if webhook == "" {
		return nil
	}
	n := &Notifier{webhook: webhook, outbox: outbox{interval: interval, counts: map[string]int{}, notes: map[string]string{}}}
	ctx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	closing, done := make(chan struct{}), make(chan struct{})
	n.stop = sync.OnceFunc(func() {
		close(closing)
		defer abandon()
		defer time.AfterFunc(closeTimeout, abandon).Stop()
		<-done
	})
	go func() {
		defer close(done)
		n.run(ctx, closing)
	}()
	return n
}

// Close sends what is due, giving up after a few seconds.
func (n *Notifier) Close() {
	if n != nil {
		n.stop()
	}
}

// Count adds to a line of the next digest.
func (n *Notifier) Count(label string, count int) {
	if n == nil || count == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.outbox.counts[label] += count
}

// Note sets a line that ends every digest, or removes it if text is "". A note alone causes no digest.
func (n *Notifier) Note(label, text string) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if text == "" {
		delete(n.outbox.notes, label)
	} else {
		n.outbox.notes[label] = text
	}
}

// Alert reports an error. Neither text may hold personal data or secrets.
func (n *Notifier) Alert(subject, message string) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.outbox.alert(subject, message)
}

func (n *Notifier) run(ctx context.Context, closing <-chan struct{}) {
	for {
		select {
		case <-time.After(sendEvery):
			n.sendNext(ctx)
		case <-closing:
			for ctx.Err() == nil && n.sendNext(ctx) {
				continue
			}
			return
		}
	}
}

// sendNext sends the next message that is due, and reports whether there was one.
// It retries for as long as Slack is down; later counts and alerts collect in the outbox meanwhile.
func (n *Notifier) sendNext(ctx context.Context) bool {
	n.mu.Lock()
	text := n.outbox.take(time.Now())
	n.mu.Unlock()
	if text == "" {
		return false
	}

	log := zerolog.Ctx(ctx)
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier = 2*sendEvery, 2
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, post(ctx, n.webhook, text) },
		backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, delay time.Duration) {
			log.Warn().Err(err).Stringer("after", delay).Msg("retrying a Slack message")
		}))
	if err != nil {
		log.Error().Err(err).Msg("a Slack message was not delivered; check slack_webhook in the config")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.outbox.delivered(time.Now())
	return true
}
