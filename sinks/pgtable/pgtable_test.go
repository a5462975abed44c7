package pgtable_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// lines is a table with the key (invoice, line), in a transaction that lasts as long as the test.
type lines struct {
	*pgtable.Layout
	tx pgx.Tx
}

func newLines(t *testing.T, columns ...pgtable.Column) lines {
	return createLines(t, pgtable.Definition{
		Columns: append([]pgtable.Column{column("invoice", pgtable.Bigint), column("line", pgtable.Bigint)}, columns...),
		Key:     []string{"invoice", "line"}, Indexes: []string{"line"},
	})
}

func createLines(t *testing.T, definition pgtable.Definition) lines {
	db, err := pgdb.Open(testkit.Postgres(t).URL, "")
	require.NoError(t, err)
	t.Cleanup(db.Close)
	tx, err := db.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(t.Context()) })

	var writer pgtable.Writer
	writer.Define(definition)
	for {
		var batch pgx.Batch
		tables := map[string]pgtable.Table{}
		pgtable.QueueRead(&batch, []string{"lines"}, tables)
		require.NoError(t, tx.SendBatch(t.Context(), &batch).Close())
		layout := writer.Layout(tables["lines"])
		altered, findings, err := layout.Alter(t.Context(), tx)
		require.NoError(t, err)
		require.Empty(t, findings)
		if !altered {
			return lines{layout, tx}
		}
	}
}

func column(name string, kind pgtable.Type) pgtable.Column {
	return pgtable.Column{Source: name, Name: name, Type: kind}
}

func TestAnyTextReadsBackEqual(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	table := newLines(t, column("text", pgtable.Text), column("texts", pgtable.Text.Array()), column("doc", pgtable.JSONB), column("number", pgtable.Double))
	text := rapid.OneOf(rapid.StringOf(rapid.RuneFrom([]rune("\"\\{}[],;:'u0 \t\n\v\u00a0ż🙂"))), rapid.SampledFrom([]string{"NULL", "null", `\N`}))
	rapid.Check(t, func(t *rapid.T) {
		type row struct {
			Invoice int       `json:"invoice"`
			Line    int       `json:"line"`
			Text    *string   `json:"text"`
			Texts   []*string `json:"texts"`
			Doc     []string  `json:"doc"`
			Number  float64   `json:"number"`
		}
		want := row{
			1, 1, rapid.Ptr(text, true).Draw(t, "text"), rapid.SliceOf(rapid.Ptr(text, true)).Draw(t, "texts"),
			rapid.SliceOf(text).Draw(t, "doc"), rapid.Float64().Draw(t, "number"),
		}
		encoded, err := json.Marshal(want)
		require.NoError(t, err)
		batch := table.Encode([]pgtable.Row{{Values: cdc.Row(encoded)}})
		require.NoError(t, batch.Problems[0])
		require.NoError(t, pgtable.Run(ctx, table.tx, batch.Upsert([]int{0})))

		var got row
		require.NoError(t, table.tx.QueryRow(ctx, `SELECT to_json(l) FROM lines l`).Scan(&got))
		require.Equal(t, want, got)
	})
}

func TestAWriteReadsOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	ctx, table := t.Context(), newLines(t, column("amount", pgtable.Numeric))
	write := func(invoices int, amount string) {
		var (
			rows []pgtable.Row
			all  []int
			ids  []string
		)
		for i := range invoices {
			rows = append(rows, pgtable.Row{Values: cdc.Row(fmt.Sprintf(`{"invoice":%d,"line":%[1]d,"amount":%q}`, i, amount))})
			all, ids = append(all, i), append(ids, strconv.Itoa(i))
		}
		batch := table.Encode(rows)
		require.NoError(t, pgtable.Run(ctx, table.tx, batch.DeleteOthers(ids, all), batch.Upsert(all), table.Delete([]string{"-1", "not a number"})))
	}
	query := func(sql string) (result int) {
		require.NoError(t, table.tx.QueryRow(ctx, sql).Scan(&result))
		return result
	}
	const entriesRead = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'lines%'`

	write(5000, "1") // the statements are planned now, for an empty table
	for _, amount := range []string{"1.0", "1.00"} {
		before := query(entriesRead)
		write(2, amount)
		require.Less(t, query(entriesRead)-before, 50)
		require.Equal(t, 2, query(`SELECT count(*) FROM lines WHERE amount::text = '`+amount+`'`))
		_, err := table.tx.Exec(ctx, `ANALYZE lines`)
		require.NoError(t, err)
	}
}
