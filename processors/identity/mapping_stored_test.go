package identity

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
)

// The texts are those in the stores of the first release. If this fails, an upgrade sends every order through the stages again.
func TestAnUnchangedMappingIsStoredAsTheFirstReleaseStoredIt(t *testing.T) {
	const (
		orders = `{"Table":{"Schema":"public","Name":"orders","Include":null,"Exclude":["note"]},"ID":"id","Status":"status","OrderedAt":"ordered_at"}`
		roles  = `{"Orderer":["orderer"],"Payer":["payer"]}`
	)
	for settings, want := range map[string]string{
		"": `["Sprzedana",` + orders + `,{"Table":{"Schema":"public","Name":"order_persons","Include":null,"Exclude":null},"ID":"id","OrderID":"order_id",` +
			`"Role":"role","FirstName":"first_name","LastName":"last_name","Gender":"gender","BirthDate":"birth_date","Email":"email","Phone":"phone",` +
			`"Street":"street","PostalCode":"postal_code","City":"city","LDEID":"lde_id"},null,` + roles + `]`,
		"sold_status: Paid, person_columns: [{role: payer, first_name: Imię, last_name: b, gender: c, birth_date: d, phone: e}]": `["Paid",` + orders +
			`,null,[{"Name":"payer","Role":"payer","FirstName":"Imię","LastName":"b","Gender":"c","BirthDate":"d","Email":"","Phone":"e",` +
			`"Street":"","PostalCode":"","City":"","LDEID":""}],` + roles + `]`,
	} {
		path := filepath.Join(t.TempDir(), "tailrace.yaml")
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `
sources: {rainbow: {url: "postgres://localhost/rainbow", tables: [{name: orders, exclude: [note]}, order_persons]}}
identity: {source: rainbow, store: "postgres://localhost/store", analytics: "postgres://localhost/analytics", %s}`, settings), 0o600))
		c, err := config.Load(path)
		require.NoError(t, err)
		require.Equal(t, want, encodeMapping(c.Identity))
	}
}
