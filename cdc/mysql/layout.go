package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// layout is a captured table as a table map event describes it: as it was when its rows were logged.
type layout struct {
	table   *capture.Table
	columns []column
	// unfit is a cdc.TableError if the rows cannot be published. The other fields are then empty.
	unfit error
}

// hiddenColumn matches the columns that MySQL adds for a functional index, and MariaDB for a long unique one.
var hiddenColumn = regexp.MustCompile(`^(!hidden!|DB_ROW_HASH_\d+$)`)

// layouts decodes table maps. The log repeats a table's map before every statement, hence the cache.
type layouts struct {
	source   *config.Source
	db       *sql.DB
	server   server
	charsets charsets
	cache    map[string]*layout
	// had is Writer.Had: it tells whether a column had a type at the present point in the log.
	had func(cdc.TableName, capture.ColumnDefinition) bool
}

func newLayouts(source *config.Source, db *sql.DB, srv server) *layouts {
	return &layouts{
		source: source, db: db, server: srv,
		charsets: charsets{db: db, server: srv, known: map[int]*charset{}},
		cache:    map[string]*layout{},
	}
}

// get returns the layout that a table map describes. format is the file's format description event.
func (l *layouts) get(ctx context.Context, name cdc.TableName, format, tableMap []byte) (*layout, error) {
	description := tableMap[tableIDSize:]
	if found, ok := l.cache[string(description)]; ok {
		return found, nil
	}
	parsed, err := parseTableMap(l.server.flavor(), format, tableMap)
	var built *layout
	if err == nil {
		built, err = l.build(ctx, name, parsed)
	} else {
		err = cdc.Unfit(name, "run `tailrace check`, which names any column that needs converting", "the binlog's description of table %s cannot be read: %v", name, err)
	}
	if _, unfit := errors.AsType[*cdc.TableError](err); unfit {
		built = &layout{unfit: err}
	} else if err != nil {
		return nil, err
	}
	l.cache[string(description)] = built
	return built, nil
}

// parseTableMap decodes the body of a table map event. go-mysql decodes only whole events, and only after a file's format description.
func parseTableMap(flavor string, format, body []byte) (*replication.TableMapEvent, error) {
	parser := replication.NewBinlogParser()
	parser.SetFlavor(flavor)
	parsed, err := parser.Parse(format)
	if err != nil {
		return nil, err
	}
	description, ok := parsed.Event.(*replication.FormatDescriptionEvent)
	if !ok {
		return nil, errMalformed
	}
	description.ChecksumAlgorithm = replication.BINLOG_CHECKSUM_ALG_OFF // the body has lost its checksum

	if parsed, err = parser.Parse(frame(replication.TABLE_MAP_EVENT, body)); err != nil {
		return nil, err
	}
	tableMap, _ := parsed.Event.(*replication.TableMapEvent)
	return tableMap, nil
}

func (l *layouts) build(ctx context.Context, name cdc.TableName, tableMap *replication.TableMapEvent) (*layout, error) {
	names := tableMap.ColumnNameString()
	if len(names) == 0 {
		return nil, missingChange(name, "a change of %s was logged without column names; binlog_row_metadata must be FULL", name)
	}
	columns, err := l.columns(ctx, name, tableMap)
	if err != nil {
		return nil, err
	}
	var visible []string
	var key []int
	for i := range columns {
		if columns[i].hidden = hiddenColumn.MatchString(names[i]); columns[i].hidden {
			continue
		}
		if slices.Contains(tableMap.PrimaryKey, uint64(i)) {
			key = append(key, len(visible))
		}
		visible = append(visible, names[i])
	}
	table, err := capture.NewTable(l.source, name, visible, key)
	if err != nil {
		return nil, err
	}
	for i := range columns {
		columns[i].wanted = !columns[i].hidden && table.Wants(slices.Index(visible, names[i]))
	}
	if l.server.mariaDB {
		err = l.resolveMariaDBTypes(ctx, name, names, columns)
	}
	table.Describe = func(previous *cdc.Description) (cdc.Description, error) {
		return l.loggedDescription(ctx, name, tableMap, columns, previous)
	}
	return &layout{table: table, columns: columns}, err
}

func (l *layouts) columns(ctx context.Context, name cdc.TableName, tableMap *replication.TableMapEvent) ([]column, error) {
	columns := make([]column, len(tableMap.ColumnType))
	for i, sqlType := range tableMap.ColumnType {
		var ok bool
		if columns[i], ok = storedColumn(sqlType, int(tableMap.ColumnMeta[i])); !ok {
			return nil, cdc.Unfit(name, "run `tailrace check`, which says how to convert it if the table still has it",
				"column %s of %s was logged with type %d, which tailrace cannot read", tableMap.ColumnName[i], name, sqlType)
		}
	}
	for i, unsigned := range tableMap.UnsignedMap() {
		if unsigned && columns[i].kind == kindSigned {
			columns[i].kind = kindUnsigned
		}
	}
	for i, collation := range tableMap.CollationMap() {
		if collation == binaryCollation || columns[i].kind != kindText {
			columns[i].kind = kindBinary
			continue
		}
		var err error
		if columns[i].charset, err = l.charsets.byCollation(ctx, int(collation)); err != nil {
			return nil, err
		}
	}
	enums, sets := tableMap.EnumStrValueMap(), tableMap.SetStrValueMap()
	for i, collation := range tableMap.EnumSetCollationMap() {
		set, err := l.charsets.byCollation(ctx, int(collation))
		if err != nil {
			return nil, err
		}
		for _, label := range slices.Concat(enums[i], sets[i]) {
			columns[i].labels = append(columns[i].labels, set.string([]byte(label)))
		}
	}
	return columns, nil
}

