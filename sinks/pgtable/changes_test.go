package pgtable_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// item is a row of the table that newExactLines makes.
type item struct {
	Invoice int     `json:"invoice"`
	Line    int     `json:"line"`
	Text    *string `json:"text"`
}

func newExactLines(t *testing.T, key ...string) lines {
	table := createLines(t, pgtable.Definition{
		Columns: []pgtable.Column{column("invoice", pgtable.Bigint), column("line", pgtable.Bigint), column("text", pgtable.Text)}, Key: key, Exact: true,
	})
	_, err := table.tx.Exec(t.Context(), pgtable.ExactSettings)
	require.NoError(t, err)
	return table
}

func (l lines) encode(t require.TestingT, row item, unchanged ...string) pgtable.Values {
	encoded, err := json.Marshal(row)
	require.NoError(t, err)
	values, err := l.EncodeRow(pgtable.Row{Values: cdc.Row(encoded), Unchanged: unchanged})
	require.NoError(t, err)
	return values
}

var anyItem = rapid.Custom(func(t *rapid.T) item {
	text := rapid.Ptr(rapid.SampledFrom([]string{"", "NULL", `\N`, "a\tb\r\n", `\.`, `{"ż",\}`}), true)
	return item{rapid.IntRange(1, 2).Draw(t, "invoice"), rapid.IntRange(1, 2).Draw(t, "line"), text.Draw(t, "text")}
})

func TestFoldedChangesGiveWhatSingleOnesWould(t *testing.T) {
	t.Parallel()
	for _, key := range [][]string{{"invoice", "line"}, nil} {
		ctx, table := t.Context(), newExactLines(t, key...)
		twin := table.Twin(cdc.TableName{Schema: "public", Name: "twin"})
		require.NoError(t, twin.CreateTwin(ctx, table.tx.Conn()))
		requireRows := func(t *rapid.T, name string, want []item) {
			rows, _ := table.tx.Query(ctx, `SELECT * FROM `+name)
			got, err := pgx.CollectRows(rows, pgx.RowToStructByPos[item])
			require.NoError(t, err)
			require.ElementsMatch(t, want, got)
		}

		rapid.Check(t, func(t *rapid.T) {
			var want []item
			changes := table.NewChanges()
			changes.Clear()
			find := func(row item) int {
				return slices.IndexFunc(want, func(r item) bool {
					return r.Invoice == row.Invoice && r.Line == row.Line && (key != nil || assert.ObjectsAreEqual(r, row))
				})
			}
			for range rapid.IntRange(0, 20).Draw(t, "steps") {
				row := anyItem.Draw(t, "row")
				at := find(row)
				switch op := rapid.IntRange(0, 5).Draw(t, "op"); {
				case op == 0:
					require.NoError(t, pgtable.Run(ctx, table.tx, changes.Statements()...))
				case op == 1:
					if changes.Delete(table.encode(t, row)); at >= 0 {
						want = slices.Delete(want, at, at+1)
					}
				case key == nil || at < 0:
					changes.Insert(table.encode(t, row))
					want = append(want, row)
				case op == 2:
					changes.Put(table.encode(t, row, "text"))
				case op == 3:
					if moved := anyItem.Draw(t, "moved"); find(moved) < 0 {
						changes.Move(table.encode(t, row), table.encode(t, moved, "text"))
						want[at].Invoice, want[at].Line = moved.Invoice, moved.Line
					}
				default:
					changes.Put(table.encode(t, row))
					want[at] = row
				}
			}
			require.NoError(t, pgtable.Run(ctx, table.tx, changes.Statements()...))
			requireRows(t, "lines", want)

			// The twin has the rows of the run before, and takes these.
			changes = twin.NewChanges()
			each := func(do func(pgtable.Values)) func([]pgtable.Values) error {
				return func(rows []pgtable.Values) error {
					for _, row := range rows {
						do(row)
					}
					return pgtable.Run(ctx, table.tx, changes.Statements()...)
				}
			}
			require.NoError(t, twin.Differences(ctx, table.tx.Conn(), table.Layout, each(changes.Delete), each(changes.Put)))
			requireRows(t, "twin", want)
		})
	}
}

// The statements are planned for a table that is known to be tiny, and all rows share the first column of their key.
func TestChangesReadOnlyTheirOwnRows(t *testing.T) {
	t.Parallel()
	for _, key := range [][]string{{"invoice", "line"}, nil} {
		ctx, table := t.Context(), newExactLines(t, key...)
		write := func(from, to int, do func(*pgtable.Changes, pgtable.Values)) {
			changes := table.NewChanges()
			for line := from; line < to; line++ {
				do(changes, table.encode(t, item{1, line, new(fmt.Sprint("a\t\\\n", line))}))
			}
			require.NoError(t, pgtable.Run(ctx, table.tx, changes.Statements()...))
		}
		query := func(sql string) (result int) {
			require.NoError(t, table.tx.QueryRow(ctx, sql).Scan(&result))
			return result
		}
		const entriesRead = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'public'::regnamespace`

		write(0, 1, (*pgtable.Changes).Insert)
		_, err := table.tx.Exec(ctx, `ANALYZE lines`)
		require.NoError(t, err)
		write(0, 1, (*pgtable.Changes).Put)
		write(0, 1, (*pgtable.Changes).Delete)
		write(1, 3000, (*pgtable.Changes).Insert)
		require.Equal(t, 2999, query(`SELECT count(*) FROM lines WHERE line > 0 AND text = E'a\t\\\n' || line`))

		before := query(entriesRead)
		write(10, 20, (*pgtable.Changes).Put)
		write(20, 30, (*pgtable.Changes).Delete)
		require.Less(t, query(entriesRead)-before, 50, "with the key %v", key)
	}
}
