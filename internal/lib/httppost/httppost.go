// Package httppost holds what all posting to a secret URL has in common.
package httppost

import (
	"errors"
	"net/http"
	"net/url"
	"time"
)

// NewClient returns a client that follows no redirect. One could take the body to another host,
// or turn the POST into a GET whose 200 looks like a delivery. A nil transport is the default one.
func NewClient(transport http.RoundTripper, timeout time.Duration) *http.Client {
	return &http.Client{
		Transport: transport, Timeout: timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// WithoutURL returns the cause of a client's error, whose own text quotes the URL.
func WithoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

// LongestWait limits Retry-After, so that one wrong header cannot stop deliveries for days.
const LongestWait = time.Hour

// RetryAfter reads a Retry-After header, which holds seconds or a date. It returns zero if there is none.
func RetryAfter(header string, now time.Time) time.Duration {
	wait, _ := time.ParseDuration(header + "s")
	if date, err := http.ParseTime(header); err == nil {
		wait = date.Sub(now)
	}
	return min(max(wait, 0), LongestWait)
}
