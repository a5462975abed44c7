package capture

import (
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// ResumePoint returns where capture would go on from if it started now. It changes nothing.
func ResumePoint(ctx context.Context, s *stream.Stream, settings *config.Source) (Resume, error) {
	e, err := readEnd(ctx, s)
	return e.resume(settings), err
}

// Tables returns a source's captured tables: those that the config names, then those that capture has found to match its patterns.
func Tables(ctx context.Context, s *stream.Stream, settings *config.Source) ([]cdc.TableName, error) {
	if len(settings.Patterns()) == 0 {
		return cdc.TableNames(settings), nil
	}
	e, err := readEnd(ctx, s)
	if err != nil && !errors.Is(err, stream.ErrNoStream) && !cdc.IsGap(err) {
		return nil, err
	}
	return slices.Concat(cdc.TableNames(settings), cdc.Matching(settings, e.state.tables.names())), nil
}
