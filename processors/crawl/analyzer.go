package crawl

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/sinks/console"
)

const (
	// lookUpSize is the most keys in one query.
	lookUpSize = 1000
	// scanSize is how many ids one query of a scan covers. A longer query could hold up a schema change.
	scanSize = 100_000
	// lookUpCost is about how many rows a scan reads in the time of one look-up.
	lookUpCost = 20
)

// analyzerTable reads the crawled rows of one data type. Its SQL calls the table a.
type analyzerTable struct {
	*mysqldb.Table
	db         *mysqldb.DB
	temporary  bool
	softDelete mysqldb.SoftDelete

	crawledAt, mall, inputType *mysqldb.Column
	inputs                     []input
	// selected lists the columns of every query: crawledAt, then those that keys are made of.
	selected []*mysqldb.Column
	// malls holds the result of someMalls.
	malls []string
}

// input says which column a record's value is compared with. Its inputType is spelled
// as console.FoldInputType does, and is empty for the data types that have none.
type input struct {
	inputType string
	column    *mysqldb.Column
}

// crawlVisitor receives a row's key and crawl time. If the table has no input type column, a row has one key for each input type.
type crawlVisitor func(key console.Key, crawled mysqldb.Instant)

func describeAnalyzer(ctx context.Context, db *mysqldb.DB, settings *config.CrawlType) (*analyzerTable, error) {
	names := settings.Analyzer
	described, err := db.Describe(ctx, names.Table, "crawl."+settings.Section+".analyzer")
	if err != nil {
		return nil, err
	}
	t := &analyzerTable{Table: described, db: db, temporary: *names.Temporary}
	t.crawledAt = t.Need("crawled_at", names.CrawledAt, mysqldb.Time)
	t.mall = t.Need("mall", names.Mall, mysqldb.KeyPart)
	t.softDelete = t.SoftDelete(names.DeletedAt)
	t.selected = []*mysqldb.Column{t.crawledAt, t.mall}
	if t.inputType = t.Need("input_type", *names.InputType, mysqldb.KeyPart); t.inputType != nil {
		t.selected = append(t.selected, t.inputType)
	}

	if names.Key != "" {
		t.inputs = []input{{column: t.Need("key", names.Key, mysqldb.KeyPart)}}
	}
	for _, inputType := range slices.Sorted(maps.Keys(names.Inputs)) {
		column := t.Need("inputs."+inputType, names.Inputs[inputType], mysqldb.KeyPart)
		t.inputs = append(t.inputs, input{console.FoldInputType(inputType), column})
	}
	for _, in := range t.inputs {
		if !slices.Contains(t.selected, in.column) {
			t.selected = append(t.selected, in.column)
			t.WantIndex(t.mall, in.column)
		}
	}
	return t, nil
}

// column returns what a record of this input type is compared with, or nil for an unknown type.
func (t *analyzerTable) column(inputType string) *mysqldb.Column {
	for _, in := range t.inputs {
		if in.inputType == inputType {
			return in.column
		}
	}
	return nil
}

// keys visits the keys of a row. text gives the row's value in a column, and false for NULL.
func (t *analyzerTable) keys(text func(*mysqldb.Column) (string, bool), crawled mysqldb.Instant, visit crawlVisitor) {
	mall, ok := text(t.mall)
	if !ok || crawled == mysqldb.NoTime {
		return
	}
	var inputType string
	if t.inputType != nil {
		inputType, _ = text(t.inputType)
		inputType = console.FoldInputType(inputType)
	}
	for _, in := range t.inputs {
		if t.inputType != nil && in.inputType != inputType {
			continue
		}
		if value, ok := text(in.column); ok {
			visit(console.NewKey(mall, in.inputType, value), crawled)
		}
	}
}

// decode visits the keys of an event's row, unless it is absent or soft-deleted.
func (t *analyzerTable) decode(row cdc.Row, visit crawlVisitor) error {
	if row == "" {
		return nil
	}
	image := mysqldb.Image{Row: row}
	if !t.softDelete.Deleted(&image) {
		t.keys(image.Text, image.Instant(t.crawledAt), visit)
	}
	return image.Err
}

// query reads the selected columns, and after them 1 for a live row or 0 for a soft-deleted one.
func (t *analyzerTable) query(ctx context.Context, where string, args []any, visit func(mysqldb.Row)) error {
	columns := make([]string, len(t.selected))
	for i, column := range t.selected {
		columns[i] = column.Value("a")
	}
	query := fmt.Sprintf("SELECT %s, %s FROM %s a WHERE %s", strings.Join(columns, ", "), t.softDelete.Live("a"), t.SQL(), where)
	if err := t.db.Each(ctx, query, args, visit); err != nil {
		return fmt.Errorf("read %s: %w", t, err)
	}
	return nil
}

