package identity

import (
	"encoding/json"

	"github.com/tailrace/tailrace/config"
)

// The store keeps the mapping that its members were made with, as text. When the text differs at a
// start, every order goes through the stages again. So the text of an unchanged config must stay the
// same from release to release: the types below fix its names and their order, whatever config calls them.
//
// A new setting that changes how rows become members goes at the end of its type, with `omitempty`,
// and must be empty for every config that does not use it.

type storedTable struct {
	Schema  string   `json:"Schema"`
	Name    string   `json:"Name"`
	Include []string `json:"Include"`
	Exclude []string `json:"Exclude"`
}

type storedOrders struct {
	Table     storedTable `json:"Table"`
	ID        string      `json:"ID"`
	Status    string      `json:"Status"`
	OrderedAt string      `json:"OrderedAt"`

	MoreSoldStatuses []string `json:"MoreSoldStatuses,omitempty"`
}

type storedPersons struct {
	Table   storedTable `json:"Table"`
	ID      string      `json:"ID"`
	OrderID string      `json:"OrderID"`
	Role    string      `json:"Role"`
	storedFields
}

type storedGroup struct {
	Name string `json:"Name"`
	Role string `json:"Role"`
	storedFields
}

type storedFields struct {
	FirstName  string `json:"FirstName"`
	LastName   string `json:"LastName"`
	Gender     string `json:"Gender"`
	BirthDate  string `json:"BirthDate"`
	Email      string `json:"Email"`
	Phone      string `json:"Phone"`
	Street     string `json:"Street"`
	PostalCode string `json:"PostalCode"`
	City       string `json:"City"`
	LDEID      string `json:"LDEID"`

	MoreEmails  []string `json:"MoreEmails,omitempty"`
	MorePhones  []string `json:"MorePhones,omitempty"`
	MoreStreets []string `json:"MoreStreets,omitempty"`
}

type storedRoles struct {
	Orderer []string `json:"Orderer"`
	Payer   []string `json:"Payer"`

	Customers []string `json:"Customers,omitempty"`
}

// encodeMapping returns the text that the store keeps of the settings by which rows become members.
func encodeMapping(settings *config.Identity) string {
	o := settings.Orders
	orders := storedOrders{Table: storedTableOf(o.Table), ID: o.ID, Status: o.Status, OrderedAt: o.OrderedAt}
	var soldStatus string
	soldStatus, orders.MoreSoldStatuses = firstAndRest(settings.SoldStatus)
	var persons *storedPersons
	if p := settings.Persons; p != nil {
		persons = &storedPersons{Table: storedTableOf(p.Table), ID: p.ID, OrderID: p.OrderID, Role: p.Role, storedFields: storedFieldsOf(&p.PersonFields)}
	}
	var groups []storedGroup
	if settings.PersonColumns != nil { // `person_columns: []` is stored as [], and none as null
		groups = []storedGroup{}
	}
	for i := range settings.PersonColumns {
		g := &settings.PersonColumns[i]
		groups = append(groups, storedGroup{Name: g.Name, Role: g.Role, storedFields: storedFieldsOf(&g.PersonFields)})
	}
	roles := storedRoles{Orderer: settings.Roles.Orderer, Payer: settings.Roles.Payer, Customers: settings.Roles.Customers}
	text, _ := json.Marshal([]any{soldStatus, orders, persons, groups, roles}) // strings always encode
	return string(text)
}

func storedTableOf(t config.Table) storedTable {
	return storedTable{Schema: t.Schema, Name: t.Name, Include: t.Include, Exclude: t.Exclude}
}

func storedFieldsOf(f *config.PersonFields) storedFields {
	stored := storedFields{
		FirstName: f.FirstName, LastName: f.LastName, Gender: f.Gender, BirthDate: f.BirthDate, PostalCode: f.PostalCode, City: f.City, LDEID: f.LDEID,
	}
	stored.Email, stored.MoreEmails = firstAndRest(f.Email)
	stored.Phone, stored.MorePhones = firstAndRest(f.Phone)
	stored.Street, stored.MoreStreets = firstAndRest(f.Street)
	return stored
}

// firstAndRest splits a setting that once took a single value, so that a list of one is stored as that value was.
func firstAndRest(values []string) (first string, rest []string) {
	if len(values) == 0 {
		return "", nil
	}
	return values[0], values[1:]
}
