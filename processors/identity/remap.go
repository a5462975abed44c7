package identity

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
)

const selectMapping = `SELECT mapping FROM identity_scanner`

var errOtherMapping = errors.New("this copy's identity mapping (sold_status, orders, persons, person_columns, roles) is not the one " +
	"that the Scanner last started with; its work waits until both run with the same config")

// checkMapping keeps a copy with other settings, as in a rolling restart, from clearing the work that a new mapping caused.
func (s *database) checkMapping(stored string) error {
	if stored != "" && stored != encodeMapping(s.settings) {
		return errOtherMapping
	}
	return nil
}

// beginScan returns the Scanner's cursor. If the mapping is not the one that the
// members were made with, every order becomes pending for Stage1 again, and it reports so.
func (s scanner) beginScan(ctx context.Context) (cursor stream.Cursor, remapped bool, err error) {
	err = s.write(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT cursor, mapping <> $1 FROM identity_scanner FOR UPDATE`, encodeMapping(s.settings)), &cursor, &remapped)
		if err := tx.flush(ctx); err != nil || !remapped {
			return err
		}
		tx.Queue(`UPDATE identity_scanner SET mapping = $1`, encodeMapping(s.settings))
		tx.addAllPending(Stage1)
		tx.addPending(workList{{stage: Analytics, key: tablesKey}})
		return nil
	})
	return cursor, remapped, err
}

// followLayout asks for a snapshot if the store's copy was made from other tables, or joined by another
// column. It records the layout only afterwards, so a crash can repeat the request but not lose it.
func (s scanner) followLayout(ctx context.Context, snapshot func(context.Context, ...cdc.TableName) error) error {
	tables, join := []cdc.TableName{tableName(s.settings.Orders.Table)}, ""
	if persons := s.settings.Persons; persons != nil {
		tables, join = append(tables, tableName(persons.Table)), persons.OrderID
	}
	layout, _ := json.Marshal([]any{tables, join}) // strings always encode

	var stored string
	err := s.read(ctx, func(tx *storeTx) error {
		pgdb.Scan(tx.Queue(`SELECT layout FROM identity_scanner`), &stored)
		return nil
	})
	if err != nil || stored == string(layout) {
		return err
	}
	if stored != "" {
		if err := snapshot(ctx, tables...); err != nil {
			return err
		}
	}
	return s.write(ctx, func(tx *storeTx) error {
		tx.Queue(`UPDATE identity_scanner SET layout = $1`, string(layout))
		if s.settings.Persons == nil { // no event will ever remove these
			tx.Queue(`DELETE FROM identity_persons`)
			tx.Queue(`UPDATE identity_scanner SET reading_persons = false`)
		}
		return nil
	})
}
