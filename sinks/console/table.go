package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// pageSize keeps every read short, so that none holds up a schema change.
const pageSize = 10_000

// Console is the console's database. Records are read from the captured server, which may be a replica, and written to the primary.
type Console struct {
	source, primary *mysqldb.DB
	cfg             *config.Crawl
}

// Open prepares the connections without using them.
func Open(sourceURL string, cfg *config.Crawl) (*Console, error) {
	zones := mysqldb.Zones{Datetime: cfg.ConsoleZone.Location, Timestamp: cfg.ConsoleTimestampZone.Location}
	source, err := mysqldb.Open(sourceURL, zones)
	if err != nil {
		return nil, fmt.Errorf("sources.%s.url: %w", cfg.Console, err)
	}
	primary, err := mysqldb.Open(cfg.ConsoleURL, zones)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("crawl.console_url: %w", err), source.Close())
	}
	return &Console{source: source, primary: primary, cfg: cfg}, nil
}

// Source returns the connections that records are read through.
func (c *Console) Source() *mysqldb.DB { return c.source }

// Close closes the connections.
func (c *Console) Close() error { return errors.Join(c.source.Close(), c.primary.Close()) }

// Table holds the records of one data type. Its SQL calls the table r, and a review's products p.
type Table struct {
	*mysqldb.Table
	UpdatedAt *mysqldb.Column
	// Products is set for reviews, which take their keys from it.
	Products *Table

	console     *Console
	dataType    *config.CrawlType
	crawling    string
	autoUpdated autoUpdatedColumns

	status, mall, inputType, key, parent *mysqldb.Column
	softDelete                           mysqldb.SoftDelete
}

// Table describes a data type's table.
func (c *Console) Table(ctx context.Context, dataType *config.CrawlType) (*Table, error) {
	names := dataType.Console
	described, err := c.source.Describe(ctx, names.Table, "crawl."+dataType.Section+".console")
	if err != nil {
		return nil, err
	}
	t := &Table{Table: described, console: c, dataType: dataType, crawling: strconv.FormatInt(*c.cfg.Statuses.Crawling, 10)}
	t.NeedID()
	t.status = t.Need("status", names.Status, mysqldb.Integer)
	t.UpdatedAt = t.Need("updated_at", names.UpdatedAt, mysqldb.Time)
	t.mall = t.Need("mall", names.Mall, mysqldb.KeyPart)
	t.inputType = t.Need("input_type", names.InputType, mysqldb.KeyPart)
	t.key = t.Need("key", names.Key, mysqldb.KeyPart)
	t.parent = t.Need("parent", names.Parent, mysqldb.Integer)
	t.softDelete = t.SoftDelete(names.DeletedAt)
	t.WantIndex(t.status)
	if t.parent != nil {
		t.Products, err = c.Table(ctx, &c.cfg.Products)
	}
	return t, err
}

// Usable reports whether the table, and for reviews also that of products, has all that the config names.
func (t *Table) Usable() bool { return t.Table.Usable() && (t.Products == nil || t.Products.Usable()) }

// Change is a record as an event shows it. A review's Key is empty. A soft-deleted record has no Key, and is not Crawling.
type Change struct {
	Record
	Crawling, Success bool
}

// Decode reads an event's row.
func (t *Table) Decode(row cdc.Row) (Change, error) {
	image := mysqldb.Image{Row: row}
	status, _ := image.Text(t.status)
	deleted := t.softDelete.Deleted(&image)
	change := Change{
		Record:   Record{ID: image.Uint(t.ID), Queued: image.Instant(t.UpdatedAt)},
		Crawling: status == t.crawling && !deleted,
		Success:  status == strconv.FormatInt(*t.console.cfg.Statuses.Success, 10),
	}
	if t.parent != nil {
		change.Parent = image.Uint(t.parent)
	} else if !deleted {
		columns := t.keyColumns()
		change.Key = keyOf(len(columns), func(i int) (string, bool) { return image.Text(columns[i]) })
	}
	return change, image.Err
}

// keyColumns returns the mall, the key and, if there is one, the input type.
func (t *Table) keyColumns() []*mysqldb.Column {
	if t.inputType == nil {
		return []*mysqldb.Column{t.mall, t.key}
	}
	return []*mysqldb.Column{t.mall, t.key, t.inputType}
}

// keyOf builds a key from the values of the n columns that keyColumns returns. A NULL makes the key empty.
func keyOf(n int, value func(i int) (string, bool)) Key {
	var fields [3]string
	for i := range n {
		var known bool
		if fields[i], known = value(i); !known {
			return ""
		}
	}
	return NewKey(fields[0], FoldInputType(fields[2]), fields[1])
}

// keyOwner returns the table that holds the key, and its alias.
func (t *Table) keyOwner() (*Table, string) {
	if t.Products != nil {
		return t.Products, "p"
	}
	return t, "r"
}

