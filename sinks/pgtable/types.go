package pgtable

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Type is a column's type as PostgreSQL prints it.
type Type string

// These types, and arrays of them, are the ones that tailrace gives to columns.
const (
	Text        Type = "text"
	Bigint      Type = "bigint"
	Numeric     Type = "numeric"
	Double      Type = "double precision"
	Boolean     Type = "boolean"
	Date        Type = "date"
	Timestamp   Type = "timestamp without time zone"
	TimestampTZ Type = "timestamp with time zone"
	Time        Type = "time without time zone"
	Interval    Type = "interval"
	UUID        Type = "uuid"
	JSON        Type = "json"
	JSONB       Type = "jsonb"
	Bytea       Type = "bytea"
)

// A source's type gets the widest of its family, so that widening a column in
// the source seldom needs a change here. A type that is not listed becomes text.
var (
	postgresTypes = byMember(map[Type]string{
		Bigint: "smallint,integer,bigint,oid", Numeric: "numeric", Double: "real,double precision", Boolean: "boolean",
		Date: "date", Timestamp: string(Timestamp), TimestampTZ: string(TimestampTZ), Time: string(Time), Interval: "interval",
		UUID: "uuid", JSON: "json", JSONB: "jsonb", Bytea: "bytea", Text: "text",
	})
	mysqlTypes = byMember(map[Type]string{
		Bigint: "tinyint,smallint,mediumint,int,bigint,year", Numeric: "decimal,bit", Double: "float,double",
		Date: "date", Timestamp: "datetime", TimestampTZ: "timestamp", UUID: "uuid", JSONB: "json",
		Bytea: "binary,varbinary,tinyblob,blob,mediumblob,longblob,vector,geometry,point,linestring,polygon," +
			"multipoint,multilinestring,multipolygon,geometrycollection,geomcollection",
	})
)

func byMember(families map[Type]string) map[string]Type {
	types := map[string]Type{}
	for widest, members := range families {
		for member := range strings.SplitSeq(members, ",") {
			types[member] = widest
		}
	}
	return types
}

var (
	postgresModifiers = regexp.MustCompile(`\(.*\)| (year|month|day|hour|minute|second|to)\b`) // as in numeric(12,2) and interval day to second
	firstWord         = regexp.MustCompile(`^\w*`)
)

// NearestType returns the type that holds every value of a source's column.
func NearestType(engine config.Engine, column cdc.ColumnInfo) Type {
	name := cmp.Or(column.ValueType, column.Type)
	if engine == config.MySQL {
		base := firstWord.FindString(name)
		if base == "bigint" && strings.Contains(name, "unsigned") {
			return Numeric
		}
		return cmp.Or(mysqlTypes[base], Text)
	}
	element, isArray := strings.CutSuffix(postgresModifiers.ReplaceAllString(name, ""), "[]")
	nearest := cmp.Or(postgresTypes[element], Text)
	if isArray {
		return nearest.Array()
	}
	return nearest
}

// keptTypes are PostgreSQL's other built-in types whose text reads back as the same value on any server.
// money is not among them, since its text depends on the locale.
var keptTypes = func() map[string]Type {
	types := byMember(map[Type]string{"bpchar": "character,bpchar", "bit varying": "bit,bit varying"}) // these two take any length
	for name := range strings.SplitSeq("real,time with time zone,inet,cidr,macaddr,macaddr8,point,line,lseg,box,path,polygon,circle,"+
		"tsvector,tsquery,xml,jsonpath,pg_lsn,int4range,int8range,numrange,tsrange,tstzrange,daterange,"+
		"int4multirange,int8multirange,nummultirange,tsmultirange,tstzmultirange,datemultirange", ",") {
		types[name] = Type(name)
	}
	return types
}()

// ExactType is NearestType for an Exact table, which keeps more of PostgreSQL's types and has one for MySQL's TIME.
func ExactType(engine config.Engine, column cdc.ColumnInfo) Type {
	name := cmp.Or(column.ValueType, column.Type)
	element, isArray := strings.CutSuffix(postgresModifiers.ReplaceAllString(name, ""), "[]")
	switch kept, isKept := keptTypes[element]; {
	case engine == config.MySQL && firstWord.FindString(name) == "time":
		return Interval // it runs from -838 to 838 hours
	case engine == config.MySQL, !isKept:
		return NearestType(engine, column)
	case isArray:
		return kept.Array()
	default:
		return kept
	}
}

// Array returns the type of an array of t.
func (t Type) Array() Type { return t + "[]" }

// element returns an array's element type, or else t itself.
func (t Type) element() (element Type, isArray bool) {
	name, isArray := strings.CutSuffix(string(t), "[]")
	return Type(name), isArray
}

// isOurs reports whether t is one of the types that tailrace gives to columns.
func (t Type) isOurs() bool {
	element, _ := t.element()
	return postgresTypes[string(element)] == element
}

func (t Type) isJSON() bool { return t == JSON || t == JSONB }

// unparsed replaces jsonb with json, which keeps a document as text and so holds some that jsonb refuses.
func (t Type) unparsed() Type {
	switch t {
	case JSONB:
		return JSON
	case JSONB + "[]":
		return JSON + "[]"
	}
	return t
}

// wider returns the type that an Exact table's column takes once a value has come that t cannot hold:
// a document that jsonb refuses, or a MySQL date such as 2024-02-31.
func (t Type) wider() Type {
	if t == Date || t == Timestamp {
		return Text
	}
	return t.unparsed()
}
