package mysql

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// query is a statement in the log, with the session's settings that decide what it means.
type query struct {
	text      []byte
	schema    []byte
	mode      uint64
	collation int
	session   session
	// sessionSpecific is the log's flag for a statement that used a temporary table. See statement.sessionSpecific.
	sessionSpecific bool
	// databases lists every database that the statement used, even through a trigger or the like. It is nil if the log does not say.
	databases []string
}

func parseQuery(header *replication.EventHeader, body []byte) (q query, err error) {
	in := input{rest: body}
	q.session = session{ServerID: header.ServerID, Thread: uint32(in.int(4))}
	q.sessionSpecific = header.Flags&replication.LOG_EVENT_THREAD_SPECIFIC_F != 0
	in.take(4) // duration
	schemaSize := in.int(1)
	in.take(2) // error code
	settingsSize := in.int(2)
	if header.EventType == replication.EXECUTE_LOAD_QUERY_EVENT {
		in.take(13) // the file to load
	}
	q.readSettings(input{rest: in.take(settingsSize)})
	q.schema = in.take(schemaSize)
	in.take(1) // a zero byte
	q.text = in.rest
	if header.EventType == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		if q.text, err = gomysql.DecompressMariadbData(q.text); err != nil {
			return q, fmt.Errorf("%w: %w", errMalformed, err)
		}
	}
	return q, in.err()
}

// readSettings reads the event's status variables. It stops after the list of databases, or at a variable that it does not know.
func (q *query) readSettings(in input) {
	const (
		flags, mode, autoIncrement, charset, timeZone, catalog     = 0, 1, 3, 4, 5, 6
		locale, databaseCharset, updatedTables, invoker, databases = 7, 8, 9, 11, 12
		tooMany                                                    = 254
	)
	for len(in.rest) > 0 {
		switch in.int(1) {
		case locale, databaseCharset:
			in.take(2)
		case flags, autoIncrement:
			in.take(4)
		case updatedTables:
			in.take(8)
		case timeZone, catalog:
			in.take(in.int(1))
		case invoker:
			in.take(in.int(1))
			in.take(in.int(1))
		case mode:
			q.mode = littleEndian(in.take(8))
		case charset:
			q.collation = in.int(2)
			in.take(4)
		case databases:
			count := in.int(1)
			if names := strings.SplitN(string(in.rest), "\x00", count+1); count != tooMany && count > 0 && len(names) > count {
				q.databases = names[:count]
			}
			return
		default:
			return
		}
	}
}

// query handles a logged statement. Those that the server writes itself always have the same spelling.
func (s *scanner) query(ctx context.Context, header *replication.EventHeader, body []byte) error {
	q, err := parseQuery(header, body)
	switch {
	case err != nil:
		return err
	case string(q.text) == "BEGIN":
		s.tx.open = true
		return nil
	case string(q.text) == "COMMIT":
		return s.end(committed)
	case string(q.text) == "ROLLBACK":
		return s.end(rolledBack)
	case bytes.HasPrefix(q.text, []byte("XA ")):
		return s.xaStatement(string(q.text))
	case bytes.HasPrefix(q.text, []byte("SAVEPOINT ")):
		s.tx.savepoint(savepointName(q))
		return nil
	case bytes.HasPrefix(q.text, []byte("ROLLBACK TO ")):
		s.tx.rollBackTo(savepointName(q))
		return nil
	}
	if err := s.statement(ctx, q); err != nil || s.tx.open {
		return err
	}
	return s.end(committed)
}

func savepointName(q query) string {
	tokens := syntax{mode: q.mode}.tokenize(string(q.text))
	return tokens[len(tokens)-1].text
}

func (s *scanner) xaStatement(text string) error {
	verb, xid, _ := strings.Cut(strings.TrimPrefix(text, "XA "), " ")
	s.tx.xid = xid
	switch verb {
	case "COMMIT":
		return s.end(xaCommitted)
	case "ROLLBACK":
		return s.end(xaRolledBack)
	}
	s.tx.open = true
	return nil
}
