package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
)

// GTIDs and file offsets are only counters. A server that is restored from a backup uses them again for other
// transactions, and will happily send its log from any of them. So before it reads on, a reader proves
// that the log continues the stream:
//
//  1. The server has reached the stream's position.
//  2. If it is the server that was being read, its binlog still has the position's anchor.
//  3. If there is no anchor to go by, as after a failover, or if the stream has events beyond
//     its last checkpoint, the server's log has the stream's last transaction with the same fingerprint.
//
// Where the binlog with the proof has been purged, the reader can only check that the remaining ones do not contradict the stream.

// continuity proves that a server's log continues a stream.
type continuity struct {
	source *Source
	db     *sql.DB
	server server
	from   capture.Resume
	start  readerState
}

// prove returns a gap unless the server can send the log that follows the stream.
func (c continuity) prove(ctx context.Context) error {
	if err := c.checkReached(ctx); err != nil {
		return err
	}
	anchored := c.start.anchor.server == c.server.binlogOwner()
	if anchored {
		if err := c.checkAnchor(ctx); err != nil {
			return err
		}
	}
	if err := c.source.tryDump(ctx, c.server, c.start.position); err != nil {
		return err
	}
	if c.from.Tx != "" || !anchored && c.from.Last.ID != "" {
		return c.checkLastTransaction(ctx)
	}
	return nil
}

func restored(format string, args ...any) error {
	return cdc.Gap("the server was restored or its binlogs were reset: "+format, args...)
}

func (c continuity) checkReached(ctx context.Context) error {
	switch position := c.start.position.(type) {
	case *filePosition:
		if position.server != c.server.identity() {
			return cdc.ProvisionalGap("the stream was read from server %s and this is %s; only with GTIDs can capture move to another server",
				position.server, c.server.identity())
		}
	case *gtidPosition:
		if position.flavor != c.server.flavor() {
			return cdc.ProvisionalGap("the stream was read from a %s server, and this is %s", position.flavor, c.server.flavor())
		}
		published := position.set.String() + "," + c.from.Tx
		if c.server.mariaDB {
			return c.checkMariaDBReached(ctx, published)
		}
		return c.checkExecuted(ctx, published)
	}
	return nil
}

// checkExecuted looks for all of a GTID set. Asked for its log, MySQL would check only the transactions that it made itself.
func (c continuity) checkExecuted(ctx context.Context, set string) error {
	const grace = 2 // seconds for a newly promoted replica to catch up
	var late bool
	if err := c.db.QueryRowContext(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?)", set, grace).Scan(&late); err != nil || !late {
		return err
	}
	var committing, missing string
	err := c.db.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_owned, GTID_SUBTRACT(?, @@GLOBAL.gtid_executed)", set).Scan(&committing, &missing)
	switch {
	case err != nil || missing == "":
		return err
	case committing != "":
		return errors.New("waiting for the server to commit transactions that the stream already has")
	}
	return missingTransactions(missing, strings.Contains(missing, c.server.identity()))
}

// checkMariaDBReached looks for each domain of a position. Asked for a domain that it has never seen, MariaDB would silently skip all up to the position.
func (c continuity) checkMariaDBReached(ctx context.Context, position string) error {
	var state string
	if err := c.db.QueryRowContext(ctx, "SELECT CONCAT(@@GLOBAL.gtid_binlog_state, ',', @@GLOBAL.gtid_slave_pos)").Scan(&state); err != nil {
		return err
	}
	for _, id := range mariaDBGTIDs(position) {
		if !mariaDBIncludes(state, id) {
			return missingTransactions(id.String(), c.server.madeMariaDB(id))
		}
	}
	return nil
}

// missingTransactions returns the gap for transactions that the stream has and the server lacks. own
// says that this server first ran some of them. If not, it may be a replica that is still catching up.
func missingTransactions(which string, own bool) error {
	const cause = "the stream holds transactions that this server does not have (%s), as after a restore or a failover that lost them"
	if own {
		return cdc.Gap(cause, which)
	}
	return cdc.ProvisionalGap(cause, which)
}

func (c continuity) checkAnchor(ctx context.Context) error {
	want := c.start.anchor
	found, err := c.source.fetchAnchor(ctx, c.server, want.end, want.event.size)
	if err != nil && !cdc.IsGap(err) {
		return err
	}
	// The files are listed second, so that a purge in between is seen as one.
	files, listErr := logFiles(ctx, c.db)
	at := slices.IndexFunc(files, func(end coordinates) bool { return end.file == want.end.file })
	switch {
	case listErr != nil:
		return listErr
	case at >= 0 && err == nil && want.matches(found) && !files[at].before(want.end):
		return nil
	case at >= 0:
		return restored("its binlog up to %s is not the one that was read", want.end)
	case len(files) == 0 || baseName(files[0].file) == baseName(want.end.file) && files[0].before(want.end):
		return restored("it has no binlog %s, which was read, though it has earlier ones", want.end.file)
	}
	return c.checkAfterPurge(ctx, files[0].file)
}

// baseName returns "binlog" for "binlog.000042".
func baseName(file string) string { return strings.TrimSuffix(file, path.Ext(file)) }