// each visits the records that a WHERE clause selects, each with its status and whether it is soft-deleted.
// A review whose product is missing or soft-deleted has no key.
func (t *Table) each(ctx context.Context, where string, args []any, visit func(record Record, status string, deleted bool)) error {
	columns := []string{t.ID.Value("r"), t.status.Value("r"), t.UpdatedAt.Of("r"), "0", t.softDelete.Live("r")}
	from := t.SQL() + " r"
	if t.Products != nil {
		columns[3] = t.parent.Value("r")
		from += fmt.Sprintf(" LEFT JOIN %s p ON %s = %s AND %s",
			t.Products.SQL(), t.Products.ID.Of("p"), t.parent.Of("r"), t.Products.softDelete.Live("p"))
	}
	owner, alias := t.keyOwner()
	fixed := len(columns)
	for _, column := range owner.keyColumns() {
		columns = append(columns, column.Value(alias))
	}

	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(columns, ", "), from, where)
	err := t.console.source.Each(ctx, query, args, func(row mysqldb.Row) {
		record := Record{ID: row.Uint(0), Queued: row.Instant(2), Parent: row.Uint(3)}
		record.Key = keyOf(len(columns)-fixed, func(i int) (string, bool) { return row.Text(fixed + i) })
		visit(record, row.String(1), row.Uint(4) == 0)
	})
	if err != nil {
		return fmt.Errorf("read %s: %w", t, err)
	}
	return nil
}

// crawlingSQL is the condition for records that are Crawling and not soft-deleted.
func (t *Table) crawlingSQL() string {
	return fmt.Sprintf("%s = %s AND %s", t.status.Of("r"), t.crawling, t.softDelete.Live("r"))
}

// EachCrawling visits the Crawling records, a page at a time.
func (t *Table) EachCrawling(ctx context.Context, visit func(page []Record) error) error {
	where := fmt.Sprintf("%s AND %s >= ? ORDER BY %[2]s LIMIT %d", t.crawlingSQL(), t.ID.Of("r"), pageSize)
	var page []Record
	for next := uint64(0); ; next = page[pageSize-1].ID + 1 {
		page = page[:0]
		if err := t.each(ctx, where, []any{next}, func(record Record, _ string, _ bool) { page = append(page, record) }); err != nil {
			return err
		}
		if err := visit(page); err != nil || len(page) < pageSize {
			return err
		}
	}
}

// Stored is a record as the table holds it now.
type Stored struct {
	Record
	// Deleted says that the record is soft-deleted. Crawling is then false, whatever its Status.
	Crawling, Deleted bool
	// Status is the status's name and number.
	Status string
}

// Fetch returns those of the records that exist, whatever their status.
func (t *Table) Fetch(ctx context.Context, ids []uint64) (map[uint64]Stored, error) {
	found := map[uint64]Stored{}
	for page := range slices.Chunk(ids, pageSize) {
		where := fmt.Sprintf("%s IN (%s)", t.ID.Of("r"), mysqldb.List("?", len(page)))
		err := t.each(ctx, where, mysqldb.Args(page), func(record Record, status string, deleted bool) {
			found[record.ID] = Stored{Record: record, Crawling: status == t.crawling && !deleted, Deleted: deleted, Status: t.statusName(status)}
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (t *Table) statusName(status string) string {
	number, err := strconv.ParseInt(status, 10, 64)
	if err != nil {
		return "NULL"
	}
	if name := t.console.cfg.Statuses.Name(number); name != "" {
		return fmt.Sprintf("%s (%d)", name, number)
	}
	return fmt.Sprintf("unknown (%d)", number)
}

// Count is the number of records that have one status, given by name and number.
type Count struct {
	Status  string `json:"status"`
	Records int64  `json:"records"`
}

// Counts counts the records of each status that occurs, without the soft-deleted ones.
func (t *Table) Counts(ctx context.Context) ([]Count, error) {
	var counts []Count
	query := fmt.Sprintf("SELECT %s, COUNT(*) FROM %s r WHERE %s GROUP BY 1 ORDER BY 1", t.status.Of("r"), t.SQL(), t.softDelete.Live("r"))
	err := t.console.source.Each(ctx, query, nil, func(row mysqldb.Row) {
		records, _ := strconv.ParseInt(row.String(1), 10, 64)
		counts = append(counts, Count{Status: t.statusName(row.String(0)), Records: records})
	})
	return counts, err
}

// InputTypes returns the input types of the Crawling records, as FoldInputType spells them.
func (t *Table) InputTypes(ctx context.Context) ([]string, error) {
	if t.inputType == nil {
		return nil, nil
	}
	var types []string
	query := fmt.Sprintf("SELECT DISTINCT %s FROM %s r WHERE %s AND %[1]s IS NOT NULL LIMIT 20",
		t.inputType.Of("r"), t.SQL(), t.crawlingSQL())
	err := t.console.source.Each(ctx, query, nil, func(row mysqldb.Row) {
		types = append(types, FoldInputType(row.String(0)))
	})
	return types, err
}
