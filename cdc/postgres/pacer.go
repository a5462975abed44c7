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

// pacer reads a busy connection in gulps. The server sends each row by itself, and waking a reader
// for each costs it more than decoding does. A few rows at a time are still read at once.
type pacer struct {
	source io.Reader
	// sips counts the reads in a row that followed each other closely and did not fill the buffer.
	sips int
	last time.Time
}

func (p *pacer) Read(buf []byte) (int, error) {
	const (
		gulp       = time.Millisecond
		sipsToGulp = 16
		sipBytes   = 2 << 10
	)
	gulping := p.sips >= sipsToGulp
	if gulping {
		time.Sleep(gulp)
	}
	n, err := p.source.Read(buf)
	switch now := time.Now(); {
	case n == len(buf), gulping && n < sipBytes, !gulping && now.Sub(p.last) > gulp/4:
		p.sips, p.last = 0, now
	default:
		p.sips, p.last = p.sips+1, now
	}
	return n, err
}
