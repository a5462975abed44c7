package mysql

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"
	"github.com/klauspost/compress/zstd"

	"github.com/tailrace/tailrace/cdc"
)

// scanner groups the events of a dump into transactions, and picks out the changes of captured tables.
type scanner struct {
	tables  tableSet
	layouts *layouts
	// skipTo is the point before which events are ignored. A dump cannot always start exactly where it is needed.
	skipTo coordinates

	// onChange is called for each change of a captured table, whose rows are valid only during
	// the call. onEnd is called when the transaction ends, however that is.
	onChange func(*transaction, change) error
	onEnd    func(*transaction) error
	// onIdle, if set, is called after each event that is outside any transaction, such as a heartbeat.
	onIdle func() error
	// onStatement, if set, is called for each statement of a user, whatever tables it concerns.
	onStatement func([]token, []effect)
	// allRenames has onChange called for every table that is renamed, since a pattern may come to match it.
	allRenames bool

	// last is the latest event, at is where it ends, and fileCreated is the Unix time at which its file was created.
	at          coordinates
	fileCreated uint32
	last        *replication.BinlogEvent
	// format is the file's format description event.
	format    []byte
	temporary temporaryTables
	tx        *transaction
	// mapped holds the layouts of the transaction's tables, by the numbers that rows events use. A table that is not captured has nil.
	mapped map[int]*layout
	// sid and origin cache the last GTID's server UUID and its text, since the next one usually has the same.
	sid      uuid.UUID
	origin   string
	unpacker *zstd.Decoder
	// indirect caches what loadIndirectWriters found, by database.
	indirect map[string][]indirectWriter
}

// scan takes the dump's next event.
func (s *scanner) scan(ctx context.Context, event *replication.BinlogEvent) error {
	header := event.Header
	s.last = event
	switch e := event.Event.(type) {
	case *replication.RotateEvent:
		// A transaction that is still open was cut short by a crash, and never committed.
		s.at, s.fileCreated, s.tx = coordinates{string(e.NextLogName), e.Position}, 0, nil
	case *replication.FormatDescriptionEvent:
		s.format, s.fileCreated = event.RawData, header.Timestamp
		s.move(header)
		if serverStarted := e.CreateTimestamp != 0; serverStarted {
			s.temporary.removeServer(header.ServerID)
			s.temporary.save(s.tables)
		}
	case *replication.GenericEvent:
		s.move(header)
		if !s.skipTo.before(s.at) {
			break
		}
		inTransaction := s.tx != nil
		if err := s.event(ctx, header, e.Data); err != nil || inTransaction {
			return s.gapIfMalformed(err)
		}
	}
	if s.tx != nil || s.onIdle == nil {
		return nil
	}
	return s.onIdle()
}

// move sets s.at to the end of an event.
func (s *scanner) move(header *replication.EventHeader) {
	if header.LogPos != 0 {
		s.at.moveTo(header.LogPos)
	} else if s.tx != nil || s.at.before(s.skipTo) { // MariaDB 11.4 leaves the offset out inside a transaction
		s.at.offset += uint64(header.EventSize)
	}
}

func (s *scanner) gapIfMalformed(err error) error {
	if errors.Is(err, errMalformed) {
		return cdc.Gap("the binlog cannot be read at %s: %v", s.at, err)
	}
	return err
}

func (s *scanner) event(ctx context.Context, header *replication.EventHeader, body []byte) error {
	switch header.EventType {
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT:
		return s.beginMySQL(header, body)
	case replication.MARIADB_GTID_EVENT:
		return s.beginMariaDB(header, body)
	case replication.INCIDENT_EVENT:
		return cdc.Gap("the server noted at %s that it failed to log some changes", s.at)
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2, replication.STOP_EVENT,
		replication.PREVIOUS_GTIDS_EVENT, replication.MARIADB_GTID_LIST_EVENT,
		replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
		return nil
	}
	switch {
	case s.tx != nil:
		return s.transactionEvent(ctx, header, body)
	case isIgnorable(header):
		return nil
	}
	return cdc.Gap("the binlog has an event of type %d outside any transaction at %s", header.EventType, s.at)
}

func (s *scanner) transactionEvent(ctx context.Context, header *replication.EventHeader, body []byte) error {
	switch header.EventType {
	case replication.TABLE_MAP_EVENT:
		s.tx.noteOrigin(header)
		return s.mapTable(ctx, body)
	case replication.XID_EVENT:
		return s.end(committed)
	case replication.XA_PREPARE_LOG_EVENT:
		if onePhase := bytes.HasPrefix(body, []byte{1}); onePhase {
			return s.end(committed)
		}
		return s.end(xaPrepared)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT, replication.EXECUTE_LOAD_QUERY_EVENT:
		s.tx.noteOrigin(header)
		return s.query(ctx, header, body)
	case replication.TRANSACTION_PAYLOAD_EVENT:
		return s.unpack(ctx, body)
	case replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.VIEW_CHANGE_EVENT, replication.TRANSACTION_CONTEXT_EVENT:
		return nil
	}
	if format, ok := rowsFormats[header.EventType]; ok {
		return s.rows(format, body)
	}
	if isIgnorable(header) {
		return nil
	}
	return cdc.Gap("the binlog has an event of unknown type %d at %s, which may hold changes", header.EventType, s.at)
}

