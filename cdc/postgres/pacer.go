package postgres

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// The server sends each row by itself, and waking us for each costs it more than decoding the row does. So a busy replication
// connection is read with pauses, and one read gets many rows. A quiet one is read without a pause.
const (
	firstPause = time.Millisecond
	// longestPause is for a backlog. It is long enough for the server's TCP to start sending several rows a packet.
	longestPause = 8 * time.Millisecond
	// busyAfter is the number of quick reads from which the connection counts as busy.
	busyAfter = 16
	// worthAPause is the fewest bytes that a pause must gather, or the pauses end.
	worthAPause = 2 << 10
	// backlogBytes is the fewest bytes for each millisecond of a pause that show a backlog.
	backlogBytes = 8 << 10
)

// pacedDial puts a pacer on the socket itself. Above TLS it would gather nothing, since a read there returns one row at most.
func pacedDial(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &pacedConn{Conn: conn, in: bufio.NewReaderSize(&pacer{source: conn}, 256<<10)}, nil
	}
}

type pacedConn struct {
	net.Conn
	// reading guards in, because hangUp may read while pgconn still does in the background.
	reading sync.Mutex
	in      *bufio.Reader
}

func (c *pacedConn) Read(buf []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	return c.in.Read(buf)
}

// pacer waits before each read for as long as its pace says.
type pacer struct {
	source   io.Reader
	pace     pace
	lastRead time.Time
}

func (p *pacer) Read(buf []byte) (int, error) {
	time.Sleep(p.pace.pause - time.Since(p.lastRead))
	n, err := p.source.Read(buf)
	now := time.Now()
	p.pace, p.lastRead = p.pace.after(n, n == len(buf), now.Sub(p.lastRead)), now
	return n, err
}

type pace struct {
	// pause is the least time from one read to the next.
	pause time.Duration
	// quickReads counts the latest reads that followed each other closely and did not fill the buffer.
	quickReads int
}

// after returns the pace that follows a read of n bytes, which ended sinceLast after the one before.
func (p pace) after(n int, filledBuffer bool, sinceLast time.Duration) pace {
	switch {
	case filledBuffer, p.pause > 0 && n < worthAPause, p.pause == 0 && sinceLast > firstPause/4:
		return pace{}
	case p.pause == 0 && p.quickReads+1 < busyAfter:
		return pace{quickReads: p.quickReads + 1}
	case p.pause > 0 && n >= backlogBytes*int(p.pause/time.Millisecond):
		return pace{pause: min(2*p.pause, longestPause)}
	}
	return pace{pause: firstPause}
}
