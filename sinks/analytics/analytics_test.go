package analytics_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/sinks/analytics"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// bench is a sink whose source has the columns that the test gives it.
type bench struct {
	*testing.T
	db    *testkit.DB
	sink  *analytics.Sink
	shape analytics.Shape
	down  error
	// asked counts the times that the sink has read the source's columns.
	asked     int
	snapshots int64
	remember  time.Duration
}

func newBench(t *testing.T, engine config.Engine, columns ...string) *bench {
	b := &bench{T: t, remember: time.Hour, db: testkit.Postgres(t), shape: analytics.Shape{Engine: engine, Key: "id", PersonID: "bigint"}}
	b.setColumns(columns...)
	b.open(b.db.URL)
	return b
}

func (b *bench) open(url string) {
	var err error
	b.sink, err = analytics.Open(url, func(context.Context) (analytics.Shape, error) {
		b.asked++
		return b.shape, b.down
	}, analytics.Memory{For: b.remember, Secret: func(context.Context) ([]byte, error) { return []byte("secret"), nil }})
	require.NoError(b, err)
	b.Cleanup(b.sink.Close)
}

// setColumns takes names and types in turns.
func (b *bench) setColumns(columns ...string) {
	b.shape.Orders = []cdc.ColumnInfo{{Name: "id", Type: "bigint"}}
	for i := 0; i < len(columns); i += 2 {
		b.shape.Orders = append(b.shape.Orders, cdc.ColumnInfo{Name: columns[i], Type: columns[i+1]})
	}
}

func (b *bench) write(row cdc.Row) error {
	result, err := b.sink.Write(b.Context(), func() (analytics.Changes, error) {
		return analytics.Changes{Orders: []analytics.Order{{ID: row.Get("id").Raw, Row: row}}}, nil
	})
	return errors.Join(err, result.Orders[row.Get("id").Raw])
}

func TestEveryTypeArrivesExactly(t *testing.T) {
	for engine, cases := range map[config.Engine][][3]string{
		config.Postgres: {
			{"bigint", `9007199254740993`, "9007199254740993"},
			{"numeric(12,2)", `"4999.00"`, "4999.00"},
			{"double precision", `"-Infinity"`, "-Infinity"},
			{"boolean", `true`, "true"},
			{"date", `"infinity"`, "infinity"},
			{"timestamp(3) without time zone", `"2024-02-29T12:00:00.5"`, "2024-02-29 12:00:00.5"},
			{"bytea", `"/wA="`, `\xff00`},
			{"jsonb", `{"n":1.10,"s":"\\u0000"}`, `{"n": 1.10, "s": "\\u0000"}`},
			{"json", `"text"`, `"text"`},
			{"integer[]", `[[1,2],[3,null]]`, "{{1,2},{3,NULL}}"},
			{"character varying(5)[]", `["a,b"]`, `{"a,b"}`},
			{"public.mood", `"'); DROP TABLE orders; --"`, "'); DROP TABLE orders; --"},
		},
		config.MySQL: {
			{"bigint(20) unsigned", `18446744073709551615`, "18446744073709551615"},
			{"int unsigned zerofill", `4294967295`, "4294967295"},
			{"date", `"0000-00-00"`, "NULL"},
			{"datetime(6)", `"2024-02-31 00:00:00"`, "NULL"},
			{"time", `"-838:59:59"`, "-838:59:59"},
			{"enum('a (b)','date')", `"a (b)"`, "a (b)"},
			{"varchar(9)", `"a\u0000b"`, "ab"},
		},
	} {
		var columns []string
		row := `{"id":1`
		for _, c := range cases {
			columns, row = append(columns, c[0], c[0]), row+`,"`+c[0]+`":`+c[1] // each column is named after its type
		}
		b := newBench(t, engine, columns...)
		require.NoError(t, b.write(cdc.Row(row+"}")))
		for _, c := range cases {
			require.Equal(t, c[2], b.db.String(`SELECT "`+c[0]+`"::text FROM orders`), c[0])
		}
	}
}

func TestTheTableFollowsTheSource(t *testing.T) {
	b := newBench(t, config.Postgres, "seats", "integer", "customer_id", "text")
	require.NoError(t, b.write(`{"id":1,"seats":2,"customer_id":"theirs"}`))

	b.setColumns("seats", "numeric", "customer_id", "text", `Zniżka "50%"`, "boolean")
	require.NoError(t, b.write(`{"id":2,"seats":2.5}`))
	require.NoError(t, b.write(`{"id":3,"Zniżka \"50%\"":true,"dropped since":1}`))
	b.setColumns("seats", "date")
	require.NoError(t, b.write(`{"id":4,"seats":"2024-02-29"}`))

	require.Equal(t, []string{`(1,,2,theirs,)`, `(2,,2.5,,)`, `(3,,,,t)`, `(4,,2024-02-29,,)`}, b.db.Strings(`SELECT o::text FROM orders o ORDER BY id`))
}

func TestWritingGoesOnWhileTheSourceIsDown(t *testing.T) {
	b := newBench(t, config.Postgres, "status", "text")
	require.NoError(t, b.write(`{"id":1,"status":"a"}`))
	b.down = errors.New("connection refused")
	b.open(b.db.URL)
	require.NoError(t, b.write(`{"id":2,"status":"b"}`))

	err := b.write(`{"id":3,"new":1}`)
	require.ErrorIs(t, err, b.down)
	require.False(t, cdc.IsPermanent(err))
	require.Equal(t, 2, b.db.Int(`SELECT count(*) FROM orders`))
}

func TestSomebodyElsesTableIsLeftAlone(t *testing.T) {
	b := newBench(t, config.Postgres)
	b.db.Exec(`CREATE TABLE customers (id int); INSERT INTO customers VALUES (7)`)
	findings, err := b.sink.Check(t.Context(), func() (analytics.Issuer, error) { return analytics.Issuer{}, nil })
	require.NoError(t, err)
	require.ErrorContains(t, cdc.Refusal(findings), "table customers")
	require.ErrorContains(t, b.write(`{"id":1}`), "?search_path=tailrace")

	b.db.Exec(`CREATE SCHEMA tailrace`)
	b.open(b.db.URL + "?search_path=tailrace,public")
	require.NoError(t, b.write(`{"id":1}`))
	require.Equal(t, 1, b.db.Int(`SELECT count(*) FROM tailrace.orders`))
	require.Equal(t, []string{"customers"}, b.db.Strings(`SELECT tablename FROM pg_tables WHERE schemaname = 'public'`))
	require.Equal(t, 7, b.db.Int(`SELECT id FROM public.customers`))
}

func TestADroppedTableDoesNotExposeOneLaterOnThePath(t *testing.T) {
	b := newBench(t, config.Postgres)
	b.db.Exec(`CREATE SCHEMA "Ours"; CREATE TABLE public.orders (id bigint); INSERT INTO public.orders VALUES (1)`)
	b.open(b.db.URL + "?search_path=%22Ours%22,public")
	require.NoError(t, b.write(`{"id":1}`))
	b.db.Exec(`DROP TABLE "Ours".orders`)
	_, err := b.sink.Write(t.Context(), func() (analytics.Changes, error) { return analytics.Changes{Withdrawn: []string{"1"}}, nil })
	require.NoError(t, err)
	require.Equal(t, 1, b.db.Int(`SELECT count(*) FROM public.orders`))
	require.Zero(t, b.db.Int(`SELECT count(*) FROM "Ours".orders`))
}
