package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/httppost"
)

// endpoint is the user's HTTP server. Its URL is a secret, so no error holds more of it than the host.
type endpoint struct {
	settings  config.Webhook
	url       *url.URL
	signer    *standardwebhooks.Webhook
	transport *http.Transport
	client    *http.Client
}

func newEndpoint(settings config.Webhook) (*endpoint, error) {
	address, err := url.Parse(settings.URL)
	if err != nil {
		return nil, errors.New("webhook is not a URL")
	}
	signer, err := standardwebhooks.NewWebhook(settings.Secret)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute, WriteBufferSize: 64 * humanize.KiByte}
	return &endpoint{settings: settings, url: address, signer: signer, transport: transport, client: httppost.NewClient(transport, settings.Timeout)}, nil
}

// check connects, which also tests the certificate, but sends no request.
func (e *endpoint) check(ctx context.Context) (findings []cdc.Finding, err error) {
	host := e.url.Hostname()
	if e.url.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		findings = append(findings, cdc.Finding{
			Warning: true, Problem: "the webhook's URL starts with http://, so rows travel unencrypted to " + host,
			Fix: "use https://, unless the network between is your own",
		})
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	port := cmp.Or(e.url.Port(), map[string]string{"http": "80", "https": "443"}[e.url.Scheme])
	connection, err := e.transport.NewClientConn(ctx, e.url.Scheme, net.JoinHostPort(host, port))
	if err != nil {
		return findings, fmt.Errorf("connect to the webhook at %s: %w", e.url.Host, err)
	}
	return findings, connection.Close()
}

// errTimeout says that the endpoint gave no answer in time. It may have handled the request nonetheless.
var errTimeout = errors.New("no answer")

// post sends one signed request. Any answer but a 2xx is a *refusal.
func (e *endpoint) post(ctx context.Context, id string, body []byte) error {
	request, err := e.newRequest(ctx, id, body)
	if err != nil {
		return err
	}
	response, err := e.client.Do(request)
	if err != nil {
		if os.IsTimeout(err) {
			err = fmt.Errorf("%w within %s", errTimeout, e.settings.Timeout)
		}
		return fmt.Errorf("post to the webhook at %s: %w", e.url.Host, httppost.WithoutURL(err))
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 4*humanize.KiByte)) // the status alone decides
	if response.StatusCode/100 == 2 {
		return nil
	}
	refused := &refusal{host: e.url.Host, status: response.StatusCode, wait: httppost.RetryAfter(response.Header.Get("Retry-After"), time.Now())}
	if refused.blamesEvents() {
		return cdc.Permanent(cdc.WithDetail(refused, e.withoutURL(string(answer))))
	}
	return refused
}

func (e *endpoint) newRequest(ctx context.Context, id string, body []byte) (*http.Request, error) {
	now := time.Now()
	signature, err := e.signer.Sign(id, now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.settings.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err // newEndpoint has parsed the URL, so this does not quote it
	}
	header := request.Header
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", "tailrace")
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	for name, value := range e.settings.Headers {
		header.Set(name, value)
	}
	request.Host = cmp.Or(header.Get("Host"), request.Host)
	return request, nil
}

// withoutURL removes the URL's path and query from an answer, since error pages often quote them.
func (e *endpoint) withoutURL(answer string) string {
	for _, secret := range []string{e.url.RawQuery, e.url.EscapedPath(), e.url.Path} {
		if len(secret) > len("/") {
			answer = strings.ReplaceAll(answer, secret, "…")
		}
	}
	return answer
}

// refusal is an answer other than 2xx.
type refusal struct {
	host   string
	status int
	// wait is what Retry-After asks for.
	wait time.Duration
}

// advice says what to do about the statuses that only a person can end.
var advice = map[int]string{
	http.StatusUnauthorized: "; check the sink's secret and headers",
	http.StatusForbidden:    "; check the sink's secret and headers",
	http.StatusNotFound:     "; check the path in the sink's URL",
}

func (r *refusal) Error() string {
	text := fmt.Sprintf("the webhook at %s answered %d %s", r.host, r.status, http.StatusText(r.status))
	if r.status/100 == 3 {
		return text + "; redirects are not followed, so put the final URL in the config"
	}
	return text + advice[r.status]
}

// blamesEvents reports whether the endpoint objects to something in the request, so that sending it again is futile.
func (r *refusal) blamesEvents() bool {
	return r.status/100 == 4 && advice[r.status] == "" && r.status != http.StatusRequestTimeout && r.status != http.StatusTooManyRequests
}
