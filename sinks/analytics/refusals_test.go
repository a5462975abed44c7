package analytics_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/analytics"
)

// asOwner opens the sink as a role that is no superuser, and may create tables.
func (b *bench) asOwner() (role string) {
	role = b.db.Name + "_writer"
	b.db.Exec(`CREATE ROLE ` + role + `; GRANT CREATE ON SCHEMA public TO ` + role)
	b.open(b.db.URL + "?role=" + role)
	return role
}

func TestAnyRefusalOfARowLeavesOutOnlyThatRow(t *testing.T) {
	t.Parallel()
	trigger := func(kind, body string) string {
		return `CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.note LIKE 'Kowalski%' THEN ` + body + `; END IF; RETURN NEW; END $$;
			CREATE ` + kind + ` FOR EACH ROW EXECUTE FUNCTION guard()`
	}
	const before = "TRIGGER guard BEFORE INSERT OR UPDATE ON orders"
	for place, setup := range map[string]string{
		"P0001 (function guard)": trigger(before, `RAISE 'no %', NEW.note USING COLUMN = NEW.note`),
		"40P01 (function guard)": trigger(before, `RAISE 'no %', NEW.note USING ERRCODE = '40P01'`),
		"P0004 (function guard)": trigger("CONSTRAINT TRIGGER guard AFTER INSERT OR UPDATE ON orders INITIALLY DEFERRED", `ASSERT false, NEW.note`),
		"42P01 (function guard)": trigger(before, `EXECUTE format('TABLE %I', NEW.note)`),
		"skip a change":          trigger(before, `RETURN NULL`),
		"orders, polite":         `ALTER TABLE orders ADD CONSTRAINT polite CHECK (note NOT LIKE 'Kowalski%')`,
		"short":                  `CREATE DOMAIN short AS text CHECK (length(VALUE) < 5); ALTER TABLE orders ADD copy short GENERATED ALWAYS AS (note) STORED`,
		"known":                  `CREATE TABLE notes AS SELECT 'ok' AS n; ALTER TABLE notes ADD UNIQUE (n); ALTER TABLE orders ADD CONSTRAINT known FOREIGN KEY (note) REFERENCES notes (n) INITIALLY DEFERRED`,
		"row security":           `ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON orders USING (note = 'ok')`,
	} {
		b := newBench(t, config.Postgres, "note", "text")
		b.asOwner()
		b.applyAll(sale(1, `,"note":"ok"`))
		b.db.Exec(setup)

		refused := b.apply(sale(1, `,"note":"Kowalski 1"`, `,"note":"ok"`, `,"note":"Kowalski 2"`, `,"note":"ok"`)).Orders
		require.Equal(t, []string{"1", "3"}, slices.Sorted(maps.Keys(refused)), place)
		require.True(t, cdc.IsPermanent(refused["1"]), place)
		require.EqualError(t, refused["3"], refused["1"].Error())
		require.ErrorContains(t, refused["1"], place)
		require.NotContains(t, refused["1"].Error(), "Kowalski")
		if strings.Contains(place, "guard") {
			require.Contains(t, cdc.DetailOf(refused["3"]), "Kowalski 2")
		}
		require.Equal(t, []string{"1ok", "2ok", "4ok"}, b.db.Strings(`SELECT id || note FROM orders FULL JOIN order_persons USING (id) ORDER BY 1`), place)
	}
}

func TestRefusedCustomersAndDeletesLeaveNoDanglingIds(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres)
	b.applyAll(analytics.Changes{
		Customers: []string{customer(1, "A"), customer(2, "B"), customer(3, "C"), customer(4, "D")},
		Orders:    []analytics.Order{order(1, 1, ""), order(2, 2, ""), order(3, 3, ""), order(4, 4, "")},
	})
	b.db.Exec(`
		ALTER TABLE customers ADD CHECK (first_name <> 'Bad');
		CREATE TABLE notes (order_id bigint REFERENCES orders, customer_id bigint REFERENCES customers);
		INSERT INTO notes VALUES (1, 3)`)

	result := b.apply(analytics.Changes{
		Customers: []string{customer(5, "Bad"), customer(6, "E")}, Orders: []analytics.Order{order(5, 5, ""), order(6, 6, "")},
		Withdrawn: []string{"1", "2"}, Erased: []int64{2}, Aliases: map[int64]int64{1: 5, 3: 6, 4: 6},
	})
	require.Equal(t, []string{"1", "5"}, slices.Sorted(maps.Keys(result.Orders)))
	require.Equal(t, []int64{1, 3, 5}, slices.Sorted(maps.Keys(result.Customers)))
	require.Equal(t, []string{"1 1", "3 3", "4 6", "6 6"}, b.db.Strings(`
		SELECT o.id || ' ' || c.id FROM orders o JOIN order_persons USING (id, customer_id) FULL JOIN customers c ON c.id = customer_id ORDER BY 1`))
}

