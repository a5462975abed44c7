package web

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// purpose is signed into a token, so that a sign-in ticket cannot be used as a session or the other way round.
type purpose string

const (
	// A session is kept by the page and sent in a header. A cookie would also go to
	// every other port of the host, and along with requests that other sites cause.
	session purpose = "session"
	// A ticket comes in a sign-in link, and is traded for a session.
	ticket purpose = "ticket"

	sessionLife = 12 * time.Hour
	ticketLife  = time.Hour
)

// token is what a session or a ticket says. Its text is TIME-ID-USER.SIGNATURE.
type token struct {
	made time.Time
	id   string
	// user is empty if the secret itself was used.
	user string
}

func newToken(user string, at time.Time) token { return token{at, rand.Text(), user} }

func (t token) signed(key string, kind purpose) string {
	claim := fmt.Sprintf("%s-%s-%x", strconv.FormatInt(t.made.UnixMilli(), 36), t.id, t.user)
	mac := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(mac, "tailrace %s %s", kind, claim)
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

// parseToken reads a token without checking it. It is genuine only if signing it gives the same text.
func parseToken(text string) (t token, ok bool) {
	claim, _, _ := strings.Cut(text, ".")
	fields := strings.Split(claim, "-")
	if len(fields) != 3 {
		return t, false
	}
	millis, badTime := strconv.ParseInt(fields[0], 36, 64)
	user, badUser := hex.DecodeString(fields[2])
	return token{time.UnixMilli(millis), fields[1], string(user)}, badTime == nil && badUser == nil
}

// equalSecrets takes the same time wherever the two differ, and whatever their lengths.
func equalSecrets(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return hmac.Equal(x[:], y[:])
}

// URL returns the dashboard's address as seen from its own host.
func URL(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port) + "/"
}

// SignInLink returns a link that signs one browser in to a `run` that is already up. It lasts an hour,
// and does not give the secret away. Browsers keep the text after # out of requests, and so out of logs.
func SignInLink(listen, secret string) string {
	return URL(listen) + "#/enter/" + newToken("", time.Now()).signed(secret, ticket)
}