// textOf adapts a row that query has read for keys.
func (t *analyzerTable) textOf(row mysqldb.Row) func(*mysqldb.Column) (string, bool) {
	return func(column *mysqldb.Column) (string, bool) { return row.Text(slices.Index(t.selected, column)) }
}

// since visits the selected live rows that may have been crawled after a time. The caller compares the times exactly.
// The condition here only saves traffic, and starts two hours early in case daylight saving time has ended.
func (t *analyzerTable) since(ctx context.Context, earliest mysqldb.Instant, where string, args []any, visit crawlVisitor) error {
	where = fmt.Sprintf("(%s) AND %s AND %s >= ?", where, t.softDelete.Live("a"), t.crawledAt.Of("a"))
	start := t.crawledAt.WallClock(earliest).Add(-2 * time.Hour)
	return t.query(ctx, where, append(args, start.Format(time.DateTime)), func(row mysqldb.Row) {
		t.keys(t.textOf(row), row.Instant(0), visit)
	})
}

// lookUp visits every row that verifies one of the records, and some that do not:
// the server compares by collation.
func (t *analyzerTable) lookUp(ctx context.Context, records []console.Record, visit crawlVisitor) error {
	for page := range slices.Chunk(records, lookUpSize) {
		page = slices.DeleteFunc(slices.Clone(page), func(record console.Record) bool { return !record.Matchable() })
		earliest := never
		for _, record := range page {
			earliest = min(earliest, record.Queued)
		}
		for where, args := range t.withKeysOf(page) {
			if err := t.since(ctx, earliest, where, args, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// withKeysOf yields conditions, one for each key column, that together select the rows with the records' keys.
func (t *analyzerTable) withKeysOf(records []console.Record) iter.Seq2[string, []any] {
	values := map[*mysqldb.Column]map[string][]any{}
	for _, record := range records {
		mall, inputType, value := record.Key.Fields()
		column := t.column(inputType)
		if column == nil || record.Key == "" {
			continue
		}
		if values[column] == nil {
			values[column] = map[string][]any{}
		}
		values[column][mall] = append(values[column][mall], value)
	}
	return func(yield func(string, []any) bool) {
		for column, byMall := range values {
			if !yield(t.among(column, byMall)) {
				return
			}
		}
	}
}

// among returns a condition that selects, for each mall, the rows with one of its values.
func (t *analyzerTable) among(column *mysqldb.Column, byMall map[string][]any) (where string, args []any) {
	var terms []string
	for mall, values := range byMall {
		terms = append(terms, fmt.Sprintf("%s = %s AND %s IN (%s)",
			t.mall.Of("a"), t.mall.Placeholder(), column.Of("a"), mysqldb.List(column.Placeholder(), len(values))))
		args = append(append(args, mall), values...)
	}
	return strings.Join(terms, " OR "), args
}

// scanRanges divides the table's ids into ranges for scan, and returns the first id of each.
// It returns none if looking up this many records is quicker than reading the whole table.
func (t *analyzerTable) scanRanges(ctx context.Context, records int) (starts []int64, err error) {
	if t.ID == nil || records <= lookUpSize {
		return nil, nil
	}
	// A float can hold both signed and unsigned ids. If they are too large for it to hold exactly, look-ups are used.
	const exact = 1 << 53
	var first, last sql.NullFloat64
	bounds := fmt.Sprintf("SELECT MIN(%[1]s), MAX(%[1]s) FROM %s a", t.ID.Of("a"), t.SQL())
	if err := t.db.QueryRowContext(ctx, bounds).Scan(&first, &last); err != nil {
		return nil, fmt.Errorf("read %s: %w", t, err)
	}
	if last.Float64-first.Float64 > float64(records*lookUpCost) || max(last.Float64, -first.Float64) >= exact {
		return nil, nil
	}
	for id := int64(first.Float64); id <= int64(last.Float64); id += scanSize {
		starts = append(starts, id)
	}
	return starts, nil
}

// scan visits the rows of one range that may have been crawled after a time.
func (t *analyzerTable) scan(ctx context.Context, start int64, earliest mysqldb.Instant, visit crawlVisitor) error {
	return t.since(ctx, earliest, t.ID.Of("a")+" BETWEEN ? AND ?", []any{start, start + scanSize - 1}, visit)
}
