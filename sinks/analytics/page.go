package analytics

import (
	"maps"
	"slices"
	"strconv"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// page is one Changes, encoded for the tables as they are now.
type page struct {
	changes Changes
	// layouts and batches have an entry for each table.
	layouts map[string]*pgtable.Layout
	batches map[string]*pgtable.Batch

	// customerIDs and retiredIDs hold the key of each row in the batches of customers and of aliases.
	customerIDs, retiredIDs []int64
	// firstPerson holds, for each order, the row of its first person in the batch of persons.
	firstPerson []int
	// These are set by findNew. newCustomers is nil, or says for each of customerIDs that the table lacks it.
	ordersAreNew bool
	newCustomers []bool
}

func (s *Sink) newPage(tables map[string]pgtable.Table, changes Changes) *page {
	p := &page{
		changes: changes, layouts: map[string]*pgtable.Layout{}, batches: map[string]*pgtable.Batch{},
		retiredIDs: slices.Sorted(maps.Keys(changes.Aliases)),
	}
	for name, writer := range s.writers {
		p.layouts[name] = writer.Layout(tables[name])
	}

	for _, encoded := range changes.Customers {
		p.customerIDs = append(p.customerIDs, cdc.Row(encoded).Get("id").Int())
	}
	persons := 0
	for _, order := range changes.Orders {
		p.firstPerson, persons = append(p.firstPerson, persons), persons+len(order.Persons)
	}
	for name, rows := range changes.rows(p.layouts[ordersTable].Key()[0]) {
		p.batches[name] = p.layouts[name].Encode(rows)
	}
	return p
}

// rows returns what to write to each table. Aliases come in the order of their retired ids. key is the source's name for an order's id.
func (c Changes) rows(key string) map[string][]pgtable.Row {
	var customers, aliases, orders, persons []pgtable.Row
	for _, encoded := range c.Customers {
		customers = append(customers, pgtable.Row{Values: cdc.Row(encoded)})
	}
	for _, retired := range slices.Sorted(maps.Keys(c.Aliases)) {
		aliases = append(aliases, pgtable.Row{Values: object{}.id("retired_id", retired).id("customer_id", c.Aliases[retired]).row()})
	}
	for _, order := range c.Orders {
		extra := object{}.text(key, order.ID).id(ordererColumn, order.Customer).row()
		orders = append(orders, pgtable.Row{Values: order.Row, Extra: extra, JSONNull: order.JSONNull})
		for _, person := range order.Persons {
			values := object{}.text("id", person.ID).text("order_id", order.ID).text("role", person.Role).id("customer_id", person.Customer).row()
			persons = append(persons, pgtable.Row{Values: values})
		}
	}
	return map[string][]pgtable.Row{customersTable: customers, aliasesTable: aliases, ordersTable: orders, personsTable: persons}
}

func (p *page) outdated() bool {
	return slices.ContainsFunc(tableNames[:], func(name string) bool { return p.batches[name].Outdated })
}

func (p *page) postponesRows() bool {
	return slices.ContainsFunc(tableNames[:], func(name string) bool { return slices.Contains(p.batches[name].Problems, ErrPostponed) })
}

// object is the members of a JSON object, each with a comma before it.
type object []byte

func (o object) name(name string) object {
	return append(cdc.AppendString(append(slices.Grow(o, 64), ','), name), ':')
}

func (o object) text(name, value string) object { return cdc.AppendString(o.name(name), value) }

// id leaves out a zero, which makes the column NULL.
func (o object) id(name string, id int64) object {
	if id == 0 {
		return o
	}
	return strconv.AppendInt(o.name(name), id, 10)
}

func (o object) row() cdc.Row { return cdc.Row("{" + string(o[1:]) + "}") }
