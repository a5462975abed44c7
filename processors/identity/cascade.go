package identity

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// cascade finds out whether an order takes its persons along unlogged when it is deleted or
// renumbered. That takes a foreign key with such an action. Without
// one the persons stay in the source, and count again should the order come back.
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

// applies reads the source's catalog, and only for a batch to which the answer matters.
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

// ask uses SHOW CREATE TABLE, since MariaDB hides constraints in information_schema from a user who can only read.
func (c *cascade) ask(ctx context.Context) (cascades, error) {
	settings, err := mysqlurl.Config(c.source.URL)
	if err != nil {
		return cascades{}, err
	}
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return cascades{}, err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()

	var name, definition string
	persons := c.settings.Persons.Table
	err = db.QueryRowContext(ctx, "SHOW CREATE TABLE "+mysqlurl.Quote(persons.Schema)+"."+mysqlurl.Quote(persons.Name)).Scan(&name, &definition)
	return cascadesIn(definition, c.settings.Orders.Table.Name), err
}

// cascadesIn reads the actions of a table's foreign keys to the orders. ON DELETE SET NULL
// counts as deleting, since a person without an order is nothing to the pipeline.
func cascadesIn(definition, orders string) (found cascades) {
	const quote = "[`\"]?"
	reference := regexp.MustCompile(`REFERENCES (?:.+\.)?` + quote + regexp.QuoteMeta(orders) + quote + ` \(.*\)(.*)`)
	for _, key := range reference.FindAllStringSubmatch(definition, -1) {
		actions := key[1]
		found.deletes = found.deletes || strings.Contains(actions, "ON DELETE CASCADE") || strings.Contains(actions, "ON DELETE SET NULL")
		found.renumbers = found.renumbers || strings.Contains(actions, "ON UPDATE CASCADE")
	}
	return found
}
