package identity

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/person"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var (
	ordersTable  = cdc.TableName{Schema: "public", Name: "orders"}
	personsTable = cdc.TableName{Schema: "public", Name: "order_persons"}

	jan   = person.Raw{FirstName: "Jan", LastName: "Kowalski", Gender: "M", BirthDate: "1980-03-05", Email: "jan.kowalski@wp.example"}
	janek = person.Raw{FirstName: "JANEK", LastName: "Kowalski", Gender: "m", BirthDate: "1980-03-05", Email: "jan.kowalski@wp.example", Phone: "600 312 088"}
	maria = person.Raw{FirstName: "maria", LastName: "ZIELIŃSKA", Gender: "K", BirthDate: "1975-11-30", Email: "maria.z@wp.example"}
)

// rig hands events to the stages directly, so that a test decides what runs when.
// It keeps the source's tables as the events leave them, to judge the result by.
type rig struct {
	*Pipeline
	t                require.TestingT
	ctx              context.Context
	store, analytics *testkit.DB
	config           *config.Config
	cascades         bool

	cursor  stream.Cursor
	events  []cdc.Event
	clock   time.Time
	status  map[int64]string
	persons map[int64]rigPerson
}

type rigPerson struct {
	order int64
	role  string
	person.Raw
}

// newRig takes further lines of the identity section.
func newRig(t testing.TB, settings string) *rig {
	return newRigOn(t, testkit.Postgres(t), testkit.Postgres(t), settings)
}

