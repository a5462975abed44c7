package analytics_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func TestManyNewOrdersAreWrittenLikeAFew(t *testing.T) {
	t.Parallel()
	b := newBench(t, config.Postgres, "note", "text")
	b.applyAll(analytics.Changes{})
	b.db.Exec(`ALTER TABLE orders ADD CHECK (id <> 7)`)
	notes := slices.Repeat([]string{`,"note":"a\tb\\N\n"`}, 300)

	// Customer 1 comes on each page, and is erased and back again in between.
	pages := []analytics.Changes{sale(1, notes...), sale(301, notes...), {Erased: []int64{1}}, sale(601, notes...), sale(1, notes...)}
	for i := range pages[1:] {
		pages[i].Next = func() (analytics.Changes, error) { return pages[i+1], nil }
	}
	result := b.apply(pages[0])
	require.Equal(t, []string{"7"}, slices.Collect(maps.Keys(result.Orders)))
	require.Equal(t, []string{"899", "599", "599", "1"}, b.db.Rows(`
		SELECT count(*), count(customer_id), (SELECT count(*) FROM order_persons), (SELECT count(*) FROM customers) FROM orders WHERE note = E'a\tb\\N\n'`)[0])

	b.db.Exec(`
		CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN CASE WHEN NEW.id <> 1007 THEN NEW END; END $$;
		CREATE TRIGGER guard BEFORE INSERT ON order_persons FOR EACH ROW EXECUTE FUNCTION guard()`)
	require.Equal(t, []string{"1007"}, slices.Collect(maps.Keys(b.apply(sale(1001, notes...)).Orders)), "a row that a trigger skips is still noticed")
}
