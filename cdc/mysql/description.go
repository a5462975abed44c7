package mysql

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// description describes a table as the catalog has it, with the columns that are wanted.
func (s server) description(t catalogTable, wanted func(column string) bool) cdc.Description {
	info := t.info()
	d := cdc.Description{Key: info.Key, KeyKind: cdc.WholeRow, Cascades: s.cascades(t)}
	if len(t.Key) > 0 {
		d.KeyKind = cdc.UniqueIndex
		if t.Indexes[0].Name == "PRIMARY" {
			d.KeyKind = cdc.PrimaryKey
		}
	}
	for i, column := range info.Columns {
		if wanted(column.Name) {
			d.Columns = append(d.Columns, cdc.Column{ColumnInfo: column, Collation: t.columns[i].Collation})
		}
	}
	return d
}

// cascades returns the foreign keys through which the server changes a table's rows without logging that.
func (s server) cascades(t catalogTable) (cascades []cdc.Cascade) {
	for _, key := range t.ForeignKeys {
		if (key.OnDelete != "" || key.OnUpdate != "") && !s.logsCascades() {
			cascades = append(cascades, cdc.Cascade{
				Columns: key.Columns, ParentColumns: key.ParentColumns,
				Parent:   cdc.TableName{Schema: cmp.Or(key.ParentDatabase, t.name.Schema), Name: key.Parent},
				OnDelete: cdc.CascadeAction(key.OnDelete), OnUpdate: cdc.CascadeAction(key.OnUpdate),
			})
		}
	}
	return cascades
}

// describeIfPossible returns a table without columns if the server will not describe it now. The log must not wait for that.
func (l *layouts) describeIfPossible(ctx context.Context, name cdc.TableName) (catalogTable, error) {
	now, err := describe(ctx, l.db, name)
	if isTableTrouble(err) || mysqlcatalog.HasCode(err, gomysql.ER_LOCK_WAIT_TIMEOUT) {
		return catalogTable{}, nil
	}
	return now, err
}

// loggedDescription describes a table map. The map has each column's type as it was, but not how that is spelled, as in tinyint(1),
// nor the kind of key or the foreign keys. Those come from the previous description where that fits, and otherwise from the catalog.
func (l *layouts) loggedDescription(ctx context.Context, name cdc.TableName, tableMap *replication.TableMapEvent, columns []column, previous *cdc.Description) (cdc.Description, error) {
	logged, err := l.loggedColumns(ctx, tableMap, columns)
	if err != nil {
		return cdc.Description{}, err
	}
	var key []string
	for _, i := range tableMap.PrimaryKey {
		key = append(key, string(tableMap.ColumnName[i]))
	}
	var d cdc.Description
	for i, column := range logged {
		if columns[i].wanted {
			d.Columns = append(d.Columns, column)
		}
	}
	if previous == nil || !spellLike(&d, key, *previous) {
		now, err := l.describeIfPossible(ctx, name)
		if err != nil {
			return d, err
		}
		present := l.server.description(now, func(string) bool { return true })
		spellLike(&d, key, present)
		d.Cascades = present.Cascades
	}
	if previous != nil {
		spellLike(&d, key, *previous)
		d.Cascades = previous.Cascades
	}
	if len(key) == 0 {
		d.KeyKind = cdc.WholeRow
	}
	d.KeyKind = cmp.Or(d.KeyKind, cdc.PrimaryKey)
	return d, nil
}

// spellLike takes over from another description the columns that have the same name and type,
// and the kind of key if that has the same columns. It reports whether everything was found there.
func spellLike(d *cdc.Description, key []string, other cdc.Description) (complete bool) {
	if complete = slices.Equal(slices.Sorted(slices.Values(key)), slices.Sorted(slices.Values(other.Key))); complete && len(key) > 0 {
		d.KeyKind = other.KeyKind
	}
	byName := make(map[string]cdc.Column, len(other.Columns))
	for _, column := range other.Columns {
		byName[column.Name] = column
	}
	for i, column := range d.Columns {
		known := byName[column.Name]
		if asLogged(known.Type) == asLogged(column.Type) && known.ValueType == column.ValueType && known.Collation == column.Collation {
			d.Columns[i] = known
		} else {
			complete = false
		}
	}
	return complete
}

