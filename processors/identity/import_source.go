package identity

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// SourceCheck says how many of a file's persons the source has.
type SourceCheck struct {
	Persons int `json:"persons"`
	// Missing counts those whom it lacks, and MissingExamples lists the first few.
	Missing         int      `json:"not_in_source"`
	MissingExamples []string `json:"not_in_source_examples,omitempty"`
}

// mappedTable is the source's table of orders or of persons.
type mappedTable struct {
	name     config.Table
	isOrders bool
	key      []string
	// orderID is the column with the order's id, and mapped lists all that the stages read.
	orderID string
	mapped  []string
}

// sourceRow is a row as the Scanner would store it.
type sourceRow struct {
	id, orderID string
	row         cdc.Row
}

// describeMapped gives the table of orders and then, if there is one, that of persons.
func (p *Pipeline) describeMapped(ctx context.Context) (mapped []mappedTable, err error) {
	tables, err := p.describe(ctx)
	if err != nil {
		return nil, fmt.Errorf("source %s: %w", p.source.Name, err)
	}
	for _, finding := range checkMapping(p.settings, tables) {
		if !finding.Warning {
			return nil, fmt.Errorf("%s; %s", finding.Problem, finding.Fix)
		}
	}
	add := func(name config.Table, orderID string, mapping []config.MappedColumn) {
		table, found := findTable(tables, name)
		if !found || len(table.Key) == 0 {
			err = fmt.Errorf("source %s has no table %s with a primary key; run `tailrace check`", p.source.Name, name)
		}
		var columns []string
		for _, column := range mapping {
			columns = append(columns, column.Names()...)
		}
		columns = slices.DeleteFunc(columns, func(name string) bool { return !slices.Contains(table.names, name) })
		mapped = append(mapped, mappedTable{name: name, isOrders: len(mapped) == 0, key: table.Key, orderID: orderID, mapped: columns})
	}
	ofOrders := p.settings.Orders.Columns()
	for i := range p.settings.PersonColumns {
		ofOrders = append(ofOrders, p.settings.PersonColumns[i].Columns()...)
	}
	add(p.settings.Orders.Table, p.settings.Orders.ID, ofOrders)
	if persons := p.settings.Persons; persons != nil {
		add(persons.Table, persons.OrderID, persons.Columns())
	}
	return mapped, err
}

// eachRow reads a whole table. The rows hold the given columns, as text.
func (p *Pipeline) eachRow(ctx context.Context, table mappedTable, columns []string, visit func(sourceRow) error) error {
	keys, namesAndValues := len(table.key), make([]string, 2*len(columns))
	err := querySource(ctx, p.source, `SELECT %s FROM %s t`, table.name, slices.Concat(table.key, []string{table.orderID}, columns), func(values []string) error {
		row := sourceRow{id: strings.Join(values[:keys], ":"), orderID: values[keys]}
		for i, name := range columns {
			namesAndValues[2*i], namesAndValues[2*i+1] = name, values[keys+1+i]
		}
		if len(columns) > 0 {
			row.row = textRow(namesAndValues...)
		}
		return visit(row)
	})
	if err != nil {
		return fmt.Errorf("read %s of source %s: %w", table.name, p.source.Name, err)
	}
	return nil
}

// findInSource gives the order of each of the persons whom the source has, and counts the
// others. It refuses the file as the wrong one if the source has persons, but none of these.
func (p *Pipeline) findInSource(ctx context.Context, persons []string, check *SourceCheck) (orderOf map[string]string, err error) {
	tables, err := p.describeMapped(ctx)
	if err != nil {
		return nil, err
	}
	wanted := make(map[string]bool, len(persons))
	for _, id := range persons {
		wanted[id] = true
	}
	var example string
	orderOf = make(map[string]string, len(persons))
	note := func(id, orderID string) {
		if example = id; wanted[id] {
			orderOf[id] = orderID
		}
	}
	err = p.eachRow(ctx, tables[len(tables)-1], nil, func(row sourceRow) error {
		if p.settings.Persons != nil {
			note(row.id, row.orderID)
		}
		for i := range p.settings.PersonColumns {
			note(row.id+":"+p.settings.PersonColumns[i].Name, row.id)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(orderOf) == 0 && example != "" {
		return nil, fmt.Errorf("source %s has none of the file's persons, so nothing was imported; the file has ids such as %q, and the source such as %q",
			p.source.Name, persons[0], example)
	}

	const examples = 5
	check.Persons, check.Missing = len(wanted), len(wanted)-len(orderOf)
	for _, id := range persons {
		if _, found := orderOf[id]; !found && len(check.MissingExamples) < examples {
			check.MissingExamples = appendNew(check.MissingExamples, id)
		}
	}
	return orderOf, nil
}

// textRow builds a row from alternating column names and values.
func textRow(columns ...string) cdc.Row {
	row := []byte{'{'}
	for i, text := range columns {
		row = append(cdc.AppendString(row, text), ":,"[i%2])
	}
	row[len(row)-1] = '}'
	return cdc.Row(row)
}
