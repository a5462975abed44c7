package slack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const secretPath = "/services/T0/B0/hush"

type delivery struct {
	Text     string `json:"text"`
	Markdown *bool  `json:"mrkdwn"`
	at       time.Time
}

// webhook gives the answers in turn, and "ok" after them.
func webhook(t *testing.T, answers ...http.HandlerFunc) (url string, received chan delivery) {
	received = make(chan delivery, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got := delivery{at: time.Now()}
		if r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(r.Body).Decode(&got) != nil || got.Text == "" {
			http.Error(w, "invalid_payload", http.StatusBadRequest)
			return
		}
		answer := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }
		if len(answers) > 0 {
			answer, answers = answers[0], answers[1:]
		}
		answer(w, r)
		received <- got
	}))
	t.Cleanup(server.Close)
	return server.URL + secretPath, received
}

func refuse(status int, body, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestRateLimitIsRespected(t *testing.T) {
	t.Parallel()
	url, received := webhook(t, refuse(http.StatusTooManyRequests, "rate_limited", "4"))
	n := Start(t.Context(), url, time.Hour)
	defer n.Close()
	n.Count("SummaryProduct marked Success", 3)

	refused, again := <-received, <-received
	assert.Equal(t, "tailrace crawl verification\nSummaryProduct marked Success: 3", again.Text)
	assert.False(t, again.at.Before(refused.at.Add(4*time.Second)), "sent again before Retry-After")
}

func TestOutageLosesNothing(t *testing.T) {
	t.Parallel()
	url, received := webhook(t, refuse(http.StatusInternalServerError, "rollup_error", ""))
	n := Start(t.Context(), url, time.Hour)
	defer n.Close()
	n.Alert("first", "failed")
	<-received
	n.Alert("second", "failed")

	assert.Contains(t, (<-received).Text, "first")
	assert.Contains(t, (<-received).Text, "second")
}

func TestTextStaysText(t *testing.T) {
	url, received := webhook(t)
	n := Start(t.Context(), url, time.Hour)
	n.Alert("<!channel>", "a & <https://example.com|b> "+strings.Repeat("ハ", 50_000))
	n.Close()

	got := <-received
	assert.True(t, strings.HasPrefix(got.Text, "tailrace error: &lt;!channel&gt;\na &amp; &lt;https://example.com|b&gt; ハ"), got.Text)
	assert.Less(t, len([]rune(got.Text)), 4000)
	assert.Equal(t, new(false), got.Markdown)
}

func TestRefusalIsLoggedWithoutTheWebhook(t *testing.T) {
	url, received := webhook(t, refuse(http.StatusNotFound, "no_service", ""), refuse(http.StatusForbidden, "blocked: "+secretPath, ""))
	var log bytes.Buffer
	n := Start(zerolog.New(&log).WithContext(t.Context()), url, time.Hour)
	n.Alert("first", "failed")
	n.Alert("second", "failed")
	n.Close()

	assert.Len(t, received, 2, "a refusal is final")
	assert.Contains(t, log.String(), "404 no_service")
	assert.NotContains(t, log.String(), "hush")
}

func TestDeadWebhookHoldsUpNothing(t *testing.T) {
	t.Parallel()
	url, _ := webhook(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	err := post(t.Context(), url, "hello")
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "hush")

	url, _ = webhook(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	n := Start(t.Context(), url, time.Hour)
	for i := range 10_000 {
		n.Alert(fmt.Sprint("subject ", i), "failed")
	}
	n.Close()
	assert.LessOrEqual(t, len(n.outbox.alerts), maxAlerts+1)
}

func TestDigestsKeepTheirDistance(t *testing.T) {
	o := outbox{interval: 5 * time.Minute, counts: map[string]int{}}
	start := time.Now()
	assert.Empty(t, o.take(start), "nothing happened")

	o.counts["a"]++
	assert.Contains(t, o.take(start), "a: 1")
	o.delivered(start.Add(time.Minute))
	o.counts["b"] += 2
	o.counts["b"] += 3
	assert.Empty(t, o.take(start.Add(6*time.Minute-time.Second)))
	assert.Equal(t, "tailrace crawl verification\nb: 5", o.take(start.Add(6*time.Minute)))
	o.delivered(start.Add(6 * time.Minute))
	assert.Empty(t, o.take(start.Add(time.Hour)))
}

func TestRepeatsAreFolded(t *testing.T) {
	o := outbox{interval: 5 * time.Minute}
	start := time.Now()
	o.alert("crawl", "port 4001 is closed")
	assert.Equal(t, "tailrace error: crawl\nport 4001 is closed", o.take(start))

	o.alert("crawl", "port 4002 is closed")
	o.alert("crawl", "port 4003 is closed")
	assert.Empty(t, o.take(start.Add(time.Second)))
	o.alert("crawl", "access denied")
	assert.Contains(t, o.take(start.Add(time.Second)), "access denied")

	assert.Contains(t, o.take(start.Add(5*time.Minute)), "4003 is closed\nRepeats since the last message: 2")
	assert.Empty(t, o.take(start.Add(time.Hour)))
	assert.Empty(t, o.alerts)
}