// checkAfterPurge is for a server that has purged the anchor's file. All that was
// read came before the anchor, so none of it can be in the files that are left.
func (c continuity) checkAfterPurge(ctx context.Context, oldestFile string) error {
	position, ok := c.start.position.(*gtidPosition)
	if !ok { // a file position has the creation time of its own file, which tryDump checks
		return nil
	}
	first, err := c.findTransaction(ctx, requestFrom(coordinates{file: oldestFile}), func(*transaction) bool { return true })
	if cdc.IsGap(err) { // that file was purged too, a moment ago
		return fmt.Errorf("read the oldest binlog: %s", err.Error())
	}
	if err != nil || first == nil || c.from.Tx != "" { // checkLastTransaction has a better proof
		return err
	}
	if position.includes(first.gtid) {
		return restored("transaction %s was read from %s or an earlier binlog, and is now in %s", first.gtid, c.start.anchor.end.file, first.start.file)
	}
	return nil
}

// checkLastTransaction reads the stream's last transaction again. The server must
// have it if it is to be resumed. An earlier one may have been purged, and then proves nothing.
func (c continuity) checkLastTransaction(ctx context.Context) error {
	last, resumed := c.from.Last, c.from.Tx != ""
	last.ID = cmp.Or(c.from.Tx, last.ID) // an old stream may have no more than the id
	request, isLast, err := c.seekLast(ctx, last.ID)
	if err != nil {
		return err
	}
	found, err := c.findTransaction(ctx, request, isLast)
	switch {
	case !resumed && (cdc.IsGap(err) || err == nil && found == nil):
		return nil
	case err != nil:
		return err
	case found == nil:
		return restored("the stream ends in transaction %s, which its binlog does not have", c.from.Tx)
	case !c.isSame(found, last):
		return restored("the stream's last transaction, %s, is not the one that has this id in the binlog", last.ID)
	}
	return nil
}

// seekLast returns the request for a log that begins with the stream's last transaction, and a test that recognises it.
func (c continuity) seekLast(ctx context.Context, id string) (dumpRequest, func(*transaction) bool, error) {
	position, byGTID := c.start.position.(*gtidPosition)
	if !byGTID {
		start, err := parseCoordinates(id)
		return requestFrom(start), func(tx *transaction) bool { return !tx.start.before(start) }, err
	}
	wanted, err := parseGTID(position.flavor, id)
	set := position.set.String()
	switch {
	case err != nil || id == c.from.Tx: // the position is just before it already
	case c.server.mariaDB:
		set = mariaDBPositionBefore(set, wanted)
	default:
		err = c.db.QueryRowContext(ctx, "SELECT GTID_SUBTRACT(?, ?)", set, id).Scan(&set)
	}
	if err != nil {
		return nil, nil, err
	}
	if position, err = newGTIDPosition(position.flavor, set); err != nil {
		return nil, nil, err
	}
	request, _ := position.start()
	return request, func(tx *transaction) bool { return tx.gtid == wanted }, nil
}

func (c continuity) isSame(found *transaction, last capture.Transaction) bool {
	switch {
	case found.gtid.String() != last.ID && found.start.String() != last.ID:
		return false
	case last.Fingerprint != "":
		return found.fingerprint() == last.Fingerprint
	case c.server.mariaDB && !c.server.madeMariaDB(found.gtid): // a MariaDB replica logs a commit time of its own
		return true
	}
	// The stream is from before tailrace kept fingerprints.
	return last.Committed.IsZero() || found.committed.UnixMilli() == last.Committed.UnixMilli()
}

// findTransaction returns the first transaction that passes a test, or nil if the log ends without one.
// It reads no more of the transaction than it takes to know its fingerprint.
func (c continuity) findTransaction(ctx context.Context, request dumpRequest, test func(*transaction) bool) (found *transaction, err error) {
	end, err := c.server.logEnd(ctx, c.db)
	if err != nil {
		return nil, err
	}
	s := &scanner{layouts: newLayouts(c.source.settings, c.db, c.server)}
	s.onEnd = func(tx *transaction) error {
		if !test(tx) {
			return nil
		}
		found = tx
		return errStopDump
	}
	d := dump{source: c.source, server: c.server, start: request}
	d.handle = func(event *replication.BinlogEvent) error {
		switch err := s.scan(ctx, event); {
		case err != nil:
			return err
		case s.tx != nil && s.tx.originTime != 0:
			return s.onEnd(s.tx)
		case s.tx == nil && !s.at.before(end.coordinates):
			return errStopDump
		}
		return nil
	}
	err = d.run(ctx)
	return found, err
}

// madeMariaDB reports whether a transaction is known to have first run on this server.
func (s server) madeMariaDB(id gtid) bool {
	return strings.HasSuffix(id.origin, "-"+s.identity()+"-") && !s.isGaleraNode()
}

func mariaDBGTIDs(list string) (ids []gtid) {
	for text := range strings.SplitSeq(list, ",") {
		if id, err := parseGTID(gomysql.MariaDBFlavor, text); err == nil { // an empty list has one empty item
			ids = append(ids, id)
		}
	}
	return ids
}

// mariaDBIncludes reports whether a list of GTIDs has this one, or a later one of the same domain and server.
func mariaDBIncludes(list string, id gtid) bool {
	return slices.ContainsFunc(mariaDBGTIDs(list), func(other gtid) bool { return other.origin == id.origin && other.number >= id.number })
}

// mariaDBPositionBefore moves a position back to just before a transaction. It guesses that the same
// server made the transaction before that one. If it did not, the server refuses the position.
func mariaDBPositionBefore(position string, id gtid) string {
	var list []string
	domain, _, _ := strings.Cut(id.origin, "-")
	for _, other := range mariaDBGTIDs(position) {
		if !strings.HasPrefix(other.origin, domain+"-") {
			list = append(list, other.String())
		}
	}
	if id.number > 1 {
		list = append(list, gtid{id.origin, id.number - 1}.String())
	}
	return strings.Join(list, ",")
}
