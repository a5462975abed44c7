package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func parseIdentity(settings string) (*Config, error) {
	return parse([]byte(`
sources: {rainbow: {url: "mysql://db/shop", tables: [orders, crm.order_persons, {name: Zamówienia, exclude: [PESEL]}]}}
identity: {source: rainbow, store: "postgres://db/a", analytics: "postgres://db/b", ` + settings + `}`))
}

func TestIdentityFillsInWhatAMappingLeavesOut(t *testing.T) {
	c, err := parseIdentity(`orders: {table: Zamówienia, id: Nr}, persons: {first_name: Imię}, roles: {orderer: [Zamawiający, 1]}`)
	require.NoError(t, err)
	settings := c.Identity
	require.Equal(t, OrderMapping{Table{Schema: "shop", Name: "Zamówienia", Exclude: []string{"PESEL"}}, "Nr", "status", "ordered_at"}, settings.Orders)
	require.Equal(t, []string{"Imię", "last_name"}, []string{settings.Persons.FirstName, settings.Persons.LastName})
	for value, role := range map[string]string{"ZAMAWIAJĄCY": Orderer, "1": Orderer, "Payer": Payer, "orderer": Participant, "": Participant} {
		require.Equal(t, role, settings.Roles.Of(value), value)
	}
	require.Equal(t, "crm.order_persons", settings.Persons.Table.String())
	require.True(t, settings.Sold(" SPRZEDANA "))
	require.False(t, settings.Sold("Niesprzedana"))
}

func TestIdentityKeepsValuesAsWritten(t *testing.T) {
	for _, status := range []string{"01", "true", "1.50", "1e3", "2027-01-31"} {
		c, err := parseIdentity("sold_status: " + status)
		require.NoError(t, err)
		require.Equal(t, []string{status}, c.Identity.SoldStatus)
	}
}

func TestIdentityRefusesWhatCannotWork(t *testing.T) {
	const group = `{role: payer, first_name: a, last_name: b, gender: c, birth_date: d}`
	for settings, want := range map[string]string{
		`roles: {customers: [Płatnik]}`:                      "some of orderer, payer and participant",
		`roles: {customers: []}`:                             "some of orderer, payer and participant",
		`sold_status: [Paid, ""]`:                            "an empty status",
		`on_merge: oldest`:                                   "new_id or oldest_id",
		`remember: -1h`:                                      "0 to forget at once",
		`remember: 7d`:                                       "such as 168h",
		`on_delete: ignore`:                                  "withdraw or keep",
		`orders: {table: bookings}`:                          "sources.rainbow.tables",
		`persons: {id: x}, person_columns: [` + group + `]`:  "both persons and person_columns",
		`person_columns: [` + group + `, ` + group + `]`:     "two groups",
		`person_columns: [{role: payer, first_name: a}]`:     "no last_name",
		`person_columns: [{role: traveller, first_name: a}]`: "orderer, payer or participant",
	} {
		_, err := parseIdentity(settings)
		require.ErrorContains(t, err, want, settings)
	}
}
