package mysql

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// tableCache remembers tables' definitions until the log shows a statement that may have changed them. Describing
// a table takes three queries, and capture checks all tables every few seconds. The zero value is empty.
type tableCache struct {
	mu     sync.Mutex
	tables map[cdc.TableName]cachedTable
	// forgets counts the calls of forget and doubtAll, so that a definition that was being read during one is not kept.
	forgets uint64
	// next is where in the list of tables the next call of expireSome begins.
	next int
}

type cachedTable struct {
	catalogTable
	// doubted says that the table must be compared with the catalog before it is used.
	doubted bool
}

// expiredPerCall is how many tables are described again at each check although
// the log has shown no change. It shows none for a session that has set sql_log_bin = 0.
const expiredPerCall = 20

// expireSome drops a few of the tables, taking them in turn.
func (c *tableCache) expireSome(names []cdc.TableName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range min(expiredPerCall, len(names)) {
		c.next = (c.next + 1) % len(names)
		delete(c.tables, names[c.next])
	}
}

// get calls load unless it has the table. It keeps only tables that exist and can be read.
func (c *tableCache) get(name cdc.TableName, load func() (catalogTable, error)) (catalogTable, error) {
	c.mu.Lock()
	cached, ok := c.tables[name]
	forgets := c.forgets
	c.mu.Unlock()
	if ok && !cached.doubted {
		return cached.catalogTable, nil
	}
	table, err := load()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && len(table.columns) > 0 && table.selectErr == nil && forgets == c.forgets {
		if c.tables == nil {
			c.tables = map[cdc.TableName]cachedTable{}
		}
		c.tables[name] = cachedTable{catalogTable: table}
	}
	return table, err
}

// earlier returns what the cache has of a table, in doubt or not, for describeAgain.
func (c *tableCache) earlier(name cdc.TableName) mysqlcatalog.Table {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tables[name].Table
}

// doubtAll has every table loaded again. Unlike forget, it keeps them for comparison, since few will have changed.
func (c *tableCache) doubtAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgets++
	for name, table := range c.tables {
		c.tables[name] = cachedTable{table.catalogTable, true}
	}
}

// forget drops a table, and those whose foreign keys name it. An empty Name means all tables of its database, and the zero name all tables.
func (c *tableCache) forget(changed cdc.TableName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgets++
	means := func(part, name string) bool { return part == "" || strings.EqualFold(part, name) }
	maps.DeleteFunc(c.tables, func(name cdc.TableName, table cachedTable) bool {
		return means(changed.Schema, name.Schema) && means(changed.Name, name.Name) ||
			slices.ContainsFunc(table.ForeignKeys, func(key mysqlcatalog.ForeignKey) bool { return strings.EqualFold(key.Parent, changed.Name) })
	})
}

// noticeStatement keeps the cache, and capture's list of tables, up with a statement in the log.
func (r *reader) noticeStatement(tokens []token, effects []effect) {
	begins := func(words ...string) bool { return (&tokenReader{tokens}).accept(words...) }
	changed := begins("CREATE", "TABLE")
	if begins("GRANT") || begins("REVOKE") || begins("FLUSH", "PRIVILEGES") || begins("SET", "DEFAULT", "ROLE") {
		r.source.cache.forget(cdc.TableName{})
		changed = true
	}
	for _, e := range effects {
		if !slices.Contains([]action{truncated, written, temporaryCreated, temporaryDropped, temporaryWritten}, e.action) {
			r.source.cache.forget(e.table)
			changed = true
		}
	}
	if changed {
		r.w.CatalogChanged()
	}
}
