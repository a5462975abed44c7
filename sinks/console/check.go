package console

import (
	"context"
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

// CheckWritable finds out whether Mark would be allowed, by running its statement on no records.
func (t *Table) CheckWritable(ctx context.Context) ([]cdc.Finding, error) {
	var readOnly, account string
	if err := t.console.primary.QueryRowContext(ctx, "SELECT @@read_only, CURRENT_USER()").Scan(&readOnly, &account); err != nil {
		return nil, fmt.Errorf("connect to the console's primary: %w", err)
	}
	const namePrimary = "name the writable primary in crawl.console_url"
	// An administrator may write in spite of read_only, but should not write to a replica.
	if readOnly != "0" && readOnly != "OFF" {
		return []cdc.Finding{{Problem: "the server that crawl statuses would be written to is read-only", Fix: namePrimary}}, nil
	}

	_, err := t.update(ctx, nil)
	if cause := mysqldb.CauseOf(err); cause == mysqldb.Outage || cause == mysqldb.Locked {
		return nil, err
	}
	finding := cdc.Finding{Problem: fmt.Sprintf("%s cannot be updated: %v", t, err), Fix: "remove that cause, or " + namePrimary}
	if mysqldb.IsAccessError(err) {
		finding.Fix, err = t.grantSQL(ctx, account)
		return []cdc.Finding{finding}, err
	}
	return []cdc.Finding{finding}, nil
}

// grantSQL returns the GRANT of the fewest privileges with which an account, written user@host, can mark records.
func (t *Table) grantSQL(ctx context.Context, account string) (string, error) {
	autoUpdated, err := t.autoUpdatedNow(ctx)
	columns := []string{mysqlurl.Quote(t.status.Name)}
	for _, column := range autoUpdated {
		columns = append(columns, mysqlurl.Quote(column.Name))
	}
	return fmt.Sprintf("GRANT SELECT, UPDATE (%s) ON %s TO %s;",
		strings.Join(columns, ", "), t.SQL(), mysqlurl.QuoteAccount(account)), err
}
