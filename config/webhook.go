package config

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Webhook holds the keys of a sink that posts events.
type Webhook struct {
	// URL is a secret: it often holds a token.
	URL string `yaml:"webhook"`
	// Secret signs each request. It is whsec_ and a key in base64.
	Secret  string            `yaml:"secret"`
	Headers map[string]string `yaml:"headers"`
	// Timeout limits one request.
	Timeout time.Duration `yaml:"timeout"`
	// MaxEvents limits the events of one request.
	MaxEvents int `yaml:"max_events"`
	// Cascades says whether a table is sent again after MySQL may have cascaded into it. The default is the source's snapshot.
	Cascades *bool `yaml:"cascades"`
}

// ownHeaders are the headers that tailrace or HTTP itself sets.
var ownHeaders = []string{"webhook-id", "webhook-timestamp", "webhook-signature", "content-length", "content-encoding", "transfer-encoding"}

func (w *Webhook) hasWebhookOptions() bool {
	return w.Secret != "" || len(w.Headers) > 0 || w.Timeout != 0 || w.MaxEvents != 0 || w.Cascades != nil
}

func (w *Webhook) complete() error {
	w.Timeout, w.MaxEvents = cmp.Or(w.Timeout, 30*time.Second), cmp.Or(w.MaxEvents, 1000)
	// A value that comes from a file often ends in a line break.
	w.URL, w.Secret = strings.TrimSpace(w.URL), strings.TrimSpace(w.Secret)
	const makeOne = `make one with: echo "whsec_$(openssl rand -base64 32)"`
	encoded, prefixed := strings.CutPrefix(w.Secret, "whsec_")
	key, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case !isWebURL(w.URL):
		return errors.New("webhook must be a URL such as https://crm.example.com/hooks/tailrace")
	case w.Secret == "":
		return errors.New("secret is not set, and the endpoint needs it to tell tailrace's requests from anyone else's; " + makeOne)
	case !prefixed || err != nil || len(key) == 0:
		return errors.New("secret must be whsec_ followed by a key in base64; " + makeOne)
	case w.Timeout < 0:
		return fmt.Errorf("timeout is %s; it must be positive", w.Timeout)
	case w.MaxEvents < 0:
		return fmt.Errorf("max_events is %d; it must be at least 1", w.MaxEvents)
	}
	for name, value := range w.Headers {
		w.Headers[name] = strings.TrimSpace(value)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return errors.New("headers has a name with a space, a colon or another character that HTTP forbids; write each as Name: value")
		case !httpguts.ValidHeaderFieldValue(w.Headers[name]):
			return fmt.Errorf("headers.%s has a line break or another control character; remove it", name)
		case slices.Contains(ownHeaders, strings.ToLower(name)):
			return fmt.Errorf("headers.%s is set by tailrace; remove it", name)
		}
	}
	return nil
}