// isIgnorable reports whether an event is known to hold no change, inside a transaction or between two.
func isIgnorable(header *replication.EventHeader) bool {
	const auroraFirst, auroraSecond = 100, 101 // Amazon Aurora writes these for its own use
	switch header.EventType {
	case replication.IGNORABLE_EVENT, replication.ROWS_QUERY_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT, auroraFirst, auroraSecond:
		return true
	}
	return header.Flags&replication.LOG_EVENT_IGNORABLE_F != 0
}

func (s *scanner) begin(header *replication.EventHeader, id gtid) {
	s.tx = &transaction{
		gtid:      id,
		start:     coordinates{s.at.file, s.at.offset - uint64(header.EventSize)},
		committed: time.Unix(int64(header.Timestamp), 0),
	}
	if s.mapped == nil {
		s.mapped = map[int]*layout{}
	}
	clear(s.mapped)
}

// decodeGTID reports false for a malformed body, on which go-mysql may panic.
func decodeGTID(event *replication.GtidTaggedLogEvent, eventType replication.EventType, body []byte) (ok bool) {
	defer func() { _ = recover() }()
	if eventType == replication.GTID_TAGGED_LOG_EVENT {
		return event.Decode(body) == nil && len(event.SID) == replication.SidLength
	}
	return event.GTIDEvent.Decode(body) == nil
}

func (s *scanner) beginMySQL(header *replication.EventHeader, body []byte) error {
	var event replication.GtidTaggedLogEvent
	if !decodeGTID(&event, header.EventType, body) {
		return errMalformed
	}
	if sid := uuid.UUID(event.SID); sid != s.sid || s.origin == "" {
		s.sid, s.origin = sid, sid.String()+":"
	}
	id := gtid{s.origin, uint64(event.GNO)}
	if tag := event.Tag.String(); tag != "" {
		id.origin += tag + ":"
	}
	if header.EventType == replication.ANONYMOUS_GTID_EVENT {
		id = gtid{}
	}
	s.begin(header, id)
	if micros := cmp.Or(event.OriginalCommitTimestamp, event.ImmediateCommitTimestamp); micros != 0 {
		s.tx.committed = time.UnixMicro(int64(micros))
	}
	s.tx.originTime = event.OriginalCommitTimestamp
	return nil
}

func (s *scanner) beginMariaDB(header *replication.EventHeader, body []byte) error {
	in := input{rest: body}
	number, domain, flags := littleEndian(in.take(8)), in.int(4), in.int(1)
	s.begin(header, gtid{fmt.Sprintf("%d-%d-", domain, header.ServerID), number})
	s.tx.open = flags&replication.BINLOG_MARIADB_FL_STANDALONE == 0
	return in.err()
}

func (s *scanner) end(result outcome) error {
	tx := s.tx
	tx.outcome, s.tx = result, nil
	return s.onEnd(tx)
}

func (s *scanner) mapTable(ctx context.Context, body []byte) (err error) {
	in := input{rest: body}
	id := in.int(tableIDSize)
	in.take(2) // flags
	schema := in.take(in.int(1))
	in.take(1) // a zero byte
	table := in.take(in.int(1))
	s.mapped[id] = nil
	if name, ok := s.tables.find(schema, table); ok {
		s.mapped[id], err = s.layouts.get(ctx, name, s.format, body)
	}
	return cmp.Or(in.err(), err)
}

// noTable is the table number of a rows event that has no rows, and only marks the end of a statement.
const noTable = 1<<24 - 1

func (s *scanner) rows(format rowsFormat, body []byte) error {
	in := input{rest: body}
	id := in.int(tableIDSize)
	s.tx.steps++
	switch table, ok := s.mapped[id]; {
	case table != nil:
		return s.onChange(s.tx, change{step: s.tx.steps, layout: table, format: format, rows: body})
	case ok, id&noTable == noTable:
		return nil
	}
	return errMalformed
}

// maxEventSize is the size of the largest event: the highest value of max_allowed_packet.
const maxEventSize = 1 << 30

// unpack reads a compressed transaction event by event, so that it is never whole in memory.
func (s *scanner) unpack(ctx context.Context, body []byte) error {
	events, err := s.payload(body)
	if err != nil {
		return err
	}
	var head [replication.EventHeaderSize]byte
	for s.tx != nil {
		var header replication.EventHeader
		if _, err := io.ReadFull(events, head[:]); err != nil || header.Decode(head[:]) != nil || header.EventSize > maxEventSize {
			return errMalformed
		}
		inner := make([]byte, header.EventSize-replication.EventHeaderSize)
		if _, err := io.ReadFull(events, inner); err != nil {
			return errMalformed
		}
		if err := s.transactionEvent(ctx, &header, inner); err != nil {
			return err
		}
	}
	return nil
}

// payload returns the events inside a compressed transaction.
func (s *scanner) payload(body []byte) (events io.Reader, err error) {
	in := input{rest: body}
	compression := replication.ZSTD
	for field := in.packed(); field != replication.OTW_PAYLOAD_HEADER_END_MARK; field = in.packed() {
		value := input{rest: in.take(in.packed())}
		if field == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compression = value.packed()
		}
	}
	if events = bytes.NewReader(in.rest); compression == replication.NONE {
		return events, nil
	}
	if s.unpacker == nil { // without concurrency it starts no goroutine, and needs no Close
		if s.unpacker, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)); err != nil {
			return nil, err
		}
	}
	return s.unpacker, s.unpacker.Reset(events)
}