var (
	displayDetails = regexp.MustCompile(`^(\w*int|year|float|double)(?:\([\d,]+\))?( unsigned)?(?: zerofill)?$|^(decimal\S+)( unsigned)? zerofill$`)
	geometryType   = regexp.MustCompile(`^((multi)?(point|linestring|polygon)|geom\w+)$`)
)

// asLogged removes from a type what a table map does not tell. For example, int(5) unsigned zerofill becomes int unsigned.
func asLogged(fullType string) string {
	return geometryType.ReplaceAllString(displayDetails.ReplaceAllString(fullType, "$1$2$3$4"), "geometry")
}

func (l *layouts) loggedColumns(ctx context.Context, tableMap *replication.TableMapEvent, columns []column) ([]cdc.Column, error) {
	unsigned, ofText, ofLabels := tableMap.UnsignedMap(), tableMap.CollationMap(), tableMap.EnumSetCollationMap()
	described := make([]cdc.Column, len(columns))
	for i, c := range columns {
		var text collation
		if c.kind == kindText || c.kind == kindDocumentText || c.kind == kindEnum || c.kind == kindSet {
			var err error
			if text, err = l.charsets.collation(ctx, int(cmp.Or(ofText[i], ofLabels[i]))); err != nil {
				return nil, err
			}
		}
		fullType := c.typeName(tableMap.ColumnType[i], int(tableMap.ColumnMeta[i]), max(text.longest, 1))
		if unsigned[i] && c.kind != kindYear && c.kind != kindBit {
			fullType += " unsigned"
		}
		described[i] = cdc.Column{ColumnInfo: columnInfo(string(tableMap.ColumnName[i]), fullType, c.kind), Collation: text.name}
	}
	return described, nil
}

var (
	integerTypes = map[int]string{1: "tinyint", 2: "smallint", 3: "mediumint", 4: "int", 8: "bigint"}
	// longPrefixes names the types of TEXT and BLOB by the size of the length that precedes a value.
	longPrefixes = map[int]string{1: "tiny", 3: "medium", 4: "long"}
	labelEscapes = strings.NewReplacer(`'`, `''`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\x00", `\0`)
)

// typeName spells a logged column's type as the catalog would. characterBytes is the most bytes that one of its characters takes.
func (c column) typeName(sqlType byte, meta, characterBytes int) string {
	switch c.kind {
	case kindSigned, kindUnsigned:
		return integerTypes[c.size]
	case kindBit:
		return fmt.Sprintf("bit(%d)", meta>>8*8+meta&0xff)
	case kindDecimal:
		return fmt.Sprintf("decimal(%d,%d)", c.precision, c.scale)
	case kindInet:
		return map[int]string{4: "inet4", 16: "inet6"}[c.width]
	case kindText, kindDocumentText:
		return c.stringTypeName(sqlType, meta/characterBytes, c.width/characterBytes, "char", "text")
	case kindBinary:
		return c.stringTypeName(sqlType, meta, c.width, "binary", "blob")
	case kindEnum, kindSet:
		labels := make([]string, len(c.labels))
		for i, label := range c.labels {
			labels[i] = "'" + labelEscapes.Replace(label) + "'"
		}
		return c.kind.name() + "(" + strings.Join(labels, ",") + ")"
	case kindYear, kindFloat, kindDouble, kindDate, kindTime, kindDatetime, kindTimestamp, kindDocument, kindUUID:
	}
	if c.scale > 0 {
		return fmt.Sprintf("%s(%d)", c.kind.name(), c.scale)
	}
	return c.kind.name()
}

// stringTypeName takes the lengths that the column has if it is a VARCHAR or a CHAR, and the words for short and for long strings.
func (c column) stringTypeName(sqlType byte, varying, fixed int, short, long string) string {
	switch sqlType {
	case gomysql.MYSQL_TYPE_GEOMETRY:
		return "geometry"
	case gomysql.MYSQL_TYPE_VARCHAR:
		return fmt.Sprintf("var%s(%d)", short, varying)
	case gomysql.MYSQL_TYPE_STRING:
		return fmt.Sprintf("%s(%d)", short, fixed)
	}
	return longPrefixes[c.size] + long
}

// name returns the type of a kind that namedKinds lists once.
func (k kind) name() string {
	for name, named := range namedKinds {
		if named == k {
			return name
		}
	}
	return ""
}
