package postgres

import (
	"bufio"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// pacedFrontend is a pgconn.BuildFrontendFunc for the replication connection.
func pacedFrontend(r io.Reader, w io.Writer) *pgproto3.Frontend {
	return pgproto3.NewFrontend(bufio.NewReaderSize(&pacer{source: r}, 256<<10), w)
}

// pacer pauses for a millisecond before each read of a busy connection, so that one read gets many rows. The server sends each
// row by itself, and waking us for each costs it more than decoding the row does. A quiet connection is read without a pause.
type pacer struct {
	source io.Reader
	// quickReads counts the latest reads that followed each other closely and did not fill the buffer.
	quickReads int
	lastRead   time.Time
}

func (p *pacer) Read(buf []byte) (int, error) {
	const (
		pause = time.Millisecond
		// busyAfter is the number of quick reads from which the connection counts as busy.
		busyAfter = 16
		// worthAPause is the fewest bytes that a pause must gather, or the pauses end.
		worthAPause = 2 << 10
	)
	busy := p.quickReads >= busyAfter
	if busy {
		time.Sleep(pause)
	}
	n, err := p.source.Read(buf)
	switch now := time.Now(); {
	case n == len(buf), busy && n < worthAPause, !busy && now.Sub(p.lastRead) > pause/4:
		p.quickReads, p.lastRead = 0, now
	default:
		p.quickReads, p.lastRead = p.quickReads+1, now
	}
	return n, err
}
