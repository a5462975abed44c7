package web

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/time/rate"

	"github.com/tailrace/tailrace/config"
)

var (
	errSignedOut     = refusal{http.StatusUnauthorized, "sign in first, or send the header Authorization: Bearer <secret>"}
	errWrongSecret   = refusal{http.StatusUnauthorized, "that is not the secret"}
	errWrongPassword = refusal{http.StatusUnauthorized, "the name or the password is wrong"}
	errSpentTicket   = refusal{http.StatusUnauthorized, "this link has been used or has expired; `tailrace dashboard` prints a new one"}
	errGuessing      = refusal{http.StatusTooManyRequests, "too many wrong tries; wait a moment, or use the link that `tailrace dashboard` prints"}
)

// user is whoever sent a request.
type user struct {
	Name string          `json:"name"`
	Role config.UserRole `json:"role"`
	// session is zero for a script that sent the secret itself.
	session token
}

// secretHolder is the user who has the secret, or a link made with it. No configured name can have a space.
var secretHolder = user{Name: "the secret", Role: config.Operator}

// gate checks credentials and sessions. Copies that share a secret accept each other's sessions.
type gate struct {
	secret string
	users  config.Users
	opened time.Time
	// guesses slows down wrong tries at the secret, and passwordGuesses those at each user's password.
	// Names that nobody has share the limiter under "".
	guesses         *rate.Limiter
	passwordGuesses map[string]*rate.Limiter

	mu    sync.Mutex
	spent map[string]bool // tickets
}

func newGate(secret string, users config.Users) *gate {
	newLimiter := func() *rate.Limiter { return rate.NewLimiter(1, 20) }
	g := &gate{
		secret: secret, users: users, opened: time.Now().Truncate(time.Millisecond),
		guesses: newLimiter(), passwordGuesses: map[string]*rate.Limiter{"": newLimiter()}, spent: map[string]bool{},
	}
	for name := range users {
		g.passwordGuesses[name] = newLimiter()
	}
	return g
}

// sign uses the user's password hash too, so that changing the password or removing the user ends their sessions.
func (g *gate) sign(t token, kind purpose) string {
	return t.signed(g.secret+g.users[t.user].PasswordHash, kind)
}

// genuine reads a token that this installation made, however old.
func (g *gate) genuine(text string, kind purpose) (token, bool) {
	t, ok := parseToken(text)
	_, known := g.users[t.user]
	return t, ok && (known || t.user == "") && equalSecrets(text, g.sign(t, kind))
}

// admit accepts a session, or from scripts the secret itself. It does not know whether the session was signed out.
func (g *gate) admit(r *http.Request) (user, error) {
	text, given := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch t, genuine := g.genuine(text, session); {
	case !given || genuine && time.Since(t.made) >= sessionLife:
		return user{}, errSignedOut
	case !genuine:
		return secretHolder, g.checkSecret(text)
	case t.user == "":
		return user{secretHolder.Name, secretHolder.Role, t}, nil
	default:
		return user{t.user, g.users[t.user].Role, t}, nil
	}
}

func (g *gate) checkSecret(guess string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.guesses.Tokens() < 1:
		return errGuessing
	case equalSecrets(guess, g.secret):
		return nil
	}
	g.guesses.Allow()
	return errWrongSecret
}

// hashOfNobody is checked in place of a missing user's, so that the time taken does not tell which names exist.
var hashOfNobody = sync.OnceValue(func() string {
	hash, _ := bcrypt.GenerateFromPassword(nil, bcrypt.DefaultCost) // fails only on a long password
	return string(hash)
})

// checkPassword returns the user's name as the config has it. Every try counts against the limit, as each is slow to check.
func (g *gate) checkPassword(typed, password string) (string, error) {
	name, configured, found := g.users.Named(typed)
	if !found {
		name, configured.PasswordHash = "", hashOfNobody()
	}
	if !g.passwordGuesses[name].Allow() {
		return "", errGuessing
	}
	if bcrypt.CompareHashAndPassword([]byte(configured.PasswordHash), []byte(password)) != nil || !found {
		return "", errWrongPassword
	}
	return name, nil
}

// redeem accepts a sign-in ticket once. It refuses one made before this process started, which may have been used already.
func (g *gate) redeem(text string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t, genuine := g.genuine(text, ticket); !genuine || t.made.Before(g.opened) || time.Since(t.made) > ticketLife || g.spent[text] {
		return errSpentTicket
	}
	g.spent[text] = true
	return nil
}

// credentials are a ticket, a name with a password, or the secret.
type credentials struct {
	Ticket   string `json:"ticket"`
	Name     string `json:"name"`
	Password string `json:"password"`
	Secret   string `json:"secret"`
}

// signIn trades credentials for a session.
func (g *gate) signIn(r *http.Request) (string, error) {
	var name string
	given, err := decode[credentials](r)
	switch {
	case err != nil:
	case given.Ticket != "":
		err = g.redeem(given.Ticket)
	case given.Name != "":
		name, err = g.checkPassword(given.Name, given.Password)
	default:
		err = g.checkSecret(strings.TrimSpace(given.Secret))
	}
	if err != nil {
		return "", err
	}
	return g.sign(newToken(name, time.Now()), session), nil
}
