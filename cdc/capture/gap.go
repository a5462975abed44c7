package capture

import (
	"context"
	"errors"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// A gap is recorded in NATS, and stays there until `tailrace snapshot` repairs it. The source is not asked again
// meanwhile: a restored server soon reuses the positions that it had lost, and would then seem to continue the stream.
// The exception is a gap with Recheck set, such as a wrong server. That also ends by itself once its cause is removed.

// FindGap returns the gap at which capture has stopped, or would stop if it were started now, or nil. It changes nothing.
func FindGap(ctx context.Context, s *stream.Stream, settings *config.Source, source Source) (*cdc.GapError, error) {
	if gap, err := s.Requests().Gap(ctx); gap != nil || err != nil {
		return gap, err
	}
	// A running capture has no gap. Verifying its stream could also mislead, since the stream's end keeps moving.
	if report, up, err := s.Bus.Parts.Leader(ctx, stream.CapturePart(s.Source)); err != nil || up && report.State == stream.Running {
		return nil, err
	}
	return verifyStream(ctx, s, settings, source)
}

// CheckGap returns a finding if capture cannot go on until the operator acts on a gap. It changes nothing.
func CheckGap(ctx context.Context, s *stream.Stream, settings *config.Source, source Source) ([]cdc.Finding, error) {
	if request, err := s.Requests().Load(ctx); err != nil || request.RepairsGap {
		return nil, err
	}
	gap, err := s.Requests().Gap(ctx)
	if err != nil {
		return nil, err
	}
	// While capture is up, the record is its present view. Otherwise a gap may have opened since, or a provisional one ended.
	_, up, err := s.Bus.Parts.Leader(ctx, stream.CapturePart(s.Source))
	if err == nil && !up && (gap == nil || gap.Recheck) {
		gap, err = verifyStream(ctx, s, settings, source)
	}
	if gap == nil {
		return nil, err
	}
	fix := "to read the tables afresh, run: tailrace snapshot " + settings.Name
	if gap.Recheck {
		fix = "remove the cause if you can, which loses nothing; otherwise, " + fix
	}
	return []cdc.Finding{{Problem: "capture cannot get past a gap: " + gap.Cause, Fix: fix}}, err
}

// verifyStream asks the source whether its log continues the stream, and returns the gap if it does not.
func verifyStream(ctx context.Context, s *stream.Stream, settings *config.Source, source Source) (*cdc.GapError, error) {
	from, err := ResumePoint(ctx, s, settings)
	if errors.Is(err, stream.ErrNoStream) {
		from, err = Resume{Unused: true}, nil
	}
	if err == nil {
		err = source.Verify(ctx, from)
	}
	if gap, ok := errors.AsType[*cdc.GapError](err); ok {
		return gap.Of(settings.Name), nil
	}
	return nil, err
}

// verifyEnd reads where the stream ends. Its error is a gap if one is recorded, or if the source's log does not go on from there.
func (c *capture) verifyEnd(ctx context.Context) (*streamEnd, error) {
	if err := c.recordGap(ctx); err != nil {
		return nil, err
	}
	recorded, err := c.stream.Requests().Gap(ctx)
	if err != nil {
		return nil, err
	}
	end, err := readEnd(ctx, c.stream)
	switch {
	case err != nil:
		return end, err
	case recorded != nil && !recorded.Recheck:
		return end, recorded
	}
	return end, c.source.Verify(ctx, end.resume(c.settings))
}

func (c *capture) recordGap(ctx context.Context) error {
	if c.unrecordedGap == nil {
		return nil
	}
	if err := c.stream.Requests().RecordGap(ctx, c.unrecordedGap); err != nil {
		return err
	}
	c.unrecordedGap = nil
	return nil
}

// stopAtGap records and reports a gap, and returns nil once its repair is requested.
// If the gap is one to recheck, it returns it after a while, so that capture tries again.
func (c *capture) stopAtGap(ctx context.Context, gap *cdc.GapError) error {
	const lookAgainAfter = 5 * time.Second
	requests, gap := c.stream.Requests(), gap.Of(c.settings.Name)
	c.unrecordedGap = gap
	c.atGap.Store(true)
	err := c.recordGap(ctx)
	c.part.SetFault(ctx, stream.WholePart, gap)
	for started := time.Now(); err == nil; err = clock.Sleep(ctx, 400*time.Millisecond) {
		// An error of NATS is waited out here. A new attempt would not know the gap if NATS had lost its record.
		if request, _ := requests.Load(ctx); request.RepairsGap {
			return nil
		}
		if recorded, err := requests.Gap(ctx); recorded == nil && err == nil {
			c.unrecordedGap = gap
			break
		}
		if gap.Recheck && time.Since(started) > lookAgainAfter {
			break
		}
	}
	return gap
}
