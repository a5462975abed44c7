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

// Settings returns a source's config as capture applies it: each table that it has matched has an entry, with any column lists that it has inherited.
func Settings(ctx context.Context, s *stream.Stream, settings *config.Source) (*config.Source, error) {
	if len(settings.Patterns()) == 0 {
		return settings, nil
	}
	e, err := readEnd(ctx, s)
	if err != nil && !errors.Is(err, stream.ErrNoStream) && !cdc.IsGap(err) {
		return nil, err
	}
	applied := e.state.resolvePatterns(settings, nil)
	applied.Tables, applied.Except = append(applied.Tables, settings.Patterns()...), settings.Except // for tables that capture has yet to find
	return applied, nil
}

// Tables returns a source's captured tables: those that the config names, then those that capture has found to match its patterns.
func Tables(ctx context.Context, s *stream.Stream, settings *config.Source) ([]cdc.TableName, error) {
	applied, err := Settings(ctx, s, settings)
	if err != nil {
		return nil, err
	}
	return slices.Concat(cdc.TableNames(settings), cdc.Matching(settings, cdc.TableNames(applied))), nil
}