var fixedColumns = map[byte]column{
	gomysql.MYSQL_TYPE_TINY:     {kind: kindSigned, size: 1},
	gomysql.MYSQL_TYPE_SHORT:    {kind: kindSigned, size: 2},
	gomysql.MYSQL_TYPE_INT24:    {kind: kindSigned, size: 3},
	gomysql.MYSQL_TYPE_LONG:     {kind: kindSigned, size: 4},
	gomysql.MYSQL_TYPE_LONGLONG: {kind: kindSigned, size: 8},
	gomysql.MYSQL_TYPE_YEAR:     {kind: kindYear, size: 1},
	gomysql.MYSQL_TYPE_FLOAT:    {kind: kindFloat, size: 4},
	gomysql.MYSQL_TYPE_DOUBLE:   {kind: kindDouble, size: 8},
	gomysql.MYSQL_TYPE_DATE:     {kind: kindDate, size: 3},
}

// storedColumn decodes a column's type code and its two bytes of metadata. It gives every string kindText; its collation may change that later.
func storedColumn(sqlType byte, meta int) (column, bool) {
	high, low := meta>>8, meta&0xff
	temporal := func(k kind) (column, bool) {
		return column{kind: k, size: temporalSize(k, meta), scale: meta}, meta <= 6
	}
	long := func(k kind) (column, bool) {
		return column{kind: k, size: meta, prefixed: true}, meta >= 1 && meta <= 4
	}
	switch sqlType {
	case gomysql.MYSQL_TYPE_NEWDECIMAL:
		if !validDecimal(high, low) {
			return column{}, false
		}
		return column{kind: kindDecimal, size: decimalSize(high, low), precision: high, scale: low}, true
	case gomysql.MYSQL_TYPE_BIT:
		return column{kind: kindBit, size: bitmapSize(high*8 + low)}, true
	case gomysql.MYSQL_TYPE_TIME2:
		return temporal(kindTime)
	case gomysql.MYSQL_TYPE_DATETIME2:
		return temporal(kindDatetime)
	case gomysql.MYSQL_TYPE_TIMESTAMP2:
		return temporal(kindTimestamp)
	case gomysql.MYSQL_TYPE_BLOB:
		return long(kindText)
	case gomysql.MYSQL_TYPE_GEOMETRY:
		return long(kindBinary)
	case gomysql.MYSQL_TYPE_JSON:
		return long(kindDocument)
	case gomysql.MYSQL_TYPE_VARCHAR:
		return shortText(meta), true
	case gomysql.MYSQL_TYPE_STRING:
		return fixedString(byte(high), low), true
	default:
		c, ok := fixedColumns[sqlType]
		return c, ok
	}
}

func shortText(maxBytes int) column {
	if maxBytes > 255 {
		return column{kind: kindText, size: 2, prefixed: true}
	}
	return column{kind: kindText, size: 1, prefixed: true}
}

// fixedString tells apart the types that share a code: ENUM, SET, and CHAR or BINARY.
func fixedString(realType byte, size int) column {
	switch realType {
	case gomysql.MYSQL_TYPE_ENUM:
		return column{kind: kindEnum, size: size}
	case gomysql.MYSQL_TYPE_SET:
		return column{kind: kindSet, size: size}
	}
	size |= int(^realType&0x30) << 4 // two more bits of the length hide in the type
	c := shortText(size)
	c.width = size
	return c
}

// resolveMariaDBTypes finds MariaDB's JSON, UUID and INET columns, which the log shows as plain text and binary.
// It asks the stream's record of the table's shape, and the catalog for columns that are newer than that.
func (l *layouts) resolveMariaDBTypes(ctx context.Context, name cdc.TableName, names []string, columns []column) error {
	now, err := describe(ctx, l.db, name)
	if err != nil && !isTableTrouble(err) { // Check reports a table that cannot be described
		return fmt.Errorf("describe %s: %w", name, err)
	}
	if now.SystemVersioned && slices.Contains(names, "row_end") { // as after CREATE TABLE ... LIKE, whose text does not show it
		return &cdc.TableError{Finding: systemVersioned(name)}
	}
	for i := range columns {
		for _, k := range columns[i].possibleKinds() {
			declared := func(c catalogColumn) bool { return c.Name == names[i] && c.kind == k }
			if l.had(name, catalogColumn{Column: mysqlcatalog.Column{Name: names[i]}, kind: k}.define()) || slices.ContainsFunc(now.columns, declared) {
				columns[i].kind = k
			}
		}
	}
	return nil
}

// possibleKinds returns what else a column may be that MariaDB has logged as text or binary.
func (c *column) possibleKinds() []kind {
	switch {
	case c.kind == kindText:
		return []kind{kindDocumentText}
	case c.kind == kindBinary && c.width == 16:
		return []kind{kindUUID, kindInet}
	case c.kind == kindBinary && c.width == 4:
		return []kind{kindInet}
	}
	return nil
}
