package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// Each table is refused and left unpublished, until the fix that the finding gives is run.
func TestTablesWithoutAPrimaryKey(t *testing.T) {
	t.Parallel()
	const partitions = " PARTITION BY LIST (id); CREATE TABLE t_a PARTITION OF t DEFAULT"
	for name, c := range map[string]struct {
		table, fix string
		ops        string
		key        cdc.Row
	}{
		"unique":               {"(id int NOT NULL, v text, UNIQUE (id) INCLUDE (v))", "USING INDEX t_id_v_key;", "dc", `{"id":2}`},
		"partitioned, unique":  {"(id int NOT NULL UNIQUE, v text)" + partitions, "USING INDEX t_a_id_key;", "dc", `{"id":2}`},
		"unique, but nullable": {"(id int UNIQUE, v text)", "public.t REPLICA IDENTITY FULL;", "u", ""},
		"partial index":        {"(id int NOT NULL, v text); CREATE UNIQUE INDEX ON t (id) WHERE id > 0", "FULL;", "u", ""},
		"partitioned":          {"(id int, v text)" + partitions, "public.t_a REPLICA IDENTITY FULL;", "u", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t, testkit.Postgres(t, "CREATE TABLE t "+c.table, "INSERT INTO t VALUES (1, NULL)"))
			r.Exec("UPDATE t SET v = NULL")
			finding := requireFinding(t, check(t, r.source), "no primary key and no replica identity")
			require.Contains(t, finding.Fix, c.fix)
			r.Exec(finding.Fix)
			require.Empty(t, check(t, r.source))
			r.stop()
			require.NoError(t, r.start())

			r.Exec("UPDATE t SET id = 2")
			require.Empty(t, r.catchUp())
			events, ops := r.recorder.Events(), ""
			for _, event := range events {
				ops += string(event.Op)
			}
			require.Equal(t, c.ops, ops)
			require.Equal(t, c.key, events[len(events)-1].Key)
			if c.key != "" {
				require.Equal(t, []cdc.Row{`{"id":2,"v":null}`}, r.snapshot(1))
			} else {
				require.Equal(t, cdc.Row(`{"id":1,"v":null}`), events[0].Before)
			}
		})
	}
}

func TestWholeRowsTellJSONNullFromSQLNull(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, "CREATE TABLE t (v jsonb); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES ('null'), (NULL)"))
	r.Exec("DELETE FROM t")
	r.catchUp()
	events := r.recorder.Events()
	require.Equal(t, []string{"v"}, events[0].BeforeJSONNull)
	require.Empty(t, events[1].BeforeJSONNull)
	require.Equal(t, events[0].Before, events[1].Before)
}

func TestAConsistentReadKnowsItsTransactions(t *testing.T) {
	t.Parallel()
	r := startRig(t, testkit.Postgres(t, "CREATE TABLE t (v int); ALTER TABLE t REPLICA IDENTITY FULL"))
	open, err := r.SQL.Begin()
	require.NoError(t, err)
	var earlier, later uint32
	require.NoError(t, open.QueryRow("INSERT INTO t VALUES (1) RETURNING xmin::text::bigint").Scan(&earlier))
	require.NoError(t, r.SQL.QueryRow("INSERT INTO t VALUES (2) RETURNING xmin::text::bigint").Scan(&later))
	r.catchUp()
	read, err := r.reader.BeginRead(t.Context(), tableT)
	require.NoError(t, err)
	defer read.Close()
	require.NoError(t, open.Commit())

	var rows []string
	require.NoError(t, read.Read(t.Context(), func(_ *capture.Table, row *capture.Image) error {
		rows = append(rows, string(row.Buf))
		return nil
	}))
	require.Equal(t, []string{"2"}, rows)
	require.False(t, read.(*consistentRead).sees.includes(earlier))
	require.True(t, read.(*consistentRead).sees.includes(later))
}

func TestColumnNumbersOfARelationMessage(t *testing.T) {
	id, gone := attribute{Number: 1, Name: "id"}, attribute{Number: 2, Name: "dropped", Dropped: true}
	previous := &cdc.Description{Columns: []cdc.Column{{ColumnInfo: cdc.ColumnInfo{Name: "id"}, ID: 1}, {ColumnInfo: cdc.ColumnInfo{Name: "a"}, ID: 2}}}
	for name, c := range map[string]struct {
		logged []string
		today  []attribute
		want   []int
	}{
		"renamed twice":           {[]string{"id", "b"}, []attribute{id, {Number: 2, Name: "c"}}, []int{1, 2}},
		"dropped later":           {[]string{"id", "a"}, []attribute{id, gone}, []int{1, 2}},
		"dropped, another added":  {[]string{"id", "b"}, []attribute{id, gone, {Number: 3, Name: "b"}}, []int{1, 3}},
		"dropped and added again": {[]string{"id", "a"}, []attribute{id, gone, {Number: 3, Name: "a"}}, []int{1, 0}},
		"swapped, table dropped":  {[]string{"a", "id"}, nil, []int{0, 0}},
	} {
		require.Equal(t, c.want, columnNumbers(c.logged, c.today, previous), name)
	}
}
