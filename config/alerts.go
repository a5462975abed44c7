package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"time"
)

// Alerts says where to report what needs a person: a stopped source, dead letters, a table that cannot be captured.
type Alerts struct {
	// SlackWebhook is the URL of an incoming webhook. It defaults to crawl.slack_webhook.
	SlackWebhook string `yaml:"slack_webhook"`
	// Interval is the least time between two messages about the same problem. It defaults to crawl.slack_digest, or five minutes.
	Interval time.Duration `yaml:"interval"`
}

// complete fills in the defaults. crawl is complete already, or nil.
func (a *Alerts) complete(crawl *Crawl) error {
	if crawl != nil {
		a.SlackWebhook, a.Interval = cmp.Or(a.SlackWebhook, crawl.SlackWebhook), cmp.Or(a.Interval, crawl.SlackDigest)
	}
	a.Interval = cmp.Or(a.Interval, 5*time.Minute)
	switch {
	case a.SlackWebhook != "" && !isWebURL(a.SlackWebhook):
		return errors.New("alerts.slack_webhook must be a URL that starts with https://")
	case a.Interval < time.Second:
		return fmt.Errorf("alerts.interval is %s; it must be at least 1s", a.Interval)
	}
	return nil
}

func isWebURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "https" || parsed.Scheme == "http")
}
