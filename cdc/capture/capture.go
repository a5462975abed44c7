package capture

import (
	"context"
	"errors"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
)

// Run keeps a source's stream filled until ctx ends, or stands by while another copy does.
func Run(ctx context.Context, b *stream.Bus, settings *config.Source, source Source) error {
	s, part := b.Stream(settings.Name), b.Parts.Part(stream.CapturePart(settings.Name))
	var retention sync.WaitGroup
	defer retention.Wait()
	retention.Go(func() { s.Retention().Run(part.Logging(ctx), part) })

	backstop := &backstop{}
	return part.Lead(ctx, func(ctx context.Context) error {
		c := &capture{
			stream: s, part: part, settings: settings, source: source,
			backstop: backstop, reconnects: b.Reconnects(), wake: make(chan struct{}, 1),
		}
		err := c.run(ctx)
		if gap, ok := errors.AsType[*cdc.GapError](err); ok {
			gap = &cdc.GapError{Cause: gap.Cause, Source: settings.Name}
			part.SetFault(ctx, stream.WholePart, gap)
			return awaitRepair(ctx, s.Requests(), gap)
		}
		if errors.Is(err, stream.ErrFull) {
			part.SetFault(ctx, stream.WholePart, err)
			s.Retention().AwaitRoom(ctx)
		}
		return err
	})
}

// capture is one attempt to read a source. Any error ends it; the next starts from the stream alone.
type capture struct {
	stream   *stream.Stream
	part     *stream.Part
	settings *config.Source
	source   Source
	reader   Reader
	w        *Writer

	backstop   *backstop
	reconnects uint64
	// columns is the catalog as vet last read it.
	columns map[cdc.TableName][]string
	// wake tells the snapshot loop that there may be work.
	wake chan struct{}
	// Taking up a request and inspecting are each done both by the clock and for a waiting caller.
	requests, inspecting sync.Mutex

	mu        sync.Mutex
	estimates map[cdc.TableName]int64
}

func (c *capture) run(parent context.Context) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)

	if err := c.preflight(ctx); err != nil {
		return err
	}
	out, err := newPublisher(ctx, fail, c.stream.Bus.JetStream.Conn().Opts)
	if err != nil {
		return err
	}
	defer out.close()
	c.w = &Writer{
		stream: c.stream, out: out, turn: make(chan struct{}, 1), ended: ctx.Done(),
		checkpointSpacing: int(min(c.stream.Bus.Settings.MaxBytes/16, 16*humanize.MiByte)),
		snapshots:         c.settings.Snapshots(), onMark: c.marked, onStored: c.stored,
		vet: func(t *Table) error { return c.vet(ctx, t) },
	}

	from, err := c.claim(ctx)
	if err != nil {
		return err
	}
	if c.reader, err = c.source.Open(ctx, from); err != nil {
		return err
	}
	defer c.reader.Close()
	if from.LogPosition == "" {
		c.w.state.LogPosition = c.reader.LogPosition()
		if err := c.w.mark(); err != nil {
			return err
		}
	}
	c.part.SetRunning(ctx, stream.WholePart)
	zerolog.Ctx(ctx).Info().Str("position", c.w.state.LogPosition).Msg("capturing")

	var tasks sync.WaitGroup
	for _, task := range []func(context.Context) error{
		c.readLog, c.readSnapshots, c.answerSyncs, c.keepFlushing, c.keepMarking, c.keepAccounts, c.keepInspecting, c.keepReviewing,
	} {
		tasks.Go(func() { fail(task(ctx)) })
	}
	tasks.Wait()
	return context.Cause(ctx)
}

func (c *capture) preflight(ctx context.Context) error {
	findings, err := c.source.Check(ctx)
	if err != nil {
		return err
	}
	if err := cdc.Refusal(findings); err != nil {
		return err
	}
	return c.stream.Provision(ctx)
}

// claim reads where the stream ends and writes a start mark right there. The mark is
// stored only if the stream has not moved meanwhile, and it fences out every earlier reader.
func (c *capture) claim(ctx context.Context) (Resume, error) {
	request, err := c.stream.Requests().Load(ctx)
	if err != nil {
		return Resume{}, err
	}
	e, err := readEnd(ctx, c.stream)
	from := e.state.resume(c.settings)
	if err == nil {
		from.Unused = e.LastSeq == 0
		err = c.source.Verify(ctx, from)
	}
	repair := request.Pending() && (cdc.IsGap(err) || err == nil && request.AfterGap)
	if err != nil && !repair {
		return from, err
	}

	c.backstop.confirm(tenure{e.state.Settled, e.LastSeq, c.reconnects}, !repair && e.sound == e.LastSeq)
	state := e.state
	state.adopt(c.settings, e.LastSeq > 0)
	if repair {
		zerolog.Ctx(ctx).Warn().Msg("starting afresh after a gap: every table is read again")
		from, e.sound = Resume{}, e.LastSeq
		state.startOver()
	} else if e.sound < e.LastSeq {
		zerolog.Ctx(ctx).Warn().Uint64("after", e.sound).Msg("the stream is damaged; reading the rest from the source again")
		if err := e.cut(ctx); err != nil {
			return from, err
		}
	}
	if err := c.w.out.succeed(c.stream.Subject(stream.StartCheckpoint), e.predecessor, e.LastSeq); err != nil {
		return from, err
	}
	state.Settled = e.LastSeq
	c.w.state = state
	if err := c.w.markStart(e.sound); err != nil || !repair {
		return from, err
	}
	return from, errors.Join(c.stream.Requests().ClearGap(ctx), c.stream.Requests().Clear(ctx, request))
}

func (c *capture) readLog(ctx context.Context) error {
	if err := c.reader.Stream(ctx, c.w); err != nil {
		return err
	}
	return errors.New("the source ended its log")
}
