package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Identity configures the customer pipeline. Only Source, Store and Analytics have no default.
type Identity struct {
	// Source names the source that captures the orders and their persons.
	Source string `yaml:"source"`
	// Store and Analytics are PostgreSQL URLs. Tables go into each connection's current schema.
	Store     string `yaml:"store"`
	Analytics string `yaml:"analytics"`

	// SoldStatus is the one status whose orders count. Case and surrounding spaces are ignored.
	SoldStatus string       `yaml:"sold_status"`
	OnDelete   OnDelete     `yaml:"on_delete"`
	Orders     OrderMapping `yaml:"orders"`
	// Persons maps a table with a row per person. It is nil when PersonColumns is used instead.
	Persons *PersonMapping `yaml:"persons"`
	// PersonColumns maps persons that are groups of columns on the order's row.
	PersonColumns []PersonGroup `yaml:"person_columns"`
	Roles         Roles         `yaml:"roles"`

	Thresholds Thresholds `yaml:"thresholds"`
	OnMerge    OnMerge    `yaml:"on_merge"`
	// Remember is how long a person whose rows the source has deleted can come back with their id and answers.
	// It is nil if the file does not say: use RememberFor.
	Remember *time.Duration `yaml:"remember"`
}

// RememberFor returns identity.remember, which is 7 days by default. Zero forgets at once.
func (i *Identity) RememberFor() time.Duration {
	if i.Remember == nil {
		return 7 * 24 * time.Hour
	}
	return *i.Remember
}

// OnMerge says which id a merged customer gets.
type OnMerge string

// The values of on_merge.
const (
	NewID    OnMerge = "new_id"
	OldestID OnMerge = "oldest_id"
)

// OnDelete says what becomes of an order that is deleted from the source.
type OnDelete string

// The values of on_delete.
const (
	Withdraw OnDelete = "withdraw"
	Keep     OnDelete = "keep"
)

// The roles that a person can have on an order.
const (
	Orderer     = "orderer"
	Payer       = "payer"
	Participant = "participant"
)

// Thresholds are the weights of evidence, in bits, that a pair needs. Nil leaves the matcher's default.
type Thresholds struct {
	// Merge is the least weight at which a pair is merged without review.
	Merge *float64 `yaml:"merge"`
	// Review is the least weight at which a pair is merged at all.
	Review *float64 `yaml:"review"`
}

// OrderMapping names the table of orders and the columns that the pipeline reads.
type OrderMapping struct {
	Table     Table  `yaml:"table"`
	ID        string `yaml:"id"`
	Status    string `yaml:"status"`
	OrderedAt string `yaml:"ordered_at"`
}

// PersonMapping names the table of persons and its columns.
type PersonMapping struct {
	Table        Table  `yaml:"table"`
	ID           string `yaml:"id"`
	OrderID      string `yaml:"order_id"`
	Role         string `yaml:"role"`
	PersonFields `yaml:",squash"`
}

// PersonGroup is one person kept in columns of the order's row.
type PersonGroup struct {
	// Name tells the group from the order's others and ends the person's id. It defaults to Role.
	Name         string `yaml:"name"`
	Role         string `yaml:"role"`
	PersonFields `yaml:",squash"`
}

// PersonFields names the columns that describe a person.
type PersonFields struct {
	FirstName  string `yaml:"first_name"`
	LastName   string `yaml:"last_name"`
	Gender     string `yaml:"gender"`
	BirthDate  string `yaml:"birth_date"`
	Email      string `yaml:"email"`
	Phone      string `yaml:"phone"`
	Street     string `yaml:"street"`
	PostalCode string `yaml:"postal_code"`
	City       string `yaml:"city"`
	LDEID      string `yaml:"lde_id"`
}

// MappedColumn is one line of a mapping.
type MappedColumn struct {
	// Key is the line's key in the file, which is also the column's default name.
	Key  string
	Name *string
	// Required is false for a column that the source may do without.
	Required bool
}

// Columns lists the mapping's lines.
func (f *PersonFields) Columns() []MappedColumn {
	return []MappedColumn{
		{"first_name", &f.FirstName, true},
		{"last_name", &f.LastName, true},
		{"gender", &f.Gender, true},
		{"birth_date", &f.BirthDate, true},
		{"email", &f.Email, false},
		{"phone", &f.Phone, false},
		{"street", &f.Street, false},
		{"postal_code", &f.PostalCode, false},
		{"city", &f.City, false},
		{"lde_id", &f.LDEID, false},
	}
}

