package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// history tells which timeline wrote each part of the WAL. After a failover, an LSN
// alone could name WAL that the old primary wrote and the new one never had.
type history struct {
	forks   []fork // oldest first
	current int32
}

// fork is where a timeline was left.
type fork struct {
	timeline int32
	end      pglogrepl.LSN
}

// checkpoint names the end of a record, and transaction the start of a commit record. At a fork they differ.
func (h history) checkpoint(end pglogrepl.LSN) string    { return h.position(end, end) }
func (h history) transaction(start pglogrepl.LSN) string { return h.position(start, start+1) }

// position writes an LSN with the timeline whose WAL reaches to another: 16/B374D848, or on timeline 2, 16/B374D848@2.
func (h history) position(lsn, reach pglogrepl.LSN) string {
	timeline := h.current
	for _, fork := range h.forks {
		if reach <= fork.end {
			timeline = fork.timeline
			break
		}
	}
	if timeline == 1 {
		return lsn.String()
	}
	return lsn.String() + "@" + strconv.Itoa(int(timeline))
}

func parsePosition(position string) (pglogrepl.LSN, error) {
	lsn, _, _ := strings.Cut(position, "@")
	return pglogrepl.ParseLSN(lsn)
}

// loadHistory also returns where the server's WAL ends.
func loadHistory(ctx context.Context, conn *pgconn.PgConn) (history, pglogrepl.LSN, error) {
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	h := history{current: system.Timeline}
	if err != nil || h.current == 1 {
		return h, system.XLogPos, err
	}
	file, err := pglogrepl.TimelineHistory(ctx, conn, h.current)
	for line := range strings.Lines(string(file.Content)) {
		var (
			timeline  int32
			high, low uint64
		)
		if _, err := fmt.Sscanf(line, "%d %X/%X", &timeline, &high, &low); err == nil { // others are blank or comments
			h.forks = append(h.forks, fork{timeline, pglogrepl.LSN(high<<32 | low)})
		}
	}
	return h, system.XLogPos, err
}
