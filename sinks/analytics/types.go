package analytics

import (
	"regexp"
	"strings"

	"github.com/tailrace/tailrace/config"
)

const (
	text        = "text"
	timestamp   = "timestamp without time zone"
	timestampTZ = "timestamp with time zone"
)

// columnTypes gives each source type the widest of its family, spelled as PostgreSQL prints it,
// so that widening a column in the source seldom needs a change here. Any other type becomes text.
var columnTypes = map[config.Engine]map[string]string{
	config.Postgres: byMember(map[string][]string{
		"bigint":                 {"smallint", "integer", "bigint"},
		"numeric":                {"numeric"},
		"double precision":       {"real", "double precision"},
		"boolean":                {"boolean"},
		"date":                   {"date"},
		timestamp:                {timestamp},
		timestampTZ:              {timestampTZ},
		"time without time zone": {"time without time zone"},
		"interval":               {"interval"},
		"uuid":                   {"uuid"},
		"jsonb":                  {"json", "jsonb"},
		"bytea":                  {"bytea"},
	}),
	config.MySQL: byMember(map[string][]string{
		"bigint":           {"tinyint", "smallint", "mediumint", "int", "bigint", "year"},
		"numeric":          {"decimal", "bit", "bigint unsigned"},
		"double precision": {"float", "double"},
		"date":             {"date"},
		timestamp:          {"datetime"},
		timestampTZ:        {"timestamp"},
		"jsonb":            {"json"},
		"bytea":            {"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"},
	}),
}

func byMember(families map[string][]string) map[string]string {
	types := map[string]string{}
	for widest, members := range families {
		for _, member := range members {
			types[member] = widest
		}
	}
	return types
}

var typeModifiers = regexp.MustCompile(`\(.*\)| zerofill`)

// columnType gives the type in analytics of a source's column.
func columnType(engine config.Engine, sourceType string) string {
	name := typeModifiers.ReplaceAllString(sourceType, "")
	if element, isArray := strings.CutSuffix(name, "[]"); isArray {
		return keyType(engine, element) + "[]"
	}
	for _, spelling := range []string{name, strings.TrimSuffix(name, " unsigned")} {
		if kind, known := columnTypes[engine][spelling]; known {
			return kind
		}
	}
	return text
}

// keyType is columnType where values are passed as the events spell them: binary stays base64 text.
func keyType(engine config.Engine, sourceType string) string {
	if kind := columnType(engine, sourceType); kind != "bytea" {
		return kind
	}
	return text
}
