package capture

import (
	"context"

	"github.com/rs/zerolog"
)

// RestartSnapshots has every table with an unfinished snapshot cleared and read from its start. A reader calls it, between
// transactions, when it resumes on a promoted replica. Snapshots run ahead of the log, so they may hold commits that the replica lacks.
func (w *Writer) RestartSnapshots(ctx context.Context) error {
	return w.between(func() error {
		for _, table := range w.state.tables.all {
			if table.Phase != live {
				zerolog.Ctx(ctx).Warn().Stringer("table", table.TableName).Msg("the server has changed during a snapshot, and may lack rows that were already read")
				w.state.beginSnapshot(table.TableName, clearing)
			}
		}
		return w.checkpoint()
	})
}
