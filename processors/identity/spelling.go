package identity

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// valuesQuery lists a column's values, the commonest first. It reads only a table's start, to be harmless on a large one.
const valuesQuery = `SELECT v FROM (SELECT %s AS v FROM %s t LIMIT 100000) s WHERE v IS NOT NULL GROUP BY v ORDER BY count(*) DESC, v`

// expectedValue is a setting that names a value of one of the source's columns.
type expectedValue struct {
	// key is the setting's key, shown is how a message names the value, and effect is what happens if no row has it.
	key, shown, effect string
	matches            func(string) bool
}

func expectedStatuses(settings *config.Identity) (expected []expectedValue) {
	if len(settings.SoldStatus) == 1 {
		return []expectedValue{{"sold_status", "sold_status", "no order would count", settings.Sold}}
	}
	for _, status := range settings.SoldStatus {
		alone := config.Identity{SoldStatus: []string{status}}
		expected = append(expected, expectedValue{"sold_status", fmt.Sprintf("sold_status %q", status), "that status may be misspelt", alone.Sold})
	}
	return expected
}

func expectedRoles(roles config.Roles) []expectedValue {
	is := func(role string) func(string) bool {
		return func(value string) bool { return roles.Of(value) == role }
	}
	expected := []expectedValue{{"roles.orderer", "roles.orderer", "no order would get a customer_id", is(config.Orderer)}}
	if roles.IsCustomer(config.Payer) != roles.IsCustomer(config.Participant) {
		expected = append(expected, expectedValue{"roles.payer", "roles.payer", "roles.customers would treat payers as participants", is(config.Payer)})
	}
	return expected
}

// checkSpellings warns if the source's rows never have a sold status, or a role that matters.
// The pipeline would run without an error, and give too few customers or leave every order without one.
func checkSpellings(ctx context.Context, c *config.Config) ([]cdc.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	settings := c.Identity
	source := c.Sources[settings.Source]
	findings, err := checkValues(ctx, source, settings.Orders.Table, settings.Orders.Status, expectedStatuses(settings))
	if err != nil || settings.Persons == nil {
		return findings, err
	}
	ofRoles, err := checkValues(ctx, source, settings.Persons.Table, settings.Persons.Role, expectedRoles(settings.Roles))
	return append(findings, ofRoles...), err
}

func checkValues(ctx context.Context, source *config.Source, table config.Table, column string, expected []expectedValue) (findings []cdc.Finding, err error) {
	var values []string
	err = querySource(ctx, source, valuesQuery, table, []string{column}, func(row []string) error {
		values = append(values, row[0])
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read column %s of %s: %w", column, table, err)
	}
	for _, e := range expected {
		if len(values) > 0 && !slices.ContainsFunc(values, e.matches) {
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("no sampled row of %s has identity.%s in column %q, so %s", table, e.shown, column, e.effect),
				Fix:     fmt.Sprintf("set identity.%s to the source's word for it; the commonest are %.40q", e.key, values[:min(len(values), 10)]),
			})
		}
	}
	return findings, nil
}
