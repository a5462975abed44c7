package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

	// SoldStatus lists the statuses whose orders count. Case and surrounding spaces are ignored.
	SoldStatus []string     `yaml:"sold_status"`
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

// StoreMigrations is the table that records the customer store's version.
const StoreMigrations = "identity_migrations"

// StoreTables are those that the customer store's migrations create. A source's patterns leave them out.
var StoreTables = []string{
	"identity_scanner", "identity_orders", "identity_persons", "identity_owed", "identity_profiles", "identity_ids", "identity_members",
	"identity_keys", "identity_terms", "identity_totals", "identity_decisions", "identity_reviews", "identity_rejections",
	"identity_search", "identity_held", "identity_absent", "identity_claims", "identity_awaited", "identity_verdicts", "identity_uncounted", "identity_note_keys", "identity_analytics", "identity_edits",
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

// PersonFields names the columns that describe a person. Email and Phone list columns that
// each hold one. Street lists the pieces of one address, in the order in which it is written.
type PersonFields struct {
	FirstName  string   `yaml:"first_name"`
	LastName   string   `yaml:"last_name"`
	Gender     string   `yaml:"gender"`
	BirthDate  string   `yaml:"birth_date"`
	Email      []string `yaml:"email"`
	Phone      []string `yaml:"phone"`
	Street     []string `yaml:"street"`
	PostalCode string   `yaml:"postal_code"`
	City       string   `yaml:"city"`
	LDEID      string   `yaml:"lde_id"`
}

// MappedColumn is one line of a mapping.
type MappedColumn struct {
	// Key is the line's key in the file, which is also the column's default name.
	Key string
	// Required is false for a column that the source may do without.
	Required bool

	// A line takes either one name or several.
	one     *string
	several *[]string
}

// Names lists the source's columns that the line names.
func (c MappedColumn) Names() []string {
	var names []string
	if c.one != nil {
		names = append(names, *c.one)
	} else {
		names = append(names, *c.several...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// UseDefaultNames fills in each line that names no column: the line first_name, for example, gets the column first_name.
func UseDefaultNames(columns []MappedColumn) {
	for _, c := range columns {
		switch {
		case len(c.Names()) > 0:
		case c.one != nil:
			*c.one = c.Key
		default:
			*c.several = []string{c.Key}
		}
	}
}

func isGiven(value string) bool { return value != "" }

func required(key string, name *string) MappedColumn {
	return MappedColumn{Key: key, Required: true, one: name}
}

// Columns lists the mapping's lines.
func (f *PersonFields) Columns() []MappedColumn {
	return []MappedColumn{
		required("first_name", &f.FirstName),
		required("last_name", &f.LastName),
		required("gender", &f.Gender),
		required("birth_date", &f.BirthDate),
		{Key: "email", several: &f.Email},
		{Key: "phone", several: &f.Phone},
		{Key: "street", several: &f.Street},
		{Key: "postal_code", one: &f.PostalCode},
		{Key: "city", one: &f.City},
		{Key: "lde_id", one: &f.LDEID},
	}
}

// Columns lists the mapping's lines.
func (m *PersonMapping) Columns() []MappedColumn {
	own := []MappedColumn{required("id", &m.ID), required("order_id", &m.OrderID), required("role", &m.Role)}
	return append(own, m.PersonFields.Columns()...)
}

// Columns lists the mapping's lines.
func (m *OrderMapping) Columns() []MappedColumn {
	return []MappedColumn{required("id", &m.ID), required("status", &m.Status), {Key: "ordered_at", one: &m.OrderedAt}}
}

// Roles lists the source's values for two of the roles. Any other value is a participant.
type Roles struct {
	Orderer []string `yaml:"orderer"`
	Payer   []string `yaml:"payer"`
	// Customers lists the roles whose persons become customers. Nil stands for all three.
	Customers []string `yaml:"customers"`
}

var allRoles = []string{Orderer, Payer, Participant}

// IsCustomer reports whether persons with a role (Orderer, Payer or Participant) become customers.
func (r Roles) IsCustomer(role string) bool {
	return r.Customers == nil || slices.Contains(r.Customers, role)
}

// complete fills in the defaults. It gives Customers one spelling for each choice, so that reordering the list changes nothing.
func (r *Roles) complete() error {
	if r.Orderer == nil {
		r.Orderer = []string{Orderer}
	}
	if r.Payer == nil {
		r.Payer = []string{Payer}
	}
	unknown := slices.ContainsFunc(r.Customers, func(role string) bool { return !slices.Contains(allRoles, role) })
	if unknown || r.Customers != nil && len(r.Customers) == 0 {
		return fmt.Errorf("identity.roles.customers is %q; it must list some of orderer, payer and participant, in these words", r.Customers)
	}
	chosen := slices.DeleteFunc(slices.Clone(allRoles), func(role string) bool { return !r.IsCustomer(role) })
	if r.Customers = chosen; len(chosen) == len(allRoles) {
		r.Customers = nil
	}
	return nil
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
func (i *Identity) Sold(status string) bool { return spelledAs(status, i.SoldStatus...) }

func spelledAs(value string, spellings ...string) bool {
	for _, spelling := range spellings {
		if strings.EqualFold(strings.TrimSpace(value), strings.TrimSpace(spelling)) {
			return true
		}
	}
	return false
}

// DefaultIdentity returns the settings for matching without a config file. It names no source and no database.
func DefaultIdentity() *Identity {
	i := &Identity{Persons: &PersonMapping{}}
	_ = i.completeRules() // the defaults are valid
	UseDefaultNames(append(i.Orders.Columns(), i.Persons.Columns()...))
	return i
}

// completeRules fills in the defaults that do not depend on the source.
func (i *Identity) completeRules() error {
	if !slices.ContainsFunc(i.SoldStatus, isGiven) {
		i.SoldStatus = []string{"Sprzedana"}
	}
	i.OnDelete = cmp.Or(i.OnDelete, Withdraw)
	i.OnMerge = cmp.Or(i.OnMerge, NewID)
	return i.Roles.complete()
}

func (i *Identity) complete(c *Config) error {
	if err := i.completeRules(); err != nil {
		return err
	}

	source, err := c.Source(i.Source)
	switch {
	case err != nil:
		return fmt.Errorf("identity.source: %w", err)
	case i.OnDelete != Withdraw && i.OnDelete != Keep:
		return fmt.Errorf("identity.on_delete is %q; it must be withdraw or keep", i.OnDelete)
	case i.OnMerge != NewID && i.OnMerge != OldestID:
		return fmt.Errorf("identity.on_merge is %q; it must be new_id or oldest_id", i.OnMerge)
	case slices.Contains(i.SoldStatus, ""):
		return errors.New("identity.sold_status lists an empty status; remove it")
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
	*table = source.require(captured)
	table.Schema = cmp.Or(table.Schema, source.DefaultSchema())
	UseDefaultNames(columns)
	return nil
}

func completeGroups(groups []PersonGroup) error {
	named := map[string]bool{}
	for n := range groups {
		group := &groups[n]
		group.Name = cmp.Or(group.Name, group.Role)
		switch {
		case !slices.Contains(allRoles, group.Role):
			return fmt.Errorf("identity.person_columns.%d.role is %q; it must be orderer, payer or participant", n, group.Role)
		case named[group.Name]:
			return fmt.Errorf("identity.person_columns has two groups called %q; give each a `name` of its own", group.Name)
		}
		named[group.Name] = true
		for _, column := range group.Columns() {
			if column.Required && len(column.Names()) == 0 {
				return fmt.Errorf("identity.person_columns.%d has no %s; nobody can be identified without it", n, column.Key)
			}
		}
	}
	return nil
}
