package config

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// TablesDigest changes when the source is given other tables or columns.
func (s *Source) TablesDigest() string { return digestOf(s.Tables, s.Except) }

// TablesDigest changes when the sink is given other tables, or its source other tables or columns.
func (s *Sink) TablesDigest() string { return digestOf(s.Tables, s.source.Tables, s.source.Except) }

// digestOf ignores the order within each list.
func digestOf(lists ...[]Table) string {
	var entries []string
	for i, list := range lists {
		for _, table := range list {
			entries = append(entries, fmt.Sprintf("%d %q %t %q %q", i, table, table.IsPattern(), table.Include, table.Exclude))
		}
	}
	slices.Sort(entries)
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, entries)))
}
