package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/tidwall/gjson"
)

// CRM plays a CRM that a webhook sink tells of merged customers. It prints each merge to out, until ctx ends.
func CRM(ctx context.Context, address, secret string, out *os.File) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return serveCRM(ctx, listener, secret, newScreen(out))
}

func serveCRM(ctx context.Context, listener net.Listener, secret string, screen *screen) error {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet { // a health check
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 2*humanize.MiByte))
		if err != nil || verifier.Verify(body, r.Header) != nil {
			http.Error(w, "the signature is wrong", http.StatusUnauthorized)
			return
		}
		for _, event := range gjson.GetBytes(body, "events").Array() {
			if alias := event.Get("after"); event.Get("op").Str == "c" {
				screen.tell(posted, fmt.Sprintf("customer %s is now %s", alias.Get("retired_id"), alias.Get("customer_id")), "by webhook, signed")
			}
		}
	})}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
