package identity

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/mysqlurl"
)

// cascade finds out whether an order takes its persons along unlogged when it is deleted or
// renumbered. MySQL does that wherever a foreign key lets the change through at all. Without a
// foreign key the persons stay in the source, and count again should the order come back.
type cascade struct {
	source   *config.Source
	settings *config.Identity
	found    bool
	asked    time.Time
}

// applies reads the source's catalog, and only for a batch to which the answer matters.
func (c *cascade) applies(ctx context.Context, events []cdc.Event) (bool, error) {
	matters := func(e cdc.Event) bool {
		return isOrders(c.settings, e.Table) && (e.Op == cdc.Delete || e.Op == cdc.SnapshotEnd || e.OldKey != "")
	}
	if c.source.Engine() != config.MySQL || c.settings.Persons == nil || !slices.ContainsFunc(events, matters) {
		return false, nil
	}
	if time.Since(c.asked) < time.Minute {
		return c.found, nil
	}
	found, err := c.ask(ctx)
	switch {
	case err == nil:
		c.found, c.asked = found, time.Now()
	case c.asked.IsZero():
		return false, fmt.Errorf("read the foreign keys of %s: %w", c.settings.Persons.Table, err)
	}
	return c.found, nil // while the source is down, the last answer stands
}

// ask uses SHOW CREATE TABLE, since MariaDB hides constraints in information_schema from a user who can only read.
func (c *cascade) ask(ctx context.Context) (bool, error) {
	settings, err := mysqlurl.Config(c.source.URL)
	if err != nil {
		return false, err
	}
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return false, err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()

	var name, definition string
	persons := c.settings.Persons.Table
	err = db.QueryRowContext(ctx, "SHOW CREATE TABLE "+mysqlurl.Quote(persons.Schema)+"."+mysqlurl.Quote(persons.Name)).Scan(&name, &definition)
	const quote = "[`\"]?"
	reference := regexp.MustCompile(`REFERENCES (.+\.)?` + quote + regexp.QuoteMeta(c.settings.Orders.Table.Name) + quote + ` \(`)
	return reference.MatchString(definition), err
}
