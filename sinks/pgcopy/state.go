package pgcopy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// The sink's state is a table of entries in JSON: its cursor, its owner, and a tableState for each
// table, under the table's quoted name. The cursor's row also has the process id of the session that may write.
const (
	cursorEntry = "cursor"
	ownerEntry  = "owner"
)

func (k *Sink) stateTable() string { return quote(k.ownTable("state")) }

// owner says whose stream the cursor is a place in.
type owner struct {
	Installation string `json:"installation"`
	Source       string `json:"source"`
}

// tableState is what must be known of a table after a restart.
type tableState struct {
	Source cdc.TableName `json:"source"`
	// OID, File and Comment are as the catalog last had them, and HasRows says that the table cannot be empty.
	// They show whether somebody has replaced or emptied the table since.
	OID     uint32 `json:"oid"`
	File    uint32 `json:"file"`
	Comment string `json:"comment"`
	HasRows bool   `json:"has_rows"`

	Snapshot snapshotPhase `json:"snapshot,omitempty"`
	// Due says that the table needs a snapshot that has yet to begin.
	Due bool `json:"due,omitempty"`
	// Frozen says that the table has missed changes. Applying later ones would mix rows
	// of different times, so it stays as it is until a snapshot ends.
	Frozen bool `json:"frozen,omitempty"`
	// Cleared says that the table's last event emptied it, as when the source drops it. What keeps its rows from being copied is then no problem.
	Cleared bool `json:"cleared,omitempty"`
	// MissesCascades says that a parent of the table is not captured.
	MissesCascades bool `json:"misses_cascades,omitempty"`
}

// storedState is the state table's content. It is zero if the sink has never run.
type storedState struct {
	cursor stream.Cursor
	owner  owner
	tables map[cdc.TableName]tableState
}

func (k *Sink) readState(ctx context.Context, conn *pgx.Conn) (state storedState, err error) {
	if exists, err := tableExists(ctx, conn, k.ownTable("state")); !exists {
		return state, err
	}
	state.tables = map[cdc.TableName]tableState{}
	var (
		entry string
		value []byte
	)
	rows, _ := conn.Query(ctx, `SELECT entry, value FROM `+k.stateTable())
	_, err = pgx.ForEachRow(rows, []any{&entry, &value}, func() error {
		switch entry {
		case cursorEntry:
			return json.Unmarshal(value, &state.cursor)
		case ownerEntry:
			return json.Unmarshal(value, &state.owner)
		}
		var table tableState
		err := json.Unmarshal(value, &table)
		state.tables[table.Source] = table
		return err
	})
	return state, err
}

func (k *Sink) storedCursor(ctx context.Context) (stream.Cursor, error) {
	conn, err := k.db.Acquire(ctx)
	if err != nil {
		return stream.Cursor{}, err
	}
	defer conn.Release()
	state, err := k.readState(ctx, conn.Conn())
	return state.cursor, err
}

func tableExists(ctx context.Context, conn *pgx.Conn, name cdc.TableName) (bool, error) {
	found, err := pgtable.Read(ctx, conn, name)
	return found[name].Exists, err
}

func toJSON[T stream.Cursor | owner | tableState](value T) string {
	text, _ := json.Marshal(value) // strings and numbers always encode
	return string(text)
}

func (k *Sink) saveEntry(entry, value string) pgtable.Statement {
	return pgtable.SQL(`INSERT INTO `+k.stateTable()+` VALUES ($1, $2) ON CONFLICT (entry) DO UPDATE SET value = excluded.value`, entry, value)
}

var errFenced = errors.New("another copy has taken over, or the database was restored")

// isOurs is the condition that the cursor is $1, and that this session may write.
const isOurs = `entry = '` + cursorEntry + `' AND value = $1 AND holder = pg_backend_pid()`

// moveCursor fails unless the stored cursor is the session's own.
func (s *session) moveCursor(to stream.Cursor) pgtable.Statement {
	return pgtable.Require(errFenced, `UPDATE `+s.stateTable()+` SET value = $2 WHERE `+isOurs+` RETURNING 1`, toJSON(s.committed), toJSON(to))
}

// takeOver creates the state table if need be, and makes this session the one that may write. It ends
// the session that could before, which may belong to a frozen process and hold locks. It returns the state after that.
func (s *session) takeOver(ctx context.Context) (storedState, error) {
	state, err := s.readState(ctx, s.conn)
	if err != nil {
		return state, err
	}
	us, err := s.checkOwner(ctx, state.owner)
	if err != nil {
		return state, err
	}
	if state.tables == nil {
		if err := pgdb.CreateSchema(ctx, s.conn, s.home); err != nil {
			return state, err
		}
		_, err := s.conn.Exec(ctx, fmt.Sprintf(`CREATE TABLE %s (entry text PRIMARY KEY, value text NOT NULL, holder int);
			COMMENT ON TABLE %[1]s IS 'The place that a tailrace sink has reached. Back it up and restore it together with the tables of the copy.'`, s.stateTable()))
		if err != nil {
			return state, err
		}
	}
	err = pgtable.Send(ctx, s.conn,
		pgtable.SQL(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE pid IN (SELECT holder FROM `+s.stateTable()+`) AND pid <> pg_backend_pid()
			  AND application_name = current_setting('application_name') AND datname = current_database() AND usename = current_user`),
		pgtable.SQL(`INSERT INTO `+s.stateTable()+` VALUES ($1, $2, pg_backend_pid()) ON CONFLICT (entry) DO UPDATE SET holder = excluded.holder`,
			cursorEntry, toJSON(stream.Cursor{})))
	if err != nil {
		return state, err
	}
	s.owner = us
	return s.readState(ctx, s.conn)
}

// checkOwner refuses a copy that another installation fills, unless the schema has since been labelled
// as ours (see processors.Exclusive). `run` tests the same when it starts, but only if the database is up then.
func (s *session) checkOwner(ctx context.Context, stored owner) (us owner, err error) {
	owners, err := s.stream.Bus.Owners(ctx)
	us = owner{Installation: owners.Sources[s.settings.Source].Installation, Source: s.settings.Source}
	if err != nil || stored.Installation == "" || stored.Installation == us.Installation {
		return us, err
	}
	var label string
	_ = s.conn.QueryRow(ctx, `SELECT label FROM `+quote(cdc.TableName{Schema: s.home, Name: "tailrace_owner"})).Scan(&label) // without one, it is not ours
	if !strings.Contains(label, us.Installation) {
		err = fmt.Errorf("another installation of tailrace fills this copy. Fix: set sinks.%s.schema to another schema; if there is no other installation, start `tailrace run` again", s.settings.Name)
	}
	return us, err
}
