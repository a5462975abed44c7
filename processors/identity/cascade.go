package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// cascade finds out whether deleting or renumbering an order also changes its persons
// without the log showing it, as a MySQL foreign key with CASCADE does. Without such
// a key the persons stay in the source, and count again if the order comes back.
type cascade struct {
	source   *config.Source
	settings *config.Identity
	found    cascades
	asked    time.Time
}

// cascades says which changes of an order reach its persons unlogged.
type cascades struct{ deletes, renumbers bool }

func mayCascade(e *cdc.Event) bool {
	return e.Op == cdc.Delete || e.Op == cdc.SnapshotEnd || e.OldKey != ""
}

// applies returns the cascades that the source declares. It reads the source's catalog only for a batch to which the answer matters.
func (c *cascade) applies(ctx context.Context, events []cdc.Event) (cascades, error) {
	matters := func(e cdc.Event) bool { return isOrders(c.settings, e.Table) && mayCascade(&e) }
	if c.source.Engine() != config.MySQL || c.settings.Persons == nil || !slices.ContainsFunc(events, matters) {
		return cascades{}, nil
	}
	if time.Since(c.asked) < time.Minute {
		return c.found, nil
	}
	found, err := c.ask(ctx)
	switch {
	case err == nil:
		c.found, c.asked = found, time.Now()
	case c.asked.IsZero():
		return cascades{}, fmt.Errorf("read the foreign keys of %s: %w", c.settings.Persons.Table, err)
	}
	return c.found, nil // while the source is down, the last answer stands
}

func (c *cascade) ask(ctx context.Context) (cascades, error) {
	settings, err := mysqlurl.Config(c.source.URL)
	if err != nil {
		return cascades{}, err
	}
	db, err := mysqlcatalog.Open(settings)
	if err != nil {
		return cascades{}, err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()

	name := c.settings.Persons.Table
	persons, err := mysqlcatalog.Describe(ctx, db, name.Schema, name.Name)
	if err == nil && len(persons.Columns) == 0 {
		err = errors.New("the table does not exist")
	}
	return cascadesIn(persons.ForeignKeys, c.settings.Orders.Table.Name), err
}

// cascadesIn reads the actions of a table's foreign keys to the orders. ON DELETE
// SET NULL counts as deleting, since the pipeline ignores a person without an order.
func cascadesIn(keys []mysqlcatalog.ForeignKey, orders string) (found cascades) {
	for _, key := range keys {
		if key.Parent == orders {
			found.deletes = found.deletes || key.OnDelete != ""
			found.renumbers = found.renumbers || key.OnUpdate == mysqlcatalog.Cascade
		}
	}
	return found
}
