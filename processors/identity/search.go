package identity

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/sinks/analytics"
)

var likeLiteral = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// Search returns up to limit customers. First come those that have the query as their id, a retired
// id or the id of an order; then, newest first, those whose name, birth date, city, e-mails, phones
// and LDE id contain all of its words, whatever their case and diacritics; and last those who match
// with the formal name in place of a diminutive. An empty query matches all.
func (s Customers) Search(ctx context.Context, query string, limit int) ([]analytics.Customer, error) {
	query = strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(query, "\x00", ""), ""))
	typed, female, male := []string{}, []string{}, []string{}
	containing := func(word string) string { return "%" + likeLiteral.Replace(word) + "%" }
	for word := range strings.FieldsSeq(person.Fold(query)) {
		typed = append(typed, containing(word))
		female, male = append(female, containing(person.Formal(word, person.Female))), append(male, containing(person.Formal(word, person.Male)))
	}
	id, _ := strconv.ParseInt(query, 10, 64) // no customer has id 0

	found := []analytics.Customer{}
	var c analytics.Customer
	add := func() error {
		if len(found) < limit && !slices.ContainsFunc(found, func(other analytics.Customer) bool { return other.ID == c.ID }) {
			found = append(found, c)
		}
		c = analytics.Customer{}
		return nil
	}
	err := s.read(ctx, func(tx *storeTx) error {
		const customers = `SELECT summary::json FROM identity_profiles WHERE summary <> '' AND `
		pgdb.Each(tx.Queue(customers+`profile = (SELECT profile FROM identity_ids WHERE customer = $1)`, id), []any{&c}, add)
		pgdb.Each(tx.Queue(customers+`profile = ANY(ARRAY(SELECT profile FROM identity_members WHERE order_id = $1))`, query), []any{&c}, add)
		for i, patterns := range [][]string{typed, female, male} {
			if i == 0 || !slices.Equal(patterns, typed) {
				pgdb.Each(tx.Queue(customers+`search LIKE ALL($1) ORDER BY profile DESC LIMIT $2`, patterns, limit), []any{&c}, add)
			}
		}
		return nil
	})
	return found, err
}
