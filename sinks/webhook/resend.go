package webhook

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
)

// An endpoint that is sent an old event again must also get what followed it, or it would keep the old data.
// So a replay sends everything from its offset on, and a dead letter is followed by the later events of its row.

// replay asks the follower to go back to the first event that it is given.
func (s *sink) replay(bus *stream.Bus) func(context.Context, []cdc.Event) error {
	asked := false
	return func(ctx context.Context, events []cdc.Event) error {
		if asked {
			return nil
		}
		asked = true
		return bus.Stream(s.source.Name).Resends(s.settings.Name).Add(ctx, stream.Resend{From: events[0].Seq})
	}
}

func (s *sink) retry(ctx context.Context, bus *stream.Bus, letter consume.DeadLetter) error {
	from := bus.Stream(letter.Source)
	event, err := letter.LoadEvent(ctx, bus)
	if err != nil {
		return err
	}
	keyless := event.Key == "" && event.Op != cdc.Truncate
	if kept, err := from.History().Event(ctx, letter.Seq); err == nil && kept.Position == event.Position && !keyless {
		return from.Resends(s.settings.Name).Add(ctx, stream.Resend{From: letter.Seq, Table: letter.Table})
	}
	if deliver, _ := newScreen(s.settings, s.source).pass(&event); !deliver {
		return nil
	}
	// The row's later events cannot be found: the stream has discarded some, or the row has no key. A resync makes up for them.
	body, _ := newSize(1, s.settings.Timeout).fill([]cdc.Event{event})
	if err := s.endpoint.post(ctx, newRequestID(), body); err != nil {
		return err
	}
	return from.Requests().Resync(ctx, letter.Table)
}

// resendIfAsked serves the requests that wait. It returns only when they are done, so that no newer event passes them.
func (f *follower) resendIfAsked(ctx context.Context) {
	if time.Since(f.looked) < time.Second/2 {
		return
	}
	const task = "resend"
	f.looked = time.Now()
	resends, part := f.stream.Resends(f.settings.Name), f.sender.part
	failed := func(err error) { part.SetFault(ctx, task, err) }
	revision, err := resends.Revision(ctx)
	if err != nil || f.listed.Load() == revision+1 {
		return // after an error, the next call looks again
	}
	requests, err := resends.List(ctx)
	if err != nil {
		return
	}
	if len(requests) == 0 {
		f.listed.Store(revision + 1)
		return
	}
	f.resending.Store(true)
	defer f.resending.Store(false)
	if consume.Retry(ctx, func() error { return f.resend(ctx, requests, failed) }, failed) == nil {
		_ = resends.Remove(ctx, requests) // one that stays is served again
	}
	part.SetRunning(ctx, task)
}

func (f *follower) resend(ctx context.Context, requests []stream.Resend, failed func(error)) error {
	kept, err := f.stream.History().Range(ctx, stream.Offset{})
	if err != nil {
		return err
	}
	scope := newScope(requests)
	if scope.first < kept.From { // discarded since the request was made
		if err := f.stream.Requests().Resync(ctx, scope.resyncTables()...); err != nil {
			return err
		}
	}

	var (
		batch []cdc.Event
		bytes int
	)
	flush := func() error {
		events := batch
		batch, bytes = nil, 0
		return f.sendOrRefuse(ctx, events, failed)
	}
	err = f.stream.History().Scan(ctx, stream.Range{From: max(scope.first, kept.From), To: f.cursor.Seq}, func(event cdc.Event) error {
		if deliver, _ := f.screen.pass(&event); !deliver || !scope.includes(&event) {
			return nil
		}
		if batch, bytes = append(batch, event), bytes+len(event.Raw); bytes < 4*humanize.MiByte {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// sendOrRefuse delivers the events, and makes dead letters of those that the endpoint refuses.
func (f *follower) sendOrRefuse(ctx context.Context, events []cdc.Event, failed func(error)) error {
	defer f.sender.startOver()
	return consume.Bisect(events, func(events []cdc.Event) error {
		return consume.Retry(ctx, func() error { return f.sender.send(ctx, events) }, failed)
	}, func(event cdc.Event, cause error) error {
		return consume.DeadLettersOf(f.stream.Bus).Add(ctx, consume.EventLetter(f.settings.Name, f.source.Name, event, cause))
	})
}

// scope decides which events some requests ask for. It must be shown the events in order.
type scope struct {
	// first is the first sequence asked for. From all on, every event is asked for.
	first, all uint64
	// letters gives the table of each sequence that starts a row's events.
	letters map[uint64]cdc.TableName
	// rows and tables hold those whose events are being sent. inRows has the tables of rows.
	rows           map[row]bool
	tables, inRows map[cdc.TableName]bool
}

type row struct {
	table cdc.TableName
	key   cdc.Row
}

func newScope(requests []stream.Resend) *scope {
	s := &scope{
		first: math.MaxUint64, all: math.MaxUint64, letters: map[uint64]cdc.TableName{},
		rows: map[row]bool{}, tables: map[cdc.TableName]bool{}, inRows: map[cdc.TableName]bool{},
	}
	for _, request := range requests {
		if s.first = min(s.first, request.From); request.Table == (cdc.TableName{}) {
			s.all = min(s.all, request.From)
		} else {
			s.letters[request.From] = request.Table
		}
	}
	return s
}

func (s *scope) includes(event *cdc.Event) bool {
	_, letter := s.letters[event.Seq]
	switch {
	case event.Seq >= s.all || s.tables[event.Table]:
		return true
	case event.Op == cdc.Truncate:
		// It removes the row that was just sent again, but also all others. Those must then be sent too.
		s.tables[event.Table] = letter || s.inRows[event.Table]
		return s.tables[event.Table]
	case letter && event.Key != "":
		s.rows[row{event.Table, event.Key}], s.inRows[event.Table] = true, true
	}
	return letter || s.rows[row{event.Table, event.Key}]
}

// resyncTables lists the tables that the requests concern, or none for all.
func (s *scope) resyncTables() []cdc.TableName {
	if s.all != math.MaxUint64 {
		return nil
	}
	return slices.Compact(slices.SortedFunc(maps.Values(s.letters), cdc.TableName.Compare))
}
