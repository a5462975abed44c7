package mysql

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// described returns the description of a table that is in force at a sequence.
func (p *pipe) described(table string, seq uint64) *cdc.Description {
	p.t.Helper()
	inForce, err := p.stream.History().Descriptions(p.t.Context(), seq)
	require.NoError(p.t, err)
	for name, description := range inForce {
		if name.Name == table {
			return description
		}
	}
	return nil
}

// followed returns all that a follower gets that asks for descriptions.
func (p *pipe) followed() (events []cdc.Event) {
	p.t.Helper()
	end, err := p.sync().stream.End(p.t.Context())
	require.NoError(p.t, err)
	ctx, stop := context.WithTimeout(p.t.Context(), testkit.Patience)
	defer stop()
	err = consume.Follow(ctx, p.stream, consume.Follower{Name: "test", Describe: true, Apply: func(_ context.Context, batch []cdc.Event, _, to stream.Cursor) error {
		if events = append(events, batch...); to.Seq >= end.Seq {
			stop()
		}
		return nil
	}})
	require.ErrorIs(p.t, err, context.Canceled)
	return events
}

// The catalog cannot help with a table that is gone, so its types come from the binlog alone.
func TestTheBinlogSpellsTypesAsTheCatalogDoes(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, "CREATE TABLE gone (id int PRIMARY KEY); CREATE TABLE kept LIKE gone")
	p := newPipe(t, db.URL, "gone", "kept").start().sync()
	p.stop()
	types := strings.Split(`tinyint(1); smallint unsigned; mediumint; int(5) unsigned zerofill; bigint unsigned; year; bit(1); bit(17); float; float(7,2) unsigned;
		double; decimal(12,2); decimal(5,0) zerofill; date; time; time(3); datetime(6); timestamp NULL; char(3); char(200); varchar(20); varchar(300) CHARACTER SET latin1;
		varchar(9) COLLATE utf8mb4_bin; char(2) CHARACTER SET utf16; tinytext; text; mediumtext; longtext; binary(5); varbinary(300); tinyblob; blob; longblob;
		enum('a','it''s','ż\\'); set('x','y'); point; geometry; int`+dialect(db, "; json", ""), ";")
	var clauses []string
	for i, sqlType := range types {
		clauses = append(clauses, fmt.Sprintf("ADD c%d %s", i, sqlType))
	}
	for _, table := range []string{"gone", "kept"} {
		db.Exec(fmt.Sprintf("ALTER TABLE %s %s; INSERT INTO %[1]s (id) VALUES (1)", table, strings.Join(clauses, ", ")))
	}
	db.Exec("DROP TABLE gone")

	events := p.start().events()
	logged, declared := p.described("gone", events[0].Seq), p.described("kept", events[1].Seq)
	require.Len(t, logged.Columns, len(types)+1)
	assert.Equal(t, "tinyint(1)", declared.Columns[1].Type)
	for i, want := range declared.Columns[1:] { // the stream knew the spelling of id already
		want.Type = asLogged(want.Type)
		assert.Equal(t, want, logged.Columns[i+1])
	}
}

func TestCascadesAreDescribedBeforeTheParentChanges(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable, "CREATE TABLE child (code int NOT NULL UNIQUE, parent int); INSERT INTO t (id) VALUES (1), (2), (3), (4); INSERT INTO child VALUES (1, 1), (4, 4)")
	if len(db.Rows("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")) > 0 {
		require.Empty(t, newPipe(t, db.URL, "child").start().sync().described("child", stream.Forever).Cascades)
		return // this server logs its cascades
	}
	const add, drop = "ALTER TABLE child ADD CONSTRAINT fk FOREIGN KEY (parent) REFERENCES t (id) ON DELETE CASCADE ON UPDATE SET NULL;", "ALTER TABLE child DROP FOREIGN KEY fk;"
	p := newPipe(t, db.URL, "t", "child").start().sync()
	backlog := func(statements string) {
		p.stop()
		db.Exec(statements)
		p.start().sync()
	}
	backlog(add + "DELETE FROM t WHERE id = 1")
	backlog("ALTER TABLE child ADD note text; DELETE FROM t WHERE id = 2;" + drop + "DELETE FROM t WHERE id = 3")

	var child *cdc.Description
	var inForce [][]cdc.Cascade
	for _, event := range p.followed() {
		if event.Op == cdc.Describe && event.Table.Name == "child" {
			child = event.Description
		} else if event.Op == cdc.Delete {
			require.Equal(t, []string{"id"}, event.Description.Key)
			inForce = append(inForce, child.Cascades)
		}
	}
	cascades := []cdc.Cascade{{
		Columns: []string{"parent"}, Parent: cdc.TableName{Schema: db.Name, Name: "t"}, ParentColumns: []string{"id"}, OnDelete: cdc.FollowParent, OnUpdate: cdc.SetNull,
	}}
	require.Equal(t, [][]cdc.Cascade{cascades, cascades, nil}, inForce)
	require.Equal(t, cdc.UniqueIndex, child.KeyKind)
	require.Len(t, p.changesOf("child"), 2, "the table was read only once")

	backlog(add + "DELETE FROM t WHERE id = 4;" + drop)
	require.Equal(t, "t", p.changesOf("child")[2], "the catalog never showed this cascade, so the table is cleared and read again")
}
