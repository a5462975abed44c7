package identity

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
)

func TestSeveralStatusesColumnsAndAChoiceOfRoles(t *testing.T) {
	t.Parallel()
	r := newRig(t, `sold_status: [Sprzedana, Zakończona], roles: {customers: [payer, orderer]},
  persons: {street: [road, house, flat], phone: [mobile, landline], email: [email, work_email]}`)
	add := func(id, order int64, role, name string, more map[string]any) {
		row := map[string]any{"order_id": order, "role": role, "first_name": name, "last_name": "Nowak", "gender": "K", "birth_date": "1991-07-12"}
		maps.Copy(row, more)
		r.emit(cdc.Update, personsTable, id, row)
	}
	r.putOrder(1, "Sprzedana")
	r.putOrder(2, "ZAKOŃCZONA")
	r.putOrder(3, "Anulowane")
	add(1, 1, "orderer", "Anna", map[string]any{"mobile": "600 312 088", "landline": "22 555 18 40", "email": "brak@brak.pl", "work_email": "a@firma.example"})
	add(2, 2, "payer", "Anna", map[string]any{"landline": "600312088", "road": "ul. 3 Maja", "house": 12, "flat": "4"})
	add(3, 2, "participant", "Zofia", nil)
	add(4, 3, "orderer", "Ewa", nil)
	r.runAll()
	require.Equal(t, []string{"1", "2"}, r.analytics.Strings(`SELECT id FROM order_persons ORDER BY id`))
	require.Equal(t, []string{"{+48225551840,+48600312088} {a@firma.example} ul. 3 Maja 12/4"},
		r.analytics.Strings(`SELECT concat_ws(' ', phones, emails, street) FROM customers`))
	customer, err := r.Customers.Get(r.ctx, r.customerOf(1))
	require.NoError(t, err)
	require.Contains(t, encodeLink(customer.History[0].Link), `"field":"phone"`, "the second phone is evidence")

	// check names the one column of a list that the source lacks.
	table := cdc.TableInfo{Name: personsTable, Key: []string{"id"}}
	for _, column := range r.settings.Persons.Columns() {
		for _, name := range column.Names() {
			if name != "email" {
				table.Columns = append(table.Columns, cdc.ColumnInfo{Name: name})
			}
		}
	}
	findings := checkMapping(r.settings, []cdc.TableInfo{table})
	require.Len(t, findings, 1)
	require.False(t, findings[0].Warning)
	require.Contains(t, findings[0].Problem, `no captured column "email"`)
}

func TestOnlyAWiderMappingCountsAsAnotherMapping(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	encoded := func(settings string) string {
		return encodeMapping(newRigOn(t, r.store, r.analytics, settings).settings)
	}
	require.Equal(t, encoded(""), encoded("sold_status: [Sprzedana], persons: {phone: [phone]}, roles: {customers: [participant, payer, orderer]}"))
	for _, wider := range []string{
		"sold_status: [Sprzedana, Paid]", "roles: {customers: orderer}", "persons: {phone: [phone, b]}", "persons: {email: [email, b]}", "persons: {street: [street, b]}",
	} {
		require.NotEqual(t, encoded(""), encoded(wider), wider)
	}
}
