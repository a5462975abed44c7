package web

import (
	"encoding/hex"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
)

func admit(g *gate, bearer string) error {
	r := httptest.NewRequest(http.MethodGet, "/api/status", nil)
	r.Header.Set("Authorization", "Bearer "+bearer)
	_, err := g.admit(r)
	return err
}

func mint(secret string, kind purpose, at time.Time) string {
	return newToken("", at).signed(secret, kind)
}

func TestASessionEndsWithItsUsersPassword(t *testing.T) {
	before := newGate("secret", config.Users{"desk": {Role: config.Viewer, PasswordHash: "one"}, "ops": {Role: config.Operator, PasswordHash: "one"}})
	made := newToken("desk", time.Now())
	text := before.sign(made, session)
	assert.NoError(t, admit(before, text))
	assert.Error(t, admit(newGate("secret", config.Users{"desk": {PasswordHash: "two"}}), text))
	assert.Error(t, admit(newGate("secret", nil), text))
	assert.Error(t, admit(before, strings.Replace(text, hex.EncodeToString([]byte("desk")), hex.EncodeToString([]byte("ops")), 1)), "another name needs a new signature")
}

func TestSessionsAreBoundToSecretPurposeAndTime(t *testing.T) {
	g, now := newGate("secret", nil), time.Now()
	assert.NoError(t, admit(g, mint("secret", session, now)))
	assert.NoError(t, admit(g, "secret"))
	assert.Error(t, admit(g, ""))
	assert.Error(t, admit(g, mint("another", session, now)))
	assert.Error(t, admit(g, mint("secret", ticket, now)))
	assert.Error(t, admit(g, mint("secret", session, now.Add(-sessionLife-time.Second))))
	assert.Error(t, admit(g, "1"+mint("secret", session, now)), "a later date needs a new signature")
}

func TestALinkWorksOnce(t *testing.T) {
	early := mint("secret", ticket, time.Now().Add(-time.Second))
	g := newGate("secret", nil)
	token, found := strings.CutPrefix(SignInLink("0.0.0.0:8080", "secret"), "http://127.0.0.1:8080/#/enter/")
	require.True(t, found)
	assert.NoError(t, g.redeem(token))
	assert.Error(t, g.redeem(token))
	assert.Error(t, g.redeem(early), "an earlier process may have taken it")
	assert.Error(t, g.redeem(mint("secret", session, time.Now())))

	g.opened = g.opened.Add(-2 * ticketLife)
	assert.Error(t, g.redeem(mint("secret", ticket, time.Now().Add(-ticketLife-time.Second))))
}

func TestGuessingLocksOutNeitherSessionsNorLinks(t *testing.T) {
	g := newGate("secret", nil)
	g.guesses.SetLimit(1.0 / 3600)
	for range g.guesses.Burst() {
		require.ErrorIs(t, g.checkSecret("guess"), errWrongSecret)
	}
	assert.ErrorIs(t, g.checkSecret("secret"), errGuessing, "or the limit would not slow a guesser")
	assert.NoError(t, admit(g, mint("secret", session, time.Now())))
	assert.NoError(t, g.redeem(mint("secret", ticket, time.Now())))
}

func TestKnownHosts(t *testing.T) {
	settings := config.HTTP{Listen: "box.example:8080", Hosts: []string{"cdc.example"}}
	for host, known := range map[string]bool{
		"127.0.0.1": true, "::1": true, "LOCALHOST": true, "box.example": true, "cdc.example": true,
		"localhost.example": false, "127.0.0.1.example": false, "a.cdc.example": false,
	} {
		assert.Equal(t, known, knownHost(settings, host), host)
	}
}
