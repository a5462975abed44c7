package mysql

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/lib/clock"
	"github.com/tailrace/tailrace/internal/lib/mysqlcatalog"
)

// The server logs a commit before queries can see it. The delay lasts as long as the disk or a semi-synchronous replica
// takes. A snapshot that read a row during it would publish the old value after the new one, or would miss the
// row if the reader started after the commit. Each kind of server has its own way to wait this out without a lock.

const (
	// visibilityTimeout is how long a chunk holds up the log before it tries again later.
	visibilityTimeout = 250 * time.Millisecond
	visibilityPoll    = 2 * time.Millisecond

	beginSnapshot = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
)

// beginVisible starts a read-only transaction that sees every commit before the reader's position.
func (r *reader) beginVisible(ctx context.Context, conn *sql.Conn) error {
	if r.server.mariaDB {
		_, err := r.server.beginVisibleMariaDB(ctx, conn)
		return err
	}
	set, byGTID, err := r.publishedGTIDs()
	if err == nil && set != "" {
		err = awaitExecuted(ctx, conn, set)
	}
	if err == nil && !byGTID {
		err = r.server.awaitAnonymous(ctx, conn)
	}
	if err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, beginSnapshot)
	return err
}

// publishedGTIDs returns the transactions to wait for, and whether those are all that the stream holds.
// They are not if the stream uses file positions, as it goes on doing when GTIDs are turned on later.
func (r *reader) publishedGTIDs() (set string, complete bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p, ok := r.state.position.(*gtidPosition); ok {
		all, err := p.all()
		return all.String(), true, err
	}
	if r.latest == (gtid{}) {
		return "", false, nil
	}
	return r.latest.String(), false, nil
}

// awaitExecuted waits for a set of GTIDs. MySQL adds one to gtid_executed only after its commit is visible.
func awaitExecuted(ctx context.Context, conn *sql.Conn, set string) error {
	return poll(ctx, func() (visible bool, err error) {
		err = conn.QueryRowContext(ctx, "SELECT GTID_SUBSET(?, @@GLOBAL.gtid_executed)", set).Scan(&visible)
		return visible, err
	})
}

// beginVisibleMariaDB starts transactions until one sees all that is logged now. MariaDB tells each which point in the log it sees.
func (s server) beginVisibleMariaDB(ctx context.Context, conn *sql.Conn) (seen coordinates, err error) {
	end, err := s.logEnd(ctx, conn)
	if err != nil {
		return seen, err
	}
	err = poll(ctx, func() (bool, error) {
		if _, err := conn.ExecContext(ctx, beginSnapshot); err != nil {
			return false, err
		}
		status, err := showValues(ctx, conn, "SHOW STATUS LIKE 'Binlog_snapshot_%'")
		if err != nil {
			return false, err
		}
		seen, err = parseCoordinates(status["binlog_snapshot_file"] + ":" + status["binlog_snapshot_position"])
		return !seen.before(end.coordinates), err
	})
	return seen, err
}

// awaitAnonymous waits for everything that has been logged so far, on MySQL without GTIDs.
//
// The server counts the transactions that are logged but not yet committed, and commits them in the log's order.
// If it counts 3, and 3 or more have been logged since the call began, then all earlier ones have committed.
func (s server) awaitAnonymous(ctx context.Context, conn *sql.Conn) error {
	end, err := s.logEnd(ctx, conn)
	if err != nil {
		return err
	}
	counted, later := end.coordinates, 0
	return poll(ctx, func() (bool, error) {
		status, err := showValues(ctx, conn, "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
		if err != nil {
			return false, err
		}
		underWay, err := strconv.Atoi(status["ongoing_anonymous_transaction_count"])
		if err != nil || underWay <= later {
			return true, err
		}
		var eventType string
		skipped := new(sql.RawBytes)
		return false, mysqlcatalog.EachRow(ctx, conn, "SHOW BINLOG EVENTS IN ? FROM ? LIMIT 2000", []any{counted.file, counted.offset},
			[]any{skipped, skipped, &eventType, skipped, &counted.offset}, func() {
				if eventType == "Anonymous_Gtid" {
					later++
				}
			})
	})
}

// poll returns capture.ErrNotVisible if the condition does not come true soon.
func poll(ctx context.Context, visible func() (bool, error)) error {
	for deadline := time.Now().Add(visibilityTimeout); time.Now().Before(deadline); {
		if ok, err := visible(); ok || err != nil {
			return err
		}
		if err := clock.Sleep(ctx, visibilityPoll); err != nil {
			return err
		}
	}
	return capture.ErrNotVisible
}
