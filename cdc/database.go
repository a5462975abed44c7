package cdc

import (
	"context"
	"slices"

	"github.com/tailrace/tailrace/config"
)

// Database says which database a source's URL leads to, however the URL is spelled.
type Database struct {
	// Address is host:port/database as the URL gives it. It has no password.
	Address string `json:"address"`
	// Server is PostgreSQL's system identifier, MySQL's server UUID, or for MariaDB id@host:port.
	Server string `json:"server"`
	// Names holds PostgreSQL's one database, or the MySQL databases that the captured tables are in. The latter may be patterns.
	Names []string `json:"names"`
	// Ancestors are the MySQL servers whose transactions this one holds. Each is a server UUID, or for MariaDB a server id.
	Ancestors []string `json:"-"`
	// Slot and Publication name what capture makes in a PostgreSQL database.
	Slot        string `json:"slot,omitempty"`
	Publication string `json:"publication,omitempty"`
}

// Has reports whether a database's name, or a pattern for one, overlaps with Names.
func (d Database) Has(name string) bool {
	return slices.ContainsFunc(d.Names, func(own string) bool {
		return own == name || d.Slot == "" && (config.WildcardMatch(own, name) || config.WildcardMatch(name, own))
	})
}

// SlotState describes the replication slot that has a source's name. It is zero for MySQL, which has no slots.
type SlotState struct {
	Exists bool
	// Active says that some process is reading the slot.
	Active bool
	// OtherDatabase names the slot's database if that is not the source's. A server's databases share one list of slots.
	OtherDatabase string
	// Label is what SlotKeeper.Label last stored, or "".
	Label string
	// Idle lists the database's other labelled slots that nothing is reading.
	Idle []IdleSlot
}

// IdleSlot is a slot that tailrace made under another source name or namespace.
type IdleSlot struct{ Slot, Publication, Label string }

// Identifier is a source that can tell which database it reads.
type Identifier interface {
	// Address returns Database.Address without connecting.
	Address() string
	// Identify asks the server, and changes nothing.
	Identify(ctx context.Context) (Database, SlotState, error)
}

// SlotKeeper is a source for which capture makes a replication slot.
type SlotKeeper interface {
	Identifier
	// Label stores a text that says whose the slot is. It does nothing if the source's role may not.
	Label(ctx context.Context, label string) error
	// DropIdleSlot drops the slot, and fails if it is being read.
	DropIdleSlot(ctx context.Context) error
	// Teardown drops the slot and the publication.
	Teardown(ctx context.Context) error
	// Neighbour returns a keeper for another slot on the same server, which connects with the same credentials.
	Neighbour(Database) SlotKeeper
}
