package console

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// updateSQL builds the statement that marks the records. Without records it changes nothing, but needs the same privileges.
func (t *Table) updateSQL(records []Record, autoUpdated []*mysqldb.Column) (string, []any) {
	assignments := []string{fmt.Sprintf("%s = %d", t.status.Of("r"), *t.console.cfg.Statuses.Success)}
	for _, column := range autoUpdated {
		assignments = append(assignments, column.Of("r")+" = "+column.Of("r"))
	}
	guard, args := t.guardSQL(records)
	return fmt.Sprintf("UPDATE %s SET %s WHERE %s", t.joinSQL(), strings.Join(assignments, ", "), guard), args
}

// joinSQL names the table, and for reviews also their products. Any index but the primary key would lock records outside the batch.
func (t *Table) joinSQL() string {
	tables := t.SQL() + " r FORCE INDEX (PRIMARY)"
	if t.Products != nil {
		tables += fmt.Sprintf(" STRAIGHT_JOIN %s p FORCE INDEX (PRIMARY) ON %s = %s",
			t.Products.SQL(), t.Products.ID.Of("p"), t.parent.Of("r"))
	}
	return tables
}

// guardSQL builds a condition for those of the records that are still Crawling and not soft-deleted, with the same time and key.
// It joins each row's id, time and key into one binary string, since the server searches a list of strings quickly.
func (t *Table) guardSQL(records []Record) (string, []any) {
	owner, alias := t.keyOwner()
	inputType := "''"
	if owner.inputType != nil {
		inputType = foldInputTypeSQL(owner.inputType.Of(alias))
	}
	state := strings.Join([]string{
		t.ID.Bytes("r"), "DATE_FORMAT(" + t.UpdatedAt.Of("r") + ", '%Y%m%d%H%i%s.%f')",
		owner.mall.Bytes(alias), inputType, owner.key.Bytes(alias),
	}, ", x'00', ")

	args := make([]any, 2*len(records))
	for i, record := range records {
		queued := t.UpdatedAt.WallClock(record.Queued).Format("20060102150405.000000")
		args[i] = record.ID
		args[len(records)+i] = []byte(strconv.FormatUint(record.ID, 10) + separator + queued + separator + string(record.Key))
	}
	list := "NULL"
	if len(records) > 0 {
		list = mysqldb.List("?", len(records))
	}
	return fmt.Sprintf("%s IN (%s) AND %s AND %s AND CONCAT(%s) IN (%[2]s)",
		t.ID.Of("r"), list, t.crawlingSQL(), owner.softDelete.Live(alias), state), args
}

// autoUpdatedColumns caches the columns declared ON UPDATE CURRENT_TIMESTAMP. An update must assign
// each to itself, or the server changes it. They are read again every ten seconds, as a migration may add one.
type autoUpdatedColumns struct {
	sync.Mutex
	columns []*mysqldb.Column
	read    time.Time
}

func (a *autoUpdatedColumns) expire() {
	a.Lock()
	defer a.Unlock()
	a.read = time.Time{}
}

func (t *Table) autoUpdatedNow(ctx context.Context) ([]*mysqldb.Column, error) {
	t.autoUpdated.Lock()
	defer t.autoUpdated.Unlock()
	if time.Since(t.autoUpdated.read) < 10*time.Second {
		return t.autoUpdated.columns, nil
	}
	described, err := t.console.source.Describe(ctx, t.dataType.Console.Table, "")
	if err != nil {
		return nil, err
	}
	columns := []*mysqldb.Column{t.UpdatedAt}
	for _, column := range described.Columns {
		if column.AutoUpdates && column.Name != t.UpdatedAt.Name {
			columns = append(columns, column)
		}
	}
	if len(described.Columns) > 0 { // a table that is away for a moment has no columns, which must not be cached
		t.autoUpdated.columns, t.autoUpdated.read = columns, time.Now()
	}
	return columns, nil
}
