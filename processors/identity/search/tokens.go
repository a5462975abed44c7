// Package search turns persons, and what somebody types to find them, into tokens that can be looked up in an index.
// It does no I/O. The index is a column of PostgreSQL's type tsvector, used as a plain list of tokens.
//
// A token is a letter for the kind of value, and the value in normal form: "nnowak" for the name Nowak, "b19951216" for a birth date.
package search

import (
	"slices"
	"strings"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// The kinds of token. They are stored.
const (
	nameKind    = "n" // one word of a given name or a surname
	soundKind   = "s" // the sound of one word of a surname
	cityKind    = "c" // one word of a town's name
	birthKind   = "b" // yyyymmdd, so that a year is a prefix
	emailKind   = "e"
	domainKind  = "d" // what follows the @
	phoneKind   = "p" // the digits backwards, so that a number without its country code is a prefix
	loyaltyKind = "l" // without "LDE"
)

// These keep the largest entry under the 1 MB that a tsvector holds.
const (
	maxTokenBytes = 120
	maxTokens     = 5000
)

func token(kind, text string) string {
	if len(text) > maxTokenBytes {
		text = strings.ToValidUTF8(text[:maxTokenBytes], "")
	}
	return kind + text
}

// value is a token of a person, with the field and the text that it stands for.
type value struct{ token, field, text string }

func valuesOf(p *person.Person) []value { return appendValues(nil, p) }

func appendValues(values []value, p *person.Person) []value {
	add := func(kind, key, field, text string) {
		if key != "" {
			values = append(values, value{token(kind, key), field, text})
		}
	}
	for _, word := range person.Words(p.FirstName) {
		add(nameKind, word, "first name", p.FirstName)
	}
	for _, word := range person.Words(p.LastName) {
		add(nameKind, word, "surname", p.LastName)
		add(soundKind, soundOf(word), "surname", p.LastName)
	}
	for word := range strings.FieldsSeq(p.Keys.City) {
		add(cityKind, word, "city", p.City)
	}
	born := p.Birth.String()
	add(birthKind, digitsOf(born), "birth date", born)
	for _, email := range append(p.MoreEmails(), p.Email) {
		_, domain, _ := strings.Cut(email, "@")
		add(emailKind, person.Fold(email), "e-mail", email)
		add(domainKind, person.Fold(domain), "e-mail", email)
	}
	for _, phone := range append(p.MorePhones(), p.Phone) {
		add(phoneKind, backwards(digitsOf(phone)), "phone", phone)
	}
	add(loyaltyKind, loyaltyKey(p.LDE), "LDE id", p.LDE)
	return values
}

func soundOf(word string) string {
	if !person.IsAlphabetic(word) {
		return ""
	}
	return strings.ToValidUTF8(person.Sound(person.Masculine(word)), "")
}

func loyaltyKey(id string) string { return strings.TrimPrefix(person.Fold(id), "lde") }

func digitsOf(text string) string {
	return strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, text)
}

func backwards(digits string) string {
	reversed := []byte(digits)
	slices.Reverse(reversed)
	return string(reversed)
}

// Entry gives the text of the tsvector for a customer's records. The words of shownName get the weight A, by which
// a search puts those who have a name now before those who once had it. Equal data gives equal text.
func Entry(records []match.Record, shownName string) string {
	tokens, values := make([]string, 0, 32), make([]value, 0, 12)
	for i := range records {
		p := &records[i].Person
		if slices.ContainsFunc(records[max(0, i-8):i], func(r match.Record) bool { return r.Person == *p }) { // this only saves time
			continue
		}
		values = appendValues(values[:0], p)
		for _, v := range values {
			tokens = append(tokens, v.token)
		}
	}
	shown := person.Words(shownName)
	for i, word := range shown {
		shown[i] = token(nameKind, word)
	}
	tokens = append(tokens, shown...)
	slices.Sort(tokens)
	tokens = slices.Compact(tokens)

	var entry strings.Builder
	entry.Grow(20 * len(tokens))
	surplus := len(tokens) - maxTokens
	for _, t := range tokens {
		switch {
		case slices.Contains(shown, t):
			entry.WriteString(quote(t) + ":1A ")
		case surplus > 0:
			surplus--
		case strings.HasPrefix(t, nameKind):
			entry.WriteString(quote(t) + ":1 ") // without a position, it would match any weight
		default:
			entry.WriteString(quote(t) + " ")
		}
	}
	return entry.String()
}

var escapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// quote writes a token as tsvector and tsquery read it.
func quote(token string) string { return "'" + escapes.Replace(token) + "'" }
