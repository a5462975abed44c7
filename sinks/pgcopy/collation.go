package pgcopy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// A foreign key compares text by its collation, which PostgreSQL cannot imitate: one takes ß for s, the next for ss, and a third
// takes ü for y. So the copy matches only what is surely equal, and reads a table again if MySQL may have matched more.

// plainForASCII matches collations in which two texts of printable ASCII are equal only if they differ in no more than letter
// case and trailing spaces, and then always, if the collation ignores those. That is not so in Turkish, where I is not the capital of i.
var plainForASCII = regexp.MustCompile(`^(ascii|latin1|utf8(mb[34])?)_(general|unicode|unicode_520|swedish|polish|(pl_|ja_)?0900|uca1400)(_nopad)?(_a[is])?_c[is]$`)

// lookupOf finds rows by some columns as a foreign key does. It is nil if one of them is not captured.
func lookupOf(d *cdc.Description, names []string) (lookup pgtable.Lookup) {
	for _, name := range names {
		at := slices.IndexFunc(d.Columns, func(c cdc.Column) bool { return strings.EqualFold(c.Name, name) })
		if at < 0 {
			return nil
		}
		column := d.Columns[at]
		if column.Collation == "" || pgtable.ExactType(d.Engine, column.ColumnInfo) != pgtable.Text {
			lookup = append(lookup, pgtable.LookupColumn{Source: column.Name})
		} else {
			lookup = append(lookup, textLookup(column.Name, column.Collation))
		}
	}
	return lookup
}

func textLookup(column, collation string) pgtable.LookupColumn {
	lookup := pgtable.LookupColumn{Source: column, IgnoreTrailing: !strings.Contains(collation, "_0900_") && !strings.Contains(collation, "_nopad_")}
	switch {
	case strings.HasSuffix(collation, "_bin"):
	case plainForASCII.MatchString(collation):
		lookup.IgnoreCase, lookup.Doubt = strings.HasSuffix(collation, "_ci"), pgtable.DoubtUnlessASCII
	default:
		lookup.Doubt = pgtable.DoubtAlways
	}
	return lookup
}
