package mysql

import (
	"context"
	"errors"
)

// RESET BINARY LOGS, which is run before a backup is loaded, does not end a reader's connection
// to the binlog. The server goes on watching the file that it has deleted: it sends heartbeats,
// no changes, and perhaps later the next file of the new log. So a reader proves its anchor again
// whenever it sees a sign of that. A proof takes a connection, and a line in MariaDB's error log.

// progress is how far a reader has come, as a point in the server's files and as a log position.
type progress struct {
	at          coordinates
	logPosition string
}

// resetWatch is what a reader keeps from one inspection of the server's log to the next.
type resetWatch struct {
	last progress
	// provenAt is the point at which the reader last stood still and was found to be merely slow.
	provenAt coordinates
}

// observe takes in the reader's progress and the end of the server's log, which must have
// been read in that order. It returns the log position that has to be proved again, or "".
func (w *resetWatch) observe(now progress, end coordinates) string {
	last := w.last
	w.last = now
	switch {
	case now.at.file != last.at.file: // the new position may be one in the new log
		return last.logPosition
	case end.before(now.at):
		return now.logPosition
	case now.at == last.at && now.at.before(end) && now.at != w.provenAt:
		w.provenAt = now.at
		return now.logPosition
	}
	return ""
}

// ruleOutReset returns a gap if the server's log is no longer the one that is being read.
func (r *reader) ruleOutReset(ctx context.Context, now progress, end coordinates) error {
	if now.at.file == "" { // nothing has been read yet
		return nil
	}
	var err error
	if doubted := r.resets.observe(now, end); doubted != "" {
		c := continuity{source: r.source, db: r.db, server: r.server}
		if c.start, err = parseReaderState(doubted, ""); err == nil && c.start.anchor.server == r.binlogOwner {
			err = c.checkAnchor(ctx)
		}
	}
	if err == nil && end.before(now.at) {
		return errors.New("the server's binlog ends before the point that has been read")
	}
	return err
}
