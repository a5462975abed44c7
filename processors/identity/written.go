package identity

import (
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// writtenPerson is a person on an order as the source has them, whether or not they count.
type writtenPerson struct {
	id, role string
	// firstName and lastName keep the source's spelling, and row has all the person's columns.
	firstName, lastName string
	row                 cdc.Row
	person.Person
	complete bool
}

func (o sourceOrder) writtenPersons(settings *config.Identity, orderID string) (persons []writtenPerson) {
	add := func(id, role string, row cdc.Row, columns *config.PersonFields) {
		if raw := rawPerson(row, columns); o.row != "" && raw != (person.Raw{}) {
			p, complete := person.Normalize(raw)
			persons = append(persons, writtenPerson{id, role, strings.TrimSpace(raw.FirstName), strings.TrimSpace(raw.LastName), row, p, complete})
		}
	}
	for i := range settings.PersonColumns {
		group := &settings.PersonColumns[i]
		own := columnNames(group.Columns())
		add(orderID+":"+group.Name, group.Role, pickColumns(o.row, func(name string) bool { return slices.Contains(own, name) }), &group.PersonFields)
	}
	if mapping := settings.Persons; mapping != nil {
		for _, p := range stillOnOrder(o.persons) {
			add(p.id, settings.Roles.Of(textOf(p.row.Get(mapping.Role))), p.row, &mapping.PersonFields)
		}
	}
	return persons
}

func (o sourceOrder) orderedAt(settings *config.Identity) time.Time {
	return parseTime(o.row.Get(settings.Orders.OrderedAt).Str)
}

// details returns the order's columns that the mapping does not name, such as the trip, its dates and its price.
func (o sourceOrder) details(settings *config.Identity) cdc.Row {
	mapped := columnNames(settings.Orders.Columns())
	for i := range settings.PersonColumns {
		mapped = append(mapped, columnNames(settings.PersonColumns[i].Columns())...)
	}
	return pickColumns(o.row, func(name string) bool { return !slices.Contains(mapped, name) })
}

func columnNames(columns []config.MappedColumn) (names []string) {
	for _, column := range columns {
		names = append(names, column.Names()...)
	}
	return names
}

func pickColumns(row cdc.Row, wanted func(name string) bool) cdc.Row {
	var members []string
	for name, value := range row.All() {
		if wanted(name) {
			members = append(members, string(cdc.AppendString(nil, name))+":"+value.Raw)
		}
	}
	return cdc.Row("{" + strings.Join(members, ",") + "}")
}
