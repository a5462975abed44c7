package capture

import (
	"context"

	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// ResumePoint returns where capture would go on from if it started now. It changes nothing.
func ResumePoint(ctx context.Context, s *stream.Stream, settings *config.Source) (Resume, error) {
	e, err := readEnd(ctx, s)
	return e.resume(settings), err
}
