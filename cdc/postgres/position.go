package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// A position in the WAL is written as 16/B374D848 on the first timeline, and as 16/B374D848@2 on the second.
// After a failover, the LSN alone could name WAL that the old primary wrote and the new one never had.

// timelines tells which timeline wrote each range of a server's WAL. Every promotion starts a new one.
type timelines struct {
	ended   []endedTimeline // oldest first
	current int32
}

type endedTimeline struct {
	id  int32
	end pglogrepl.LSN
}

// logPosition writes the position just after a record. Where a timeline ends, that record belongs to the old one.
func (t timelines) logPosition(end pglogrepl.LSN) string { return formatPosition(end, t.writerOf(end)) }

// transactionID writes the position where a commit record starts. Where a timeline ends, that record belongs to the new one.
func (t timelines) transactionID(start pglogrepl.LSN) string {
	return formatPosition(start, t.writerOf(start+1))
}

// writerOf returns the timeline that wrote the byte before an LSN.
func (t timelines) writerOf(lsn pglogrepl.LSN) int32 {
	for _, timeline := range t.ended {
		if lsn <= timeline.end {
			return timeline.id
		}
	}
	return t.current
}

func formatPosition(lsn pglogrepl.LSN, timeline int32) string {
	if timeline == 1 {
		return lsn.String()
	}
	return lsn.String() + "@" + strconv.Itoa(int(timeline))
}

func parsePosition(position string) (pglogrepl.LSN, error) {
	lsn, _, _ := strings.Cut(position, "@")
	return pglogrepl.ParseLSN(lsn)
}

// loadTimelines needs a replication connection. It also returns where the server's WAL ends.
func loadTimelines(ctx context.Context, conn *pgconn.PgConn) (timelines, pglogrepl.LSN, error) {
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	t := timelines{current: system.Timeline}
	if err != nil || t.current == 1 {
		return t, system.XLogPos, err
	}
	file, err := pglogrepl.TimelineHistory(ctx, conn, t.current)
	for line := range strings.Lines(string(file.Content)) {
		var (
			id        int32
			high, low uint64
		)
		if _, err := fmt.Sscanf(line, "%d %X/%X", &id, &high, &low); err == nil { // other lines are blank or comments
			t.ended = append(t.ended, endedTimeline{id, pglogrepl.LSN(high<<32 | low)})
		}
	}
	return t, system.XLogPos, err
}
