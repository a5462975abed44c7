package pgverify

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// Source is a table of a source's database.
type Source struct {
	Description *cdc.Description
	// Keep, if set, selects the rows that the destination should have.
	Keep func(cdc.Row) bool

	reader capture.TableReader
	// relation is nil unless the source is PostgreSQL.
	relation *relation
}

// Sources opens a source's tables, one at a time. It connects when first needed, and again after an error.
type Sources struct {
	Database capture.Source
	// Settings, if set, takes the place of the source's config. See capture.Settings.
	Settings *config.Source
	reader   capture.TableReader
}

// Close ends the connections.
func (s *Sources) Close() {
	if s.reader != nil {
		s.reader.Close()
		s.reader = nil
	}
}

// Open describes a table as it is now. The result is valid until the next call.
func (s *Sources) Open(ctx context.Context, name cdc.TableName) (source *Source, err error) {
	if s.reader != nil {
		if source, err = openSource(ctx, s.reader, name); err == nil {
			return source, nil
		}
		s.Close()
	}
	if s.reader, err = s.Database.OpenTables(ctx, s.Settings); err != nil {
		return nil, fmt.Errorf("connect to the source: %w", err)
	}
	return openSource(ctx, s.reader, name)
}

func openSource(ctx context.Context, reader capture.TableReader, name cdc.TableName) (*Source, error) {
	description, err := reader.Describe(ctx, name)
	if err != nil {
		return nil, err
	}
	if description == nil {
		return nil, fmt.Errorf("the source has no table %s", name)
	}
	s := &Source{Description: description, reader: reader}
	postgres, ok := reader.(interface{ Conn() *pgx.Conn })
	if !ok {
		return s, nil
	}
	var columns []string
	for _, column := range description.Columns {
		columns = append(columns, column.Name)
	}
	quoted := pgx.Identifier{name.Schema, name.Name}.Sanitize()
	s.relation = newRelation(postgres.Conn(), quoted, description.Key, columns, pgdb.Quote)
	// As in the log, a table has the rows of its partitions, but not those of a table that merely inherits from it.
	var partitioned bool
	err = postgres.Conn().QueryRow(ctx, `SELECT relkind = 'p' FROM pg_class WHERE oid = $1::text::regclass`, quoted).Scan(&partitioned)
	if !partitioned {
		s.relation.from = "ONLY " + quoted
	}
	return s, err
}

// newRelation describes a table. quote gives the name that a column has in it.
func newRelation(conn *pgx.Conn, quoted string, key, columns []string, quote func(string) string) *relation {
	qualify := func(names []string) (qualified []string) {
		for _, name := range names {
			qualified = append(qualified, "t."+quote(name))
		}
		return qualified
	}
	if len(key) == 0 {
		key = columns
	}
	return &relation{conn: conn, from: quoted, quoted: quoted, identity: qualify(key), columns: qualify(columns)}
}

// read visits the rows in a range. filter is a further condition, which only PostgreSQL is given.
func (s *Source) read(ctx context.Context, k keyRange, filter string, visit func(pgtable.Row) error) error {
	keep := func(row cdc.Row, jsonNull []string) error {
		if s.Keep != nil && !s.Keep(row) {
			return nil
		}
		return visit(pgtable.Row{Values: row, JSONNull: jsonNull})
	}
	switch {
	case s.relation != nil:
		return s.relation.eachPiece(ctx, k, func(condition string) error { return s.reader.Read(ctx, condition+" AND "+filter, keep) })
	case k.isAll():
		return s.reader.Read(ctx, "true", keep)
	}
	return s.reader.Read(ctx, k.condition(mysqlurl.Quote(s.Description.Key[0]), ""), keep)
}

func (s *Source) typeOf(column cdc.Column) pgtable.Type {
	return pgtable.ExactType(s.Description.Engine, column.ColumnInfo)
}

// sortsLike reports whether both databases have an index that puts the rows in the same order.
func (s *Source) sortsLike(layout *pgtable.Layout) bool {
	key := s.Description.Key
	if len(key) != 1 || !slices.Equal(key, layout.Key()) {
		return false
	}
	ordered := []pgtable.Type{pgtable.Bigint, pgtable.Numeric}
	if s.relation != nil {
		ordered = append(ordered, pgtable.UUID, pgtable.Date, pgtable.Timestamp, pgtable.TimestampTZ)
	}
	_, stored := layout.Stored(key[0])
	return slices.Contains(ordered, stored) && slices.ContainsFunc(s.Description.Columns, func(c cdc.Column) bool {
		return c.Name == key[0] && s.typeOf(c) == stored
	})
}

// hashesLike reports whether the source's server gives a row the hashes that an exact copy's server does.
func (s *Source) hashesLike(ctx context.Context, destination *pgx.Conn) (bool, error) {
	// Events drop the white space in a json value, and an array's lower bounds. In other columns of arrays that only makes a suspect.
	d := s.Description
	printsOtherwise := func(c cdc.Column) bool {
		kind := s.typeOf(c)
		return kind == pgtable.JSON || kind.IsArray() && (len(d.Key) == 0 || slices.Contains(d.Key, c.Name))
	}
	if s.relation == nil || s.Keep != nil || slices.ContainsFunc(d.Columns, printsOtherwise) {
		return false, nil
	}
	// Text is hashed as the server stores it, and the hash depends on the processor's byte order.
	const probe = `SELECT coalesce((SELECT hashtextextended('tailrace', 0) WHERE current_setting('server_encoding') = 'UTF8'), 0)`
	var theirs, ours int64
	if err := s.relation.conn.QueryRow(ctx, probe).Scan(&theirs); err != nil {
		return false, err
	}
	err := destination.QueryRow(ctx, probe).Scan(&ours)
	return theirs == ours && ours != 0, err
}
