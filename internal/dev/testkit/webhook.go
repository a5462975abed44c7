package testkit

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// WebhookSecret is the secret that a Receiver expects requests to be signed with.
const WebhookSecret = "whsec_dGFpbHJhY2UncyB0ZXN0cyBzaWduIHdpdGggdGhpcw=="

// Receiver is an endpoint for a webhook sink. A request that is not signed, or not JSON, fails the test.
type Receiver struct {
	// URL has a path that must not show in any output.
	URL string

	mu       sync.Mutex
	answer   Answer
	accepted []gjson.Result
}

// Answer returns the status for a request. It may set headers, and may block.
type Answer func(w http.ResponseWriter, r *http.Request, events []gjson.Result) int

// NewReceiver starts an endpoint that accepts everything, until AnswerWith is called.
func NewReceiver(t testing.TB) *Receiver {
	verifier, err := standardwebhooks.NewWebhook(WebhookSecret)
	require.NoError(t, err)
	r := &Receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil { // the sender was killed
			return
		}
		assert.NoError(t, verifier.Verify(body, request.Header))
		assert.True(t, gjson.ValidBytes(body))
		if status := r.receive(w, request, gjson.GetBytes(body, "events").Array()); status != http.StatusOK {
			http.Error(w, "cannot POST "+request.URL.String(), status)
		}
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	r.URL = server.URL + "/hooks/sesame"
	return r
}

func (r *Receiver) receive(w http.ResponseWriter, request *http.Request, events []gjson.Result) int {
	r.mu.Lock()
	answer := r.answer
	r.mu.Unlock()
	if answer != nil {
		if status := answer(w, request, events); status != http.StatusOK {
			return status
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted = append(r.accepted, events...)
	return http.StatusOK
}

// AnswerWith sets how later requests are answered. With nil, all are accepted.
func (r *Receiver) AnswerWith(answer Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

// Take returns the events that were answered with 200 since the last call, in the order of their arrival.
func (r *Receiver) Take() []gjson.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := slices.Clip(r.accepted)
	r.accepted = nil
	return taken
}
