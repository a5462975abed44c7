package mysql

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tailrace/tailrace/cdc"
)

// sameHistory returns a Gap if the stream was read from a server whose past this one does not share.
func sameHistory(ctx context.Context, db *sql.DB, srv server, from logPosition, tx string) error {
	switch from := from.(type) {
	case *filePosition:
		if from.server != srv.identity() {
			return cdc.Gap("the stream was read from server %s and this is %s; only with GTIDs can capture move to another server", from.server, srv.identity())
		}
	case *gtidPosition:
		if from.flavor != srv.flavor() {
			return cdc.Gap("the stream was read from a %s server, and this is %s", from.flavor, srv.flavor())
		}
		published := from.set.String() + "," + tx
		if srv.mariaDB {
			return hasReached(ctx, db, published)
		}
		return hasExecuted(ctx, db, published)
	}
	return nil
}

// hasExecuted covers the transactions of other servers too, where MySQL would check only its own.
func hasExecuted(ctx context.Context, db *sql.DB, set string) error {
	const grace = 2 // seconds for a newly promoted replica to catch up
	var late bool
	if err := db.QueryRowContext(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?)", set, grace).Scan(&late); err != nil || !late {
		return err
	}
	var committing, missing string
	err := db.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_owned, GTID_SUBTRACT(?, @@GLOBAL.gtid_executed)", set).Scan(&committing, &missing)
	switch {
	case err != nil || missing == "":
		return err
	case committing != "":
		return errors.New("waiting for the server to commit transactions that the stream already has")
	}
	return lostTransactions(missing)
}

// hasReached covers domains that MariaDB has never seen, where it would silently skip all up to the position.
func hasReached(ctx context.Context, db *sql.DB, position string) error {
	var state string
	if err := db.QueryRowContext(ctx, "SELECT CONCAT(@@GLOBAL.gtid_binlog_state, ',', @@GLOBAL.gtid_slave_pos)").Scan(&state); err != nil {
		return err
	}
	reached := map[string]uint64{}
	for _, id := range mariaDBGTIDs(state) {
		reached[id.origin] = max(reached[id.origin], id.number)
	}
	for _, id := range mariaDBGTIDs(position) {
		if id.number > reached[id.origin] {
			return lostTransactions(id.String())
		}
	}
	return nil
}

func mariaDBGTIDs(list string) (ids []gtid) {
	for text := range strings.SplitSeq(list, ",") {
		if id, err := parseGTID(gomysql.MariaDBFlavor, text); err == nil { // an empty list has one empty item
			ids = append(ids, id)
		}
	}
	return ids
}

func lostTransactions(which string) error {
	return cdc.Gap("the stream holds transactions that this server does not have (%s), as after a restore or a failover that lost them", which)
}
