package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors"
)

// errLabelChanged means that another process has labelled a store since it was examined.
var errLabelChanged = errors.New("the store's label has changed")

// storeEvidence is what is known of a processor's store. Its label is the one row of its table tailrace_owner.
type storeEvidence struct {
	*processors.Exclusive
	unreachable error
	address     string
	label       label
	// cursor is the follower's cursor in the store, and savedCursor its copy in NATS.
	cursor, savedCursor stream.Cursor
	// followsStream says that the store's cursor is a place in our stream.
	followsStream bool
}

func (s *storeEvidence) read(ctx context.Context) (err error) {
	var (
		schema   string
		labelled bool
	)
	err = s.DB.QueryRow(ctx, `
		SELECT coalesce(current_schema(), ''),
		       EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'tailrace_owner')`).Scan(&schema, &labelled)
	if err != nil {
		return err
	}
	conn := s.DB.Config().ConnConfig
	s.address = fmt.Sprintf("%s:%d/%s/%s", conn.Host, conn.Port, conn.Database, cmp.Or(s.Schema, schema))
	if labelled {
		if s.label, err = readLabel(s.DB.QueryRow(ctx, selectLabel)); err != nil {
			return err
		}
	}
	if s.label == (label{}) {
		s.cursor, err = s.Cursor(ctx)
	}
	return err
}

const selectLabel = `SELECT coalesce(max(label), '') FROM tailrace_owner`

func readLabel(row pgx.Row) (label, error) {
	var text string
	err := row.Scan(&text)
	return parseLabel(text), err
}

// askNATS compares the store's cursor with what NATS holds. That is needed only
// for a store without a label: a new one, or one that an earlier version made.
func (s *storeEvidence) askNATS(ctx context.Context, bus *stream.Bus) (err error) {
	if s.unreachable != nil || s.label != (label{}) {
		return nil
	}
	source := bus.Stream(s.Source)
	if s.savedCursor, err = source.Cursors().Load(ctx, s.Follower); err != nil {
		return err
	}
	view, err := source.View(ctx)
	if errors.Is(err, stream.ErrNoStream) {
		return nil
	}
	if err != nil {
		return err
	}
	expired := s.cursor.Seq < view.FirstSeq && s.cursor.Stored < view.FirstTime.UnixNano() && s.cursor.Stored > view.CachedInfo().Created.UnixNano()
	s.followsStream, err = view.Holds(ctx, s.cursor)
	s.followsStream = s.followsStream || expired
	return err
}

// decideStore refuses a store that another installation fills, and an empty one if another store follows the stream.
func (e evidence) decideStore(s storeEvidence, ours []string) (refusals []cdc.Finding) {
	owner := e.owners.Sources[s.Source]
	takeOver := fmt.Sprintf("run `tailrace snapshot %s --take-over`", s.Source)
	switch recorded := owner.Stores[s.Setting]; {
	case s.unreachable != nil, slices.Contains(ours, s.label.installation), s.label.place == e.place:
		return nil
	case s.label != label{} || s.cursor.Seq > 0 && !s.followsStream:
		return []cdc.Finding{{
			Problem: s.Setting + " belongs to another installation of tailrace, or to this one from before NATS's storage was lost",
			Fix:     "give each installation a store of its own, in another database or schema; nats.namespace does not divide a store. If there is no other installation, " + takeOver,
		}}
	case s.cursor.Seq > 0, e.private, recorded == s.address, recorded != "" && slices.Contains(owner.Places, e.place):
		return nil
	case recorded != "" || s.savedCursor.Seq > 0:
		return []cdc.Finding{{
			Problem: fmt.Sprintf("%s is empty, and in this NATS account %s fills another store", s.Setting, s.Follower),
			Fix:     setNamespace + ". If this store replaces the other one, " + takeOver,
		}}
	}
	return nil
}

// relabel writes the label, unless the one that was examined has changed to another installation's meanwhile.
func (s *storeEvidence) relabel(ctx context.Context, to label) error {
	if s.unreachable != nil || s.label == to {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, longPatience)
	defer cancel()
	return pgx.BeginFunc(ctx, s.DB, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('tailrace_owner'))`)
		if err == nil && s.Schema != "" {
			err = pgdb.CreateSchema(ctx, tx.Conn(), s.Schema)
		}
		if err == nil && s.label == (label{}) {
			_, err = tx.Exec(ctx, `CREATE TABLE IF NOT EXISTS tailrace_owner (label text PRIMARY KEY)`)
		}
		if err != nil {
			return err
		}
		now, err := readLabel(tx.QueryRow(ctx, selectLabel))
		switch {
		case err != nil || now == to:
			return err
		case now != s.label && now.installation != to.installation:
			return errLabelChanged
		}
		_, err = tx.Exec(ctx, `WITH earlier AS (DELETE FROM tailrace_owner) INSERT INTO tailrace_owner VALUES ($1)`, to.String())
		return err
	})
}
