package identity

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// asFirstRelease is Normalize with the results that the first release had for the persons of the test below.
func asFirstRelease(raw person.Raw) person.Person {
	p, _ := person.Normalize(raw)
	if strings.HasPrefix(raw.Phone, "0") {
		p.Phone = "+48" + raw.Phone
	}
	if raw.FirstName == "Ｙｕｋｉ" {
		p.FirstName, p.LastName, p.Keys.First, p.Keys.Last = raw.FirstName, raw.LastName, "ｙｕｋｉ", "ｍｏｒｉ"
	}
	p.LDE = raw.LDE
	return p
}

// newFirstStore writes a store as the first release would have. Each list of persons is a customer, whose id is
// that of their first order. Each person is the orderer of an order with the same id, counted from 1.
// One more order is cancelled, and a reviewer has kept its person apart from the first customer.
func newFirstStore(t *testing.T, cancelled person.Raw, customers ...[]person.Raw) *rig {
	r := newRig(t, "")
	first, err := migrations.ReadFile("migrations/001_store.sql")
	require.NoError(t, err)
	r.store.Exec(strings.TrimPrefix(string(first), "-- +goose Up") + `
		CREATE TABLE identity_migrations (id serial PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp DEFAULT now());
		INSERT INTO identity_migrations (version_id, is_applied) VALUES (0, true), (1, true);
		SELECT setval('identity_profile_numbers', 100), setval('identity_customer_ids', 100)`)
	r.store.Exec(`UPDATE identity_scanner SET mapping = $1`, encodeMapping(r.settings))

	var id int64
	book := func(status string, raw person.Raw) match.Record {
		id++
		order, row := string(r.putOrder(id, status).After), string(r.putPerson(id, id, "orderer", raw).After)
		r.store.Exec(`INSERT INTO identity_orders VALUES (0, $1, $2)`, profileKey(id), order)
		r.store.Exec(`INSERT INTO identity_persons VALUES (0, NULL, $1, $1, $2)`, profileKey(id), row)
		r.store.Exec(`INSERT INTO identity_owed (stage, key) VALUES (3, $1)`, orderKey(profileKey(id)))
		return match.Record{PersonID: profileKey(id), OrderID: profileKey(id), Role: match.Orderer, OrderedAt: dateOf(id), Person: asFirstRelease(raw)}
	}
	for _, persons := range customers {
		p := match.Profile{ID: id + 1}
		for _, raw := range persons {
			p.Records = append(p.Records, book("Sprzedana", raw))
			m := memberOf(&p.Records[len(p.Records)-1])
			r.store.Exec(`INSERT INTO identity_members VALUES ($1, $2, $3, $4, $4, 'orderer', $5, '')`, p.ID, m.fingerprint(), m.orderedAt, m.orderID, m.person)
		}
		customer := customerOf(p.ID, p.Summary())
		r.store.Exec(`INSERT INTO identity_profiles (profile, customer, summary, keys, terms) VALUES ($1, $1, $2, $3, $4)`, p.ID, customer.Encode(), pack(p.Keys()), pack(p.Terms()))
		r.store.Exec(`INSERT INTO identity_ids VALUES ($1, $1, $2)`, p.ID, profileKey(p.ID))
		r.store.Exec(`INSERT INTO identity_keys SELECT unnest($1::bigint[]), $2`, plain(p.Keys()), p.ID)
		r.store.Exec(`INSERT INTO identity_terms AS t SELECT unnest($1::bigint[]), 1 ON CONFLICT (term) DO UPDATE SET customers = t.customers + 1`, plain(p.Terms()))
		r.store.Exec(`UPDATE identity_totals SET customers = customers + 1`)
	}
	record := book("Anulowane", cancelled)
	m := memberOf(&record)
	r.store.Exec(`INSERT INTO identity_rejections VALUES ('1', 1, true, NULL, NULL), ($1, 1, false, $1, $2)`, m.personID, m.fingerprint())
	r.events = nil
	return r
}

func TestAnUpgradeCorrectsStoredPersonsAndKeepsTheirIDs(t *testing.T) {
	t.Parallel()
	var (
		withTrunk = person.Raw{FirstName: "Maria", LastName: "Zielińska", Gender: "K", BirthDate: "1975-11-30", Phone: "0501347997", LDE: "999999999"}
		wide      = person.Raw{FirstName: "Ｙｕｋｉ", LastName: "Ｍｏｒｉ", Gender: "F", BirthDate: "1990-05-17", Email: "yuki@wp.example"}
		narrow    = person.Raw{FirstName: "Yuki", LastName: "Mori", Gender: "F", BirthDate: "1990-05-17", Email: "yuki@wp.example"}
		byFiller  = person.Raw{FirstName: "Piotr", LastName: "Lis", Gender: "M", BirthDate: "1961-01-09", LDE: "999999999"}
		rejected  = janek
	)
	rejected.Phone = "0600312088"
	r := newFirstStore(t, rejected, []person.Raw{jan}, []person.Raw{withTrunk, byFiller}, []person.Raw{wide}, []person.Raw{narrow})
	ids := func() []string {
		return r.analytics.Strings(`SELECT customer_id FROM order_persons WHERE id <= 5 ORDER BY id`)
	}

	assert.Len(t, r.search("501 347 997"), 1, "search works before any stage has run")
	assert.Equal(t, "Anulowane", r.search("600 312 088")[0].Matches[0].UnsoldStatus)
	r.runAll()
	r.replayEverything()
	assert.Equal(t, []string{"1", "2", "2", "4", "5"}, ids())
	assert.Equal(t, []string{"{+48501347997} none"}, r.analytics.Strings(`SELECT phones::text || ' ' || coalesce(nullif(lde_id, ''), 'none') FROM customers WHERE id = 2`))
	assert.Equal(t, []string{"Yuki Mori", "Yuki Mori"}, r.foundNames("yuki"))
	assert.Equal(t, 2, r.store.Int(`SELECT min(n) FROM (SELECT count(*) n FROM identity_keys WHERE profile IN (4, 5) GROUP BY key) shared`), "both Yukis have the same keys")
	r.requireConsistent()

	r.sell(7, rejected)
	r.runAll()
	assert.NotEqual(t, r.customerOf(1), r.customerOf(7), "the rejected person of the cancelled order is still recognised")

	r.decideEverything()
	assert.NotEqual(t, r.customerOf(2), r.customerOf(3))
	assert.Equal(t, r.customerOf(4), r.customerOf(5))
	r.requireConsistent()
}

func TestATwinDoesNotGetTheIDOfAnAbsentOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	pierre := person.Raw{FirstName: "Jean-Pierre", LastName: "Moreau", Gender: "M", BirthDate: "2001-06-14", Email: "moreau@wp.example"}
	luc := pierre
	luc.FirstName = "Jean-Luc"
	r.sell(1, pierre)
	r.runAll()
	id := r.customerOf(1)
	r.putOrder(1, "Anulowane")
	r.runAll()
	r.sell(2, luc)
	r.runAll()
	assert.NotEqual(t, id, r.customerOf(2))
}
