package identity

import (
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// sourceOrder is an order as the Scanner keeps it. Its row is empty if the source has no such order.
type sourceOrder struct {
	row     cdc.Row
	persons []sourcePerson
	// jsonNull is cdc.Event.JSONNull for row.
	jsonNull []string
	// held says that the source is in the middle of changing the order, so that the rest must not be used.
	held bool
}

type sourcePerson struct {
	id  string
	row cdc.Row
	// removed is set only with on_delete: keep.
	removed time.Time
}

// idOf spells a key as text. The columns of a composite key are joined by colons.
func idOf(key cdc.Row) string {
	var parts []string
	for _, value := range key.All() {
		parts = append(parts, textOf(value))
	}
	return strings.Join(parts, ":")
}

// textOf keeps every digit of a number, and gives "" for null.
func textOf(value gjson.Result) string {
	if value.Type == gjson.Number {
		return value.Raw
	}
	return value.String()
}

func sold(settings *config.Identity, order cdc.Row) bool {
	return order != "" && settings.Sold(textOf(order.Get(settings.Orders.Status)))
}

// records reads the order's persons by the mapping, and returns what RawOrder.Records makes of them.
func (o sourceOrder) records(settings *config.Identity, orderID string) (records []match.Record, skipped int) {
	return o.raw(settings, orderID).Records(settings.Roles)
}

// raw has no persons if the source has no such order.
func (o sourceOrder) raw(settings *config.Identity, orderID string) RawOrder {
	if o.row == "" {
		return RawOrder{}
	}
	order := RawOrder{
		ID: orderID, OrderedAt: parseTime(o.row.Get(settings.Orders.OrderedAt).Str),
		Persons: make([]RawPerson, 0, len(settings.PersonColumns)+len(o.persons)),
	}
	for i := range settings.PersonColumns {
		group := &settings.PersonColumns[i]
		order.Persons = append(order.Persons, RawPerson{orderID + ":" + group.Name, group.Role, rawPerson(o.row, &group.PersonFields)})
	}
	if mapping := settings.Persons; mapping != nil {
		for _, p := range stillOnOrder(o.persons) {
			role := settings.Roles.Of(textOf(p.row.Get(mapping.Role)))
			order.Persons = append(order.Persons, RawPerson{p.id, role, rawPerson(p.row, &mapping.PersonFields)})
		}
	}
	return order
}

// stillOnOrder returns the persons who count, with on_delete: keep. Deleting old data and
// taking somebody off an order look alike in the log. A deletion that leaves the order with
// nobody is taken for the first, called pruning, and the persons whom it deleted still count.
func stillOnOrder(persons []sourcePerson) []sourcePerson {
	var last time.Time
	if !slices.ContainsFunc(persons, func(p sourcePerson) bool { return p.removed.IsZero() }) {
		for _, p := range persons {
			if p.removed.After(last) {
				last = p.removed
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(persons), func(p sourcePerson) bool { return !p.removed.Equal(last) })
}

func rawPerson(row cdc.Row, columns *config.PersonFields) person.Raw {
	var raw person.Raw
	emails, phones, street := make([]string, len(columns.Email)), make([]string, len(columns.Phone)), make([]string, len(columns.Street))
	single := [...]struct {
		column string
		value  *string
	}{
		{columns.FirstName, &raw.FirstName}, {columns.LastName, &raw.LastName}, {columns.Gender, &raw.Gender},
		{columns.BirthDate, &raw.BirthDate}, {columns.PostalCode, &raw.PostalCode}, {columns.City, &raw.City}, {columns.LDEID, &raw.LDE},
	}
	several := [...]struct{ columns, values []string }{{columns.Email, emails}, {columns.Phone, phones}, {columns.Street, street}}
	for name, value := range row.All() {
		for _, field := range single {
			if field.column == name {
				*field.value = textOf(value)
			}
		}
		for _, field := range several {
			if at := slices.Index(field.columns, name); at >= 0 {
				field.values[at] = textOf(value)
			}
		}
	}
	raw.Email, raw.Phone, raw.Street = person.JoinContacts(emails), person.JoinContacts(phones), person.JoinStreet(street)
	return raw
}

// parseTime reads the forms that events give dates and times. Anything else is the zero time.
func parseTime(text string) time.Time {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly, time.DateTime} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.Truncate(time.Microsecond) // as the store keeps it
		}
	}
	return time.Time{}
}