func TestManyRefusalsTakeOneAttemptEachAndNoSessionOnTheSource(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "bad", "boolean")
	b.applyAll(analytics.Changes{})
	b.db.Exec(`CREATE SEQUENCE attempts; ALTER TABLE orders ADD CHECK (CASE WHEN bad THEN nextval('attempts') < 0 END)`)
	members := slices.Repeat([]string{`,"bad":true`}, 1000)
	members[500] = `,"bad":false`
	asked := b.asked

	require.Len(t, b.apply(sale(0, members...)).Orders, 999)
	require.Equal(t, []string{"500"}, b.db.Strings(`SELECT id FROM orders`))
	require.Less(t, b.db.Int(`SELECT last_value FROM attempts`), 1010)
	require.Equal(t, asked, b.asked)
}

func TestCheckFindsWhatStopsTheWriter(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "note", "text")
	role := b.asOwner()
	check := func() []cdc.Finding {
		findings, err := b.sink.Check(t.Context(), func() (analytics.Issuer, error) { return analytics.Issuer{LastID: 1}, nil })
		require.NoError(t, err)
		return findings
	}
	require.Empty(t, check())
	require.Zero(t, b.db.Int(`SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`))
	b.applyAll(sale(1, ""))

	for i, mistake := range []string{
		`REVOKE DELETE ON order_persons FROM ` + role,
		`REVOKE UPDATE ON customers FROM ` + role,
		`ALTER TABLE orders OWNER TO CURRENT_USER`,
		`ALTER TABLE orders ADD segment text NOT NULL DEFAULT ''; ALTER TABLE orders ALTER segment DROP DEFAULT`,
		`ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`,
	} {
		b.db.Exec(mistake)
		changes := sale(2+i, "")
		changes.Issuer.LastID = 1
		result, err := b.sink.Write(t.Context(), func() (analytics.Changes, error) { return changes, nil })
		require.False(t, cdc.IsPermanent(err))
		require.True(t, err != nil || len(result.Orders) > 0, mistake)

		findings := check()
		require.Len(t, findings, 1, mistake)
		require.Equal(t, err == nil, findings[0].Warning, mistake)
		b.db.Exec(findings[0].Fix)
		require.Empty(t, check(), mistake)
		b.applyAll(changes)
	}

	// A new role that is given only the four tables cannot use the values of deleted rows.
	b.db.Exec(`ALTER TABLE orders ADD vip boolean; UPDATE orders SET vip = true`)
	b.applyAll(analytics.Changes{Withdrawn: []string{"1"}})
	b.db.Exec(`ALTER TABLE tailrace_kept_values OWNER TO CURRENT_USER`)
	findings := check()
	require.Error(t, cdc.Refusal(findings))
	b.db.Exec(findings[0].Fix)
	require.Empty(t, check())
	b.applyAll(sale(1, ""))

	b.open(b.db.URL + "?default_transaction_read_only=on")
	require.ErrorContains(t, cdc.Refusal(check()), "read-only")
}

func TestALockedRowIsReportedWithItsSession(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "note", "text")
	b.applyAll(sale(1, ""))
	analyst, err := b.db.SQL.Begin()
	require.NoError(t, err)
	defer analyst.Rollback()
	var pid string
	require.NoError(t, analyst.QueryRow(`SELECT pg_backend_pid() FROM orders FOR UPDATE`).Scan(&pid))

	changes := sale(1, `,"note":"a"`)
	changes.Issuer.LastID = 1
	_, err = b.sink.Write(t.Context(), func() (analytics.Changes, error) { return changes, nil })
	require.ErrorContains(t, err, "pg_terminate_backend("+pid+")")
	require.False(t, cdc.IsPermanent(err))
}

func TestARefusalToCreateTablesBlamesNoRow(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres)
	b.db.Exec(`CREATE FUNCTION freeze_schema() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not today'; END $$;
		CREATE EVENT TRIGGER frozen ON ddl_command_start EXECUTE FUNCTION freeze_schema()`)
	err := b.write(`{"id":1}`)
	require.ErrorContains(t, err, "function freeze_schema")
	require.False(t, cdc.IsPermanent(err))

	findings, err := b.sink.Check(t.Context(), func() (analytics.Issuer, error) { return analytics.Issuer{}, nil })
	require.NoError(t, err)
	require.ErrorContains(t, cdc.Refusal(findings), "function freeze_schema")
}
