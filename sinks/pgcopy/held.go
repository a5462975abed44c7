package pgcopy

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/sinks/pgtable"
)

// A source's transaction is usually written as it arrives, into a transaction that stays open until its end. But the stream
// keeps all that follows the cursor, and may be smaller than the transaction. And capture may stop halfway for hours.
// In both cases the session starts again and holds the transaction: it stores the events in a table, moving the cursor
// as it goes, and writes them all when the last has come.

var errMustHold = errors.New("the source's transaction is too large or too slow to keep open")

// longestPause is how long an open transaction waits for its next event. It is well below pgdb.IdleLimit.
const longestPause = 5 * time.Second

// heldBatch is one row of the table of held events.
type heldBatch struct {
	Events       []heldEvent
	Descriptions []*cdc.Description
}

// heldEvent is an event's JSON, or the fields of a notice, which has none.
type heldEvent struct {
	Seq    uint64
	Raw    []byte
	Op     cdc.Op
	Table  cdc.TableName
	Resync bool
	// Description is an index in the batch's Descriptions, or -1.
	Description int
}

func (s *session) heldTable() string { return quote(s.ownTable("held")) }

// hold stores events, and commits the cursor after them.
func (s *session) hold(ctx context.Context, events []cdc.Event) error {
	var batch heldBatch
	for _, e := range events {
		held := heldEvent{Seq: e.Seq, Raw: e.Raw, Description: slices.Index(batch.Descriptions, e.Description)}
		if e.Raw == nil {
			held.Op, held.Table, held.Resync = e.Op, e.Table, e.Resync
		}
		if held.Description < 0 && e.Description != nil {
			held.Description, batch.Descriptions = len(batch.Descriptions), append(batch.Descriptions, e.Description)
		}
		batch.Events = append(batch.Events, held)
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(batch); err != nil {
		return err
	}
	if !s.holding {
		if err := s.begin(ctx); err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, fmt.Sprintf(`CREATE TABLE %s (number bigserial PRIMARY KEY, events bytea NOT NULL);
			ALTER TABLE %[1]s ALTER events SET STORAGE EXTERNAL`, s.heldTable())) // compressing takes longer than writing
		if err != nil {
			return err
		}
	}
	s.holding, s.learned.mustHold = true, false
	return s.commit(ctx, pgtable.SQL(`INSERT INTO `+s.heldTable()+` (events) VALUES ($1)`, encoded.Bytes()))
}

// writeHeld writes the held events, and leaves the transaction open.
func (s *session) writeHeld(ctx context.Context) error {
	for number := int64(0); ; {
		var encoded []byte
		err := s.conn.QueryRow(ctx, `SELECT number, events FROM `+s.heldTable()+` WHERE number > $1 ORDER BY number LIMIT 1`, number).Scan(&number, &encoded)
		if errors.Is(err, pgx.ErrNoRows) {
			return s.dropHeld(ctx)
		}
		if err != nil {
			return err
		}
		events, err := decodeHeld(encoded)
		if err != nil {
			return err
		}
		if err := s.write(ctx, events); err != nil {
			return err
		}
		s.part.ShowProgress()
	}
}

func decodeHeld(encoded []byte) (events []cdc.Event, err error) {
	var batch heldBatch
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&batch); err != nil {
		return nil, err
	}
	for _, held := range batch.Events {
		e := cdc.Event{Seq: held.Seq, Op: held.Op, Table: held.Table, Resync: held.Resync}
		if held.Raw != nil {
			if e, err = cdc.ParseEvent(held.Seq, held.Raw); err != nil {
				return nil, err
			}
		}
		if held.Description >= 0 {
			e.Description = batch.Descriptions[held.Description]
		}
		events = append(events, e)
	}
	return events, nil
}

func (s *session) dropHeld(ctx context.Context) error {
	err := s.begin(ctx)
	if s.holding = false; err == nil {
		_, err = s.conn.Exec(ctx, `DROP TABLE IF EXISTS `+s.heldTable())
	}
	return err
}
