package slack

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/tailrace/tailrace/internal/lib/httppost"
)

// maxTextLength is the most characters of one message; Slack advises at most 4,000.
const maxTextLength = 3000

var (
	client    = httppost.NewClient(nil, 10*time.Second)
	escaper   = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	errorCode = regexp.MustCompile(`^[a-z_]{1,60}$`)
)

// post sends text once, as plain text that can neither mention, link nor format.
// Its errors tell backoff.Retry what to do, and never contain the webhook.
func post(ctx context.Context, webhook, text string) error {
	if runes := []rune(text); len(runes) > maxTextLength {
		text = string(runes[:maxTextLength]) + "…"
	}
	body, err := json.Marshal(struct {
		Text     string `json:"text"`
		Markdown bool   `json:"mrkdwn"`
		Unfurl   bool   `json:"unfurl_links"`
	}{Text: escaper.Replace(text)})
	if err != nil {
		return backoff.Permanent(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, webhook, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(errors.New("the webhook is not a URL"))
	}
	request.Header.Set("Content-Type", "application/json")

	response, err := client.Do(request)
	if err != nil {
		return httppost.WithoutURL(err)
	}
	defer response.Body.Close()
	return outcome(response)
}

func outcome(response *http.Response) error {
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	status := response.StatusCode
	if status/100 == 2 {
		return nil
	}
	// Slack's own answers are one word, such as no_service. Any other is left out: a proxy's error page may quote the secret URL.
	err := fmt.Errorf("the webhook answered %d %s", status, errorCode.Find(answer))
	if header := response.Header.Get("Retry-After"); header != "" {
		return errors.Join(err, &backoff.RetryAfterError{Duration: max(httppost.RetryAfter(header, time.Now()), time.Second)})
	}
	if status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		return err
	}
	return backoff.Permanent(err)
}
