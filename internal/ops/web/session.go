package web

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A session is a signed token that the page keeps and sends in a header. A cookie would also go to
// every other port of the host, and along with requests that other sites cause.

// purpose is signed into a token, so that a sign-in ticket cannot be used as a session or the other way round.
type purpose string

const (
	session purpose = "session"
	ticket  purpose = "ticket"

	sessionLife = 12 * time.Hour
	ticketLife  = time.Hour
)

var (
	errSignedOut   = refusal{http.StatusUnauthorized, "sign in first, or send the header Authorization: Bearer <secret>"}
	errWrongSecret = refusal{http.StatusUnauthorized, "that is not the secret"}
	errSpentTicket = refusal{http.StatusUnauthorized, "this link has been used or has expired; `tailrace dashboard` prints a new one"}
	errGuessing    = refusal{http.StatusTooManyRequests, "too many wrong secrets; wait a moment, or use the link that `tailrace dashboard` prints"}
)

// URL returns the dashboard's address as seen from its own host.
func URL(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port) + "/"
}

// SignInLink returns a link that signs one browser in to a `run` that is already up. It lasts an hour,
// and does not give the secret away. Browsers keep the part after # out of requests, and so out of logs.
func SignInLink(listen, secret string) string {
	return URL(listen) + "#/enter/" + mint(secret, ticket, time.Now())
}

func mint(secret string, kind purpose, at time.Time) string {
	claim := strconv.FormatInt(at.UnixMilli(), 36) + "-" + rand.Text()[:8]
	return claim + "." + sign(secret, kind, claim)
}

func sign(secret string, kind purpose, claim string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "tailrace %s %s", kind, claim)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

// gate decides who is signed in. Copies that share a secret accept each other's sessions.
type gate struct {
	secret string
	opened time.Time

	mu      sync.Mutex
	spent   map[string]bool
	guesses *rate.Limiter
}

func newGate(secret string) *gate {
	return &gate{secret: secret, opened: time.Now().Truncate(time.Millisecond), spent: map[string]bool{}, guesses: rate.NewLimiter(1, 20)}
}

// minted returns when a genuine token was made, and the zero time for any other text.
func (g *gate) minted(kind purpose, token string) time.Time {
	claim, signature, _ := strings.Cut(token, ".")
	at, _, _ := strings.Cut(claim, "-")
	millis, err := strconv.ParseInt(at, 36, 64)
	if err != nil || !hmac.Equal([]byte(signature), []byte(sign(g.secret, kind, claim))) {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

// admit accepts a session, or from scripts the secret itself.
func (g *gate) admit(r *http.Request) error {
	token, given := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch minted := g.minted(session, token); {
	case time.Since(minted) < sessionLife:
		return nil
	case !given || !minted.IsZero():
		return errSignedOut
	}
	return g.checkSecret(token)
}

func (g *gate) checkSecret(guess string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.guesses.Tokens() < 1:
		return errGuessing
	case hmac.Equal([]byte(sign(guess, "", "")), []byte(sign(g.secret, "", ""))):
		return nil
	}
	g.guesses.Allow()
	return errWrongSecret
}

// redeem accepts a sign-in ticket once. It refuses one made before this process started, which may have been used already.
func (g *gate) redeem(token string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if minted := g.minted(ticket, token); minted.Before(g.opened) || time.Since(minted) > ticketLife || g.spent[token] {
		return errSpentTicket
	}
	g.spent[token] = true
	return nil
}

type credentials struct {
	Secret string `json:"secret"`
	Ticket string `json:"ticket"`
}

// signIn trades the secret or a ticket for a session.
func (g *gate) signIn(r *http.Request) (string, error) {
	given, err := decode[credentials](r)
	switch {
	case err != nil:
	case given.Ticket != "":
		err = g.redeem(given.Ticket)
	default:
		err = g.checkSecret(strings.TrimSpace(given.Secret))
	}
	if err != nil {
		return "", err
	}
	return mint(g.secret, session, time.Now()), nil
}
