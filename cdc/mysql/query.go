package mysql

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// query is a statement in the log, with what it takes to read it.
type query struct {
	text      []byte
	schema    []byte
	mode      uint64
	collation int
}

func parseQuery(eventType replication.EventType, body []byte) (q query, err error) {
	in := input{rest: body}
	in.take(8) // thread and duration
	schemaSize := in.int(1)
	in.take(2) // error code
	settingsSize := in.int(2)
	if eventType == replication.EXECUTE_LOAD_QUERY_EVENT {
		in.take(13) // the file to load
	}
	q.readSettings(input{rest: in.take(settingsSize)})
	q.schema = in.take(schemaSize)
	in.take(1) // a zero byte
	q.text = in.rest
	if eventType == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		if q.text, err = gomysql.DecompressMariadbData(q.text); err != nil {
			return q, fmt.Errorf("%w: %w", errMalformed, err)
		}
	}
	return q, in.err()
}

// readSettings reads the session's settings as far as the client's character set.
func (q *query) readSettings(in input) {
	const flags, mode, autoIncrement, charset, catalog = 0, 1, 3, 4, 6
	for len(in.rest) > 0 {
		switch in.int(1) {
		case flags, autoIncrement:
			in.take(4)
		case mode:
			q.mode = littleEndian(in.take(8))
		case catalog:
			in.take(in.int(1))
		case charset:
			q.collation = in.int(2)
			return
		default:
			return
		}
	}
}

// query handles a logged statement. Those that the server writes itself always have the same spelling.
func (s *scanner) query(ctx context.Context, eventType replication.EventType, body []byte) error {
	q, err := parseQuery(eventType, body)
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
	tokens := tokenize(string(q.text), q.mode)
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

// statement looks at what a user's statement does to the captured tables.
func (s *scanner) statement(ctx context.Context, q query) (err error) {
	var set *charset
	if q.collation != 0 {
		if set, err = s.layouts.charsets.byCollation(ctx, q.collation); err != nil {
			return err
		}
	}
	if !s.tx.open {
		clear(s.layouts.cache) // a table may have changed in a way that its map does not show
	}
	s.tx.steps++
	parsed := statement{tokens: tokenize(set.string(q.text), q.mode), schema: string(q.schema)}
	for _, effect := range parsed.effects() {
		if effect.cause == causeStatement && !s.warned && len(s.tables.names) > 0 {
			s.warned = true
			zerolog.Ctx(ctx).Warn().Stringer("at", s.tx.start).
				Msg("a session logs statements instead of rows; what they change through triggers, views or functions cannot be captured")
		}
		for _, table := range s.tables.matching(effect.table) {
			stale := effect.cause == causeAltered // routine where partitions rotate, so capture mends it by itself
			if effect.cause != "" && !stale {
				return cdc.Gap("at %s, table %s %s", s.tx.start, table, effect.cause)
			}
			if err := s.onChange(s.tx, change{step: s.tx.steps, emptied: table, stale: stale}); err != nil {
				return err
			}
		}
	}
	return nil
}

// tableSet finds the captured tables under the names that the log gives them.
type tableSet struct {
	names    []cdc.TableName
	byName   map[cdc.TableName]cdc.TableName
	foldCase bool
}

func newTableSet(names []cdc.TableName, foldCase bool) tableSet {
	set := tableSet{names: names, byName: map[cdc.TableName]cdc.TableName{}, foldCase: foldCase}
	for _, name := range names {
		set.byName[set.fold(name)] = name
	}
	return set
}

func (t tableSet) fold(name cdc.TableName) cdc.TableName {
	if !t.foldCase {
		return name
	}
	return cdc.TableName{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
}

func (t tableSet) find(schema, table []byte) (cdc.TableName, bool) {
	if t.foldCase {
		schema, table = bytes.ToLower(schema), bytes.ToLower(table)
	}
	name, ok := t.byName[cdc.TableName{Schema: string(schema), Name: string(table)}]
	return name, ok
}

// matching takes a missing table name for all tables of the database.
func (t tableSet) matching(pattern cdc.TableName) []cdc.TableName {
	pattern = t.fold(pattern)
	var found []cdc.TableName
	for _, name := range t.names {
		if folded := t.fold(name); folded == pattern || pattern.Name == "" && folded.Schema == pattern.Schema {
			found = append(found, name)
		}
	}
	return found
}
