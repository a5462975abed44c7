// Package broker connects to NATS: an existing server, or the one embedded in tailrace. It also
// looks after data_dir, which holds the embedded server's storage and the generated secret.
package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// Role says what a process does about the embedded server, and how long it waits for any server.
type Role int

const (
	// Host is `run`. It starts the embedded server, or waits without end for the one in nats.url.
	Host Role = iota
	// Guest is a short command. It connects to the embedded server of `run`. While `run` is
	// down it starts a server on data_dir itself, and stops that as soon as `run` starts.
	Guest
	// Caller is `wait`. It starts no server, and waits for one without end.
	Caller
)

// guestPatience is how long a guest waits for a `run` that is still opening its store.
const guestPatience = 30 * time.Second

// Broker is a connection to NATS, with the embedded server if this process runs it.
type Broker struct {
	*stream.Bus
	conn     *nats.Conn
	embedded *embedded
	// needs is set for a Host, which tests that NATS has the permissions and room for these streams before it creates any.
	needs *stream.Needs
}

// Open connects, and keeps reconnecting until Close. Only a Host uses needs.
func Open(ctx context.Context, c *config.Config, role Role, needs stream.Needs) (*Broker, error) {
	b := &Broker{}
	if role == Host && !c.NATS.Embedded() {
		b.needs = &needs
	}
	options, err := b.options(ctx, c, role)
	if err != nil {
		return nil, err
	}

	var patience time.Duration
	if role == Guest {
		patience = 3 * time.Second
		if c.NATS.Embedded() {
			patience = guestPatience
		}
	}
	var last error
	_, err = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, b.connect(ctx, c.NATS, options) },
		backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)),
		backoff.WithMaxElapsedTime(patience),
		backoff.WithNotify(func(err error, _ time.Duration) {
			if role == Host && (last == nil || last.Error() != err.Error()) {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("waiting for NATS")
			}
			last = err
		}))
	if err != nil {
		b.Close()
		if ctx.Err() != nil {
			err = cmp.Or(last, err)
		}
		return nil, err
	}
	return b, nil
}

func (b *Broker) options(ctx context.Context, c *config.Config, role Role) ([]nats.Option, error) {
	options := append(baseOptions(ctx, role), credentials(c.NATS)...)
	if !c.NATS.Embedded() {
		return options, nil
	}
	secret, err := Secret(c)
	if err != nil {
		return nil, err
	}
	b.embedded = newEmbedded(zerolog.Ctx(ctx), c, secret, role)
	if role == Host {
		if err := b.embedded.host(ctx); err != nil {
			b.Close()
			return nil, err
		}
	}
	return append(options, nats.Token(secret), nats.SetCustomDialer(b.embedded)), nil
}

func baseOptions(ctx context.Context, role Role) []nats.Option {
	return []nats.Option{
		nats.Name("tailrace"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(200 * time.Millisecond),
		nats.ReconnectBufSize(-1), // no buffer: a message sent after the reconnect could arrive out of order
		nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(2 * time.Second),
		nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(10 * time.Second),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil && role == Host {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("lost the connection to NATS")
			}
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("NATS client")
		}),
	}
}

func credentials(settings config.NATS) (options []nats.Option) {
	if settings.Token != "" {
		options = append(options, nats.Token(settings.Token))
	}
	if settings.Credentials != "" {
		options = append(options, nats.UserCredentials(settings.Credentials))
	}
	if settings.TLS.CA != "" {
		options = append(options, nats.RootCAs(settings.TLS.CA))
	}
	if settings.TLS.Cert != "" || settings.TLS.Key != "" {
		options = append(options, nats.ClientCert(settings.TLS.Cert, settings.TLS.Key))
	}
	return options
}

// connect tries once. It returns a backoff.Permanent error if waiting would not help.
func (b *Broker) connect(ctx context.Context, settings config.NATS, options []nats.Option) error {
	conn, err := dial(settings, options)
	if err != nil {
		return err
	}
	if b.needs != nil {
		err = stream.Preflight(ctx, conn, settings, *b.needs)
	}
	if err == nil {
		b.Bus, err = stream.NewBus(ctx, conn, settings)
	}
	if err != nil {
		conn.Close()
		if cdc.IsPermanent(err) {
			return backoff.Permanent(err)
		}
		return err
	}
	b.conn = conn
	return nil
}

func dial(settings config.NATS, options []nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect(settings.URL, options...)
	_, badURL := errors.AsType[*url.Error](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, errRunDown):
		return nil, errRunDown
	case errors.Is(err, fs.ErrPermission) && settings.Embedded():
		return nil, backoff.Permanent(err)
	case badURL: // its text would repeat the password
		return nil, backoff.Permanent(errors.New("nats.url is not valid; write it as nats://host:4222, several separated by commas"))
	case errors.Is(err, nats.ErrAuthorization):
		return nil, backoff.Permanent(fmt.Errorf("NATS refused the credentials; check nats.token or nats.credentials (for the embedded server, secret): %w", err))
	case badCertificate:
		return nil, backoff.Permanent(fmt.Errorf("NATS's certificate is not trusted; name its authority in nats.tls.ca: %w", err))
	case errors.Is(err, fs.ErrNotExist) && !settings.Embedded():
		return nil, backoff.Permanent(fmt.Errorf("a file named under nats is missing: %w", err))
	}
	return nil, fmt.Errorf("connect to NATS: %w", err)
}

// Close disconnects, and stops the server if this process runs it.
func (b *Broker) Close() {
	if b.conn != nil {
		b.conn.Close()
	}
	if b.embedded != nil {
		b.embedded.close()
	}
}
