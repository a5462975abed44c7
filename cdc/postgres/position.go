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

// position writes an LSN as checkpoints and transaction ids hold it: 16/B374D848, or 16/B374D848@2 on timeline 2.
func (h history) position(lsn pglogrepl.LSN) string {
	timeline := h.current
	for _, fork := range h.forks {
		if lsn <= fork.end {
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