// Columns lists the mapping's lines.
func (m *PersonMapping) Columns() []MappedColumn {
	own := []MappedColumn{{"id", &m.ID, true}, {"order_id", &m.OrderID, true}, {"role", &m.Role, true}}
	return append(own, m.PersonFields.Columns()...)
}

// Columns lists the mapping's lines.
func (m *OrderMapping) Columns() []MappedColumn {
	return []MappedColumn{{"id", &m.ID, true}, {"status", &m.Status, true}, {"ordered_at", &m.OrderedAt, false}}
}

// Roles lists the source's values for two of the roles. Any other value is a participant.
type Roles struct {
	Orderer []string `yaml:"orderer"`
	Payer   []string `yaml:"payer"`
}

// Of returns the role that a source's value stands for, ignoring case and surrounding spaces.
func (r Roles) Of(value string) string {
	switch {
	case spelledAs(value, r.Orderer...):
		return Orderer
	case spelledAs(value, r.Payer...):
		return Payer
	}
	return Participant
}

// Sold reports whether an order with this status counts.
func (i *Identity) Sold(status string) bool { return spelledAs(status, i.SoldStatus) }

func spelledAs(value string, spellings ...string) bool {
	for _, spelling := range spellings {
		if strings.EqualFold(strings.TrimSpace(value), strings.TrimSpace(spelling)) {
			return true
		}
	}
	return false
}

func (i *Identity) complete(c *Config) error {
	i.SoldStatus = cmp.Or(i.SoldStatus, "Sprzedana")
	i.OnDelete = cmp.Or(i.OnDelete, Withdraw)
	i.OnMerge = cmp.Or(i.OnMerge, NewID)
	if i.Roles.Orderer == nil {
		i.Roles.Orderer = []string{Orderer}
	}
	if i.Roles.Payer == nil {
		i.Roles.Payer = []string{Payer}
	}

	source, err := c.Source(i.Source)
	switch {
	case err != nil:
		return fmt.Errorf("identity.source: %w", err)
	case i.OnDelete != Withdraw && i.OnDelete != Keep:
		return fmt.Errorf("identity.on_delete is %q; it must be withdraw or keep", i.OnDelete)
	case i.OnMerge != NewID && i.OnMerge != OldestID:
		return fmt.Errorf("identity.on_merge is %q; it must be new_id or oldest_id", i.OnMerge)
	case i.RememberFor() < 0:
		return fmt.Errorf("identity.remember is %s; it must be a time such as 168h, or 0 to forget at once", i.RememberFor())
	case i.Persons != nil && len(i.PersonColumns) > 0:
		return errors.New("identity has both persons and person_columns; keep the one that describes the source")
	}

	if err := cmp.Or(checkPostgresURL("identity.store", i.Store), checkPostgresURL("identity.analytics", i.Analytics)); err != nil {
		return err
	}
	if err := completeTable(source, &i.Orders.Table, "orders", i.Orders.Columns()); err != nil {
		return fmt.Errorf("identity.orders: %w", err)
	}
	if len(i.PersonColumns) > 0 {
		return completeGroups(i.PersonColumns)
	}
	i.Persons = cmp.Or(i.Persons, &PersonMapping{})
	if err := completeTable(source, &i.Persons.Table, "order_persons", i.Persons.Columns()); err != nil {
		return fmt.Errorf("identity.persons: %w", err)
	}
	return nil
}

// completeTable fills in default names, and replaces table with the source's own entry for it.
func completeTable(source *Source, table *Table, defaultName string, columns []MappedColumn) error {
	table.Name = cmp.Or(table.Name, defaultName)
	captured, ok := source.find(*table)
	if !ok {
		return source.notCaptured("table", *table)
	}
	*table = captured
	table.Schema = cmp.Or(table.Schema, source.DefaultSchema())
	for _, column := range columns {
		*column.Name = cmp.Or(*column.Name, column.Key)
	}
	return nil
}

func completeGroups(groups []PersonGroup) error {
	named := map[string]bool{}
	for n := range groups {
		group := &groups[n]
		group.Name = cmp.Or(group.Name, group.Role)
		switch {
		case group.Role != Orderer && group.Role != Payer && group.Role != Participant:
			return fmt.Errorf("identity.person_columns.%d.role is %q; it must be orderer, payer or participant", n, group.Role)
		case named[group.Name]:
			return fmt.Errorf("identity.person_columns has two groups called %q; give each a `name` of its own", group.Name)
		}
		named[group.Name] = true
		for _, column := range group.Columns() {
			if column.Required && *column.Name == "" {
				return fmt.Errorf("identity.person_columns.%d has no %s; nobody can be identified without it", n, column.Key)
			}
		}
	}
	return nil
}
