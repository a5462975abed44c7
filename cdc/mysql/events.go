package mysql

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// eventReader reads the server's answer to a request for the binlog. It leaves each event in the connection's buffer,
// where go-mysql's BinlogSyncer copies it three times and allocates four times, which costs more than decoding a small row.
type eventReader struct {
	conn *client.Conn
	in   *bufio.Reader
	// parser decodes the only two events that we do not: a file's format description, and the move to another file.
	parser *replication.BinlogParser
	// checksummed says that the present file's events end in a CRC-32.
	checksummed bool

	// These are reused for each event.
	event   replication.BinlogEvent
	header  replication.EventHeader
	generic replication.GenericEvent
}

// newEventReader takes over reading from a connection that has no unread answer. It gives up if the server is silent for the timeout.
func newEventReader(conn *client.Conn, timeout time.Duration) *eventReader {
	return &eventReader{conn: conn, in: bufio.NewReaderSize(timedReader{conn.Conn.Conn, timeout}, 512<<10), parser: replication.NewBinlogParser()}
}

// next returns an event that is valid until the next call.
func (r *eventReader) next() (*replication.BinlogEvent, error) {
	payload, err := readPayload(r.in)
	switch {
	case err != nil:
		return nil, err
	case len(payload) > 0 && payload[0] == gomysql.OK_HEADER:
		return r.decode(payload[1:])
	case len(payload) > 0 && payload[0] == gomysql.ERR_HEADER:
		return nil, r.conn.HandleErrorPacket(payload)
	}
	return nil, errors.New("the server has stopped sending it")
}

func (r *eventReader) decode(raw []byte) (*replication.BinlogEvent, error) {
	if r.header.Decode(raw) != nil || int(r.header.EventSize) != len(raw) {
		return nil, errMalformed
	}
	body := raw[replication.EventHeaderSize:]
	if r.checksummed && r.header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
		end := len(raw) - crc32.Size
		if sum := crc32.ChecksumIEEE(raw[:end]); len(body) < crc32.Size || sum != binary.LittleEndian.Uint32(raw[end:]) {
			return nil, checksumError{r.header.EventType, r.header.LogPos, sum, binary.LittleEndian.Uint32(raw[end:])}
		}
		body = body[:len(body)-crc32.Size]
	}
	if r.header.EventType != replication.FORMAT_DESCRIPTION_EVENT && r.header.EventType != replication.ROTATE_EVENT {
		r.generic.Data = body
		r.event = replication.BinlogEvent{RawData: raw, Header: &r.header, Event: &r.generic}
		return &r.event, nil
	}

	event, err := r.parser.Parse(bytes.Clone(raw)) // the parser and the scanner keep a format description
	if err != nil {
		return nil, err
	}
	if format, ok := event.Event.(*replication.FormatDescriptionEvent); ok {
		r.checksummed = format.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32
	}
	return event, nil
}

// checksumError is an event that arrived damaged. Two are equal if they are the same event with the same damage.
type checksumError struct {
	event                   replication.EventType
	end, computed, attached uint32
}

func (e checksumError) Error() string {
	return fmt.Sprintf("the %s that ends at offset %d has a wrong checksum", e.event, e.end)
}

// readPayload returns one message of MySQL's protocol. It comes in packets, each after three bytes
// of length and one of sequence. A packet of the greatest length says that another follows.
func readPayload(in *bufio.Reader) (payload []byte, err error) {
	const headerSize = 4
	for size := gomysql.MaxPayloadLen; size == gomysql.MaxPayloadLen && err == nil; {
		var header []byte
		if header, err = take(in, headerSize); err != nil {
			return nil, err
		}
		if size = int(littleEndian(header[:3])); payload == nil && size <= in.Size() {
			return take(in, size)
		}
		payload = slices.Grow(payload, size)[:len(payload)+size]
		_, err = io.ReadFull(in, payload[len(payload)-size:])
	}
	return payload, err
}

// take reads n bytes without copying them out of the buffer.
func take(in *bufio.Reader, n int) ([]byte, error) {
	data, err := in.Peek(n)
	if err == nil {
		_, err = in.Discard(n)
	}
	return data, err
}

// timedReader gives each read of a connection a time limit of its own.
type timedReader struct {
	conn    net.Conn
	timeout time.Duration
}

func (r timedReader) Read(buf []byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(r.timeout)); err != nil {
		return 0, err
	}
	return r.conn.Read(buf)
}
