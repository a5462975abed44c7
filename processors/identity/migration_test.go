package identity

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// In store 1, Janek was rejected as Jan, and his order then cancelled. The end-to-end tests open a whole store of that release.
func TestARejectionOfACancelledPersonSurvivesTheMigration(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	first, err := migrations.ReadFile("migrations/001_store.sql")
	require.NoError(t, err)
	r.store.Exec(strings.TrimPrefix(string(first), "-- +goose Up") + `
		CREATE TABLE identity_migrations (id serial PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp DEFAULT now());
		INSERT INTO identity_migrations (version_id, is_applied) VALUES (0, true), (1, true)`)
	cancelled, _ := person.Normalize(janek)
	r.store.Exec(`INSERT INTO identity_rejections VALUES ('1', 1, true, NULL, NULL), ('2', 1, false, '2', $1)`, (&member{person: cancelled.Encode()}).fingerprint())

	r.sell(1, jan)
	r.runAll()
	r.sell(3, janek)
	r.runAll()
	require.NotEqual(t, r.customerOf(1), r.customerOf(3))
	r.requireConsistent()
}
