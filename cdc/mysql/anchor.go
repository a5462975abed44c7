package mysql

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/go-mysql-org/go-mysql/replication"
)

// anchor is a point in one server's binlog files, with enough to recognise it later. Every log position has one:
// the end of the last transaction that was read or, until there is one, the point up to which the log has been read.
//
// A server only appends to a binlog file, and starts a new one whenever it starts. So if the file has the
// same creation time, and the same event ends at the same offset, the server's log is still the one that was read.
type anchor struct {
	// server is server.binlogOwner, or "" in a log position from before tailrace kept anchors.
	server string
	end    coordinates
	// fileCreated is the Unix time of the file's first event.
	fileCreated uint32
	// event is the one that ends there, if known.
	event eventDigest
}

type eventDigest struct {
	size uint32
	hash uint64
}

func digestOf(event *replication.BinlogEvent) eventDigest {
	return eventDigest{event.Header.EventSize, xxhash.Sum64(event.RawData)}
}

// appendTo writes the anchor as "server created size hash file:offset".
func (a anchor) appendTo(text []byte) []byte {
	text = append(text, a.server...)
	for _, number := range [...]uint64{uint64(a.fileCreated), uint64(a.event.size), a.event.hash} {
		text = strconv.AppendUint(append(text, ' '), number, 10)
	}
	text = append(append(text, ' '), a.end.file...)
	return strconv.AppendUint(append(text, ':'), a.end.offset, 10)
}

func parseAnchor(text string) (a anchor, err error) {
	if text == "" {
		return a, nil
	}
	fields := strings.SplitN(text, " ", 5)
	if _, err := fmt.Sscanf(text, "%s %d %d %d", &a.server, &a.fileCreated, &a.event.size, &a.event.hash); err != nil || len(fields) < 5 {
		return a, fmt.Errorf("%q is not a point in a binlog", text)
	}
	a.end, err = parseCoordinates(fields[4])
	return a, err
}

// fetchAnchor returns the anchor that the server's log has at a point now. It reads
// the event there if given its size, and if a request can name its offset, which takes 32 bits.
func (s *Source) fetchAnchor(ctx context.Context, srv server, end coordinates, eventSize uint32) (anchor, error) {
	found := anchor{server: srv.binlogOwner(), end: end}
	from := coordinates{file: end.file}
	withEvent := eventSize > 0 && end.offset <= math.MaxUint32
	if withEvent {
		from.offset = end.offset - uint64(eventSize)
	}
	d := dump{source: s, server: srv, start: requestFrom(from)}
	d.handle = func(event *replication.BinlogEvent) error {
		switch event.Header.EventType {
		case replication.FORMAT_DESCRIPTION_EVENT:
			if found.fileCreated = event.Header.Timestamp; withEvent {
				return nil
			}
		case replication.ROTATE_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT: // the server sends these wherever a dump starts
			return nil
		default:
			found.event = digestOf(event)
		}
		return errStopDump
	}
	err := d.run(ctx)
	return found, err
}

// matches reports whether what fetchAnchor found is this anchor.
func (a anchor) matches(found anchor) bool {
	return found.fileCreated == a.fileCreated && (found.event == a.event || found.event == eventDigest{})
}