func newRigOn(t testing.TB, store, sink *testkit.DB, settings string) *rig {
	path := filepath.Join(t.TempDir(), "tailrace.yaml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `
sources: {rainbow: {url: %q, tables: [orders, order_persons]}}
identity: {source: rainbow, store: %q, analytics: %q, %s}`, store.URL, store.URL, sink.URL, settings), 0o600))
	c, err := config.Load(path)
	require.NoError(t, err)
	r := &rig{
		t: t, ctx: t.Context(), store: store, analytics: sink, config: c,
		clock: time.Now(), status: map[int64]string{}, persons: map[int64]rigPerson{},
	}
	r.Pipeline = r.open(t)
	return r
}

// open returns another copy of the pipeline.
func (r *rig) open(t testing.TB) *Pipeline {
	store, err := OpenStore(r.config.Identity)
	require.NoError(t, err)
	if r.Pipeline != nil {
		store.large = r.large
	}
	p := &Pipeline{Store: store, source: r.config.Sources["rainbow"], describe: func(context.Context) ([]cdc.TableInfo, error) {
		id := cdc.ColumnInfo{Name: "id", Type: "bigint"}
		return []cdc.TableInfo{
			{Name: ordersTable, Key: []string{"id"}, Columns: []cdc.ColumnInfo{id, {Name: "status", Type: "text"}, {Name: "ordered_at", Type: "timestamp with time zone"}}},
			{Name: personsTable, Key: []string{"id"}, Columns: []cdc.ColumnInfo{id}},
		}, nil
	}}
	p.sink, err = analytics.Open(r.analytics.URL, p.shape, p.analystsMemory())
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func keyOf(id int64) cdc.Row { return cdc.Row(fmt.Sprintf(`{"id":%d}`, id)) }

// emit returns the event, for a test to amend.
func (r *rig) emit(op cdc.Op, table cdc.TableName, id int64, after map[string]any) *cdc.Event {
	event := cdc.Event{Op: op, Table: table, Key: keyOf(id), Committed: r.clock}
	if after != nil {
		after["id"] = id
		row, err := json.Marshal(after)
		require.NoError(r.t, err)
		event.After = cdc.Row(row)
	}
	r.events = append(r.events, event)
	return &r.events[len(r.events)-1]
}

// commit ends a transaction of the source.
func (r *rig) commit() { r.clock = r.clock.Add(time.Second) }

// inTx makes one transaction of the events that changes emits. Others belong to none, like those that the first release stored.
func (r *rig) inTx(changes func()) {
	first := len(r.events)
	changes()
	r.commit()
	for i := first; i < len(r.events); i++ {
		r.events[i].Tx, r.events[i].TxEnd = r.clock.String(), i == len(r.events)-1
	}
}

func dateOf(order int64) time.Time { return time.Unix(1.6e9+600*order, 0).UTC() }

func (r *rig) putOrder(id int64, status string) *cdc.Event {
	r.status[id] = status
	return r.emit(cdc.Update, ordersTable, id, map[string]any{"status": status, "ordered_at": dateOf(id)})
}

func (r *rig) putPerson(id, order int64, role string, p person.Raw) *cdc.Event {
	r.persons[id] = rigPerson{order, role, p}
	return r.emit(cdc.Update, personsTable, id, map[string]any{
		"order_id": order, "role": role, "first_name": p.FirstName, "last_name": p.LastName, "gender": p.Gender, "birth_date": p.BirthDate,
		"email": p.Email, "phone": p.Phone, "street": p.Street, "postal_code": p.PostalCode, "city": p.City, "lde_id": p.LDE,
	})
}

// sell adds a sold order whose orderer has the same id.
func (r *rig) sell(id int64, orderer person.Raw) {
	r.putOrder(id, "Sprzedana")
	r.putPerson(id, id, "orderer", orderer)
}

func (r *rig) sellGenerated(order synth.Order) {
	r.putOrder(order.ID, "Sprzedana")
	for _, p := range order.Persons {
		r.putPerson(p.ID, order.ID, p.Role, p.Raw)
	}
}

func (r *rig) deletePerson(id int64) {
	delete(r.persons, id)
	r.emit(cdc.Delete, personsTable, id, nil)
}

// deleteOrder cascades, and logs that unless the source is one that does not.
func (r *rig) deleteOrder(id int64) {
	delete(r.status, id)
	r.emit(cdc.Delete, ordersTable, id, nil)
	for _, personID := range slices.Sorted(maps.Keys(r.persons)) {
		if r.persons[personID].order != id {
			continue
		}
		if delete(r.persons, personID); !r.cascades {
			r.deletePerson(personID)
		}
	}
}

// scan passes up to count of the waiting events to the Scanner.
func (r *rig) scan(count int) workList {
	count = min(count, len(r.events))
	next := stream.Cursor{Seq: r.cursor.Seq + 1}
	work, _, err := r.scanner.scanEvents(r.ctx, r.events[:count], r.cursor, next, cascades{r.cascades, r.cascades})
	require.NoError(r.t, err)
	r.cursor, r.events = next, r.events[count:]
	return work
}

// step has a stage do up to count of its pending keys.
func (r *rig) step(stage Stage, count int) {
	keys, err := r.Pending.unannounced(r.ctx, stage)
	require.NoError(r.t, err)
	_, err = r.handle(r.ctx, stage, keys[:min(count, len(keys))])
	require.NoError(r.t, err)
}

// runAll runs everything to its end, as a restart would: from what is pending alone.
func (r *rig) runAll() {
	for len(r.events) > 0 {
		r.scan(5000)
	}
	ctx, cancel := context.WithTimeout(r.ctx, testkit.Patience)
	defer cancel()
	require.NoError(r.t, r.Pending.drain(ctx, r.handle))
}

func (r *rig) customerOf(personID int64) int64 {
	return int64(r.analytics.Int(`SELECT coalesce(max(customer_id), 0) FROM order_persons WHERE id = $1`, personID))
}

func (r *rig) dump() (rows [][]string) {
	for _, table := range []string{"orders", "order_persons", "customers", "customer_aliases"} {
		rows = append(rows, r.analytics.Strings(`SELECT t::text FROM `+table+` t ORDER BY 1`))
	}
	return rows
}

// requireNoDangling holds at every moment.
func (r *rig) requireNoDangling() {
	require.Zero(r.t, r.analytics.Int(`
		SELECT count(*) FROM (SELECT customer_id FROM orders UNION SELECT customer_id FROM order_persons UNION SELECT customer_id FROM customer_aliases) t
		WHERE customer_id IS NOT NULL AND NOT EXISTS (SELECT FROM customers c WHERE c.id = t.customer_id)`), "rows point to missing customers")
}

// requireConsistent holds once no work is pending.
func (r *rig) requireConsistent() {
	var orders, persons []string
	for id, status := range r.status {
		if status == "Sprzedana" {
			orders = append(orders, fmt.Sprint(id))
		}
	}
	for id, p := range r.persons {
		if _, complete := person.Normalize(p.Raw); complete && r.status[p.order] == "Sprzedana" {
			persons = append(persons, fmt.Sprint(id, " ", p.order, " ", p.role))
		}
	}
	r.requireSameSet(orders, r.analytics.Strings(`SELECT id FROM orders`), "sold orders")
	r.requireSameSet(persons, r.analytics.Strings(`SELECT concat_ws(' ', id, order_id, role) FROM order_persons`), "complete persons of sold orders")
	r.requireNoDangling()
	r.requireSameSet(
		r.store.Strings(`SELECT person_id || ' ' || customer FROM identity_members JOIN identity_profiles USING (profile)`),
		r.analytics.Strings(`SELECT id || ' ' || customer_id FROM order_persons`), "persons' customers")
	r.requireSameSet(
		r.store.Strings(`SELECT concat_ws(' ', customer, summary::jsonb->>'last_name', summary::jsonb->'emails') FROM identity_profiles WHERE summary <> ''`),
		r.analytics.Strings(`SELECT concat_ws(' ', id, last_name, to_jsonb(emails)) FROM customers`), "customers")
	r.requireSameSet(
		r.store.Strings(`SELECT i.customer || ' ' || p.customer FROM identity_ids i JOIN identity_profiles p USING (profile) WHERE i.customer <> p.customer AND summary <> ''`),
		r.analytics.Strings(`SELECT retired_id || ' ' || customer_id FROM customer_aliases`), "aliases")
	require.Zero(r.t, r.analytics.Int(`
		SELECT count(*) FROM orders o WHERE customer_id IS DISTINCT FROM
			(SELECT customer_id FROM order_persons WHERE order_id = o.id AND role = 'orderer' ORDER BY id LIMIT 1)`), "orders show their orderer")
	require.Zero(r.t, r.analytics.Int(`SELECT count(*) FROM customers c WHERE NOT EXISTS (SELECT FROM order_persons WHERE customer_id = c.id)`))
	require.Equal(r.t, r.analytics.Int(`SELECT count(*) FROM customers`), r.store.Int(`SELECT customers FROM identity_totals`))
	for _, table := range []string{"identity_members", "identity_keys", "identity_ids", "identity_decisions", "identity_reviews", "identity_absent"} {
		require.Zero(r.t, r.store.Int(`SELECT count(*) FROM `+table+` t WHERE NOT EXISTS (SELECT FROM identity_profiles p WHERE p.profile = t.profile)`), table)
	}
	r.requireCurrentArchives()
}

func (r *rig) requireSameSet(want, got []string, what string) {
	require.Equal(r.t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)), what)
}

// forgetDeleted lets identity.remember pass.
func (r *rig) forgetDeleted() {
	r.store.Exec(`UPDATE identity_absent SET deleted_at = deleted_at - interval '7 days'`)
	r.store.Exec(`
		UPDATE identity_edits SET at = at - interval '7 days';
		UPDATE identity_note_keys SET at = at - interval '7 days';
		UPDATE identity_reviews SET lapsed_at = lapsed_at - interval '7 days';
		UPDATE identity_claims SET left_at = left_at - interval '7 days'`)
	require.NoError(r.t, r.stage2.addExpired(r.ctx))
	r.runAll()
}

// requireEmpty holds once the source has no rows.
func (r *rig) requireEmpty() {
	require.Empty(r.t, slices.Concat(r.dump()...))
	r.forgetDeleted()
	r.requireNothingStored()
}

func (r *rig) requireNothingStored() {
	for _, table := range storeTables {
		if table != "identity_scanner" && table != "identity_totals" && table != "identity_analytics" {
			require.Zero(r.t, r.store.Int(`SELECT count(*) FROM `+table), table)
		}
	}
	require.Empty(r.t, slices.Concat(r.dump()...))
}
