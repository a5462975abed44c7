package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// largestShown keeps a page of events small enough for a browser.
const largestShown = 256 * humanize.KiByte

// shownEvent is an event with its sequence. Event is left out if it is very large.
type shownEvent struct {
	Seq       uint64          `json:"seq"`
	Op        cdc.Op          `json:"op"`
	Table     string          `json:"table"`
	Key       json.RawMessage `json:"key,omitempty"`
	Committed time.Time       `json:"committed"`
	Bytes     int             `json:"bytes"`
	Event     json.RawMessage `json:"event,omitempty"`
}

func show(event cdc.Event) shownEvent {
	shown := shownEvent{Seq: event.Seq, Op: event.Op, Table: event.Table.String(), Committed: event.Committed, Bytes: len(event.Raw)}
	if json.Valid(event.Raw) { // anybody who may use NATS can publish on these subjects
		shown.Key = json.RawMessage(event.Key)
		if len(event.Raw) <= largestShown {
			shown.Event = event.Raw
		}
	}
	return shown
}

// tables lists each source's captured tables.
func (s *Server) tables(*http.Request) (map[string][]string, error) {
	tables := map[string][]string{}
	for name, source := range s.kit.Config.Sources {
		for _, table := range cdc.TableNames(source) {
			tables[name] = append(tables[name], table.String())
		}
	}
	return tables, nil
}

// eventQuery asks for a page of events. If from is set, the page starts there. Otherwise it
// ends before the sequence in before, or at the end of the stream if that is zero too.
type eventQuery struct {
	from   stream.Offset
	before uint64
	table  []cdc.TableName // at most one
}

func (s *Server) parseEventQuery(r *http.Request) (q eventQuery, err error) {
	source, err := s.kit.Config.Source(r.PathValue("source"))
	if err != nil {
		return q, refusal{http.StatusNotFound, err.Error()}
	}
	if name := r.FormValue("table"); name != "" {
		q.table = slices.DeleteFunc(cdc.TableNames(source), func(table cdc.TableName) bool { return table.String() != name })
		if len(q.table) == 0 {
			return q, refusal{http.StatusNotFound, fmt.Sprintf("source %s captures no table %q", source.Name, name)}
		}
	}
	if at := r.FormValue("time"); at != "" {
		if q.from.Time, err = time.Parse(time.RFC3339, at); err != nil {
			return q, refusal{http.StatusBadRequest, fmt.Sprintf("time is %q; write it as 2027-01-31T12:00:00Z", at)}
		}
	}
	from, fromErr := number("the sequence", r.FormValue("from"))
	before, beforeErr := number("before", r.FormValue("before"))
	q.from.Seq, q.before = uint64(from), uint64(before)
	return q, errors.Join(fromErr, beforeErr)
}

// events returns one page, oldest first.
func (s *Server) events(r *http.Request) ([]shownEvent, error) {
	q, err := s.parseEventQuery(r)
	if err != nil {
		return nil, err
	}
	bus, err := s.bus()
	if err != nil {
		return nil, err
	}
	history := bus.Stream(r.PathValue("source")).History()
	span, err := history.Range(r.Context(), q.from)
	if err != nil {
		return nil, err
	}
	if q.from != (stream.Offset{}) {
		return firstPage(r.Context(), history, span, q.table)
	}
	span.To = min(span.To, cmp.Or(q.before, stream.Forever)-1)
	return lastPage(r.Context(), history, span, q.table)
}

func firstPage(ctx context.Context, history stream.History, span stream.Range, table []cdc.TableName) ([]shownEvent, error) {
	page := []shownEvent{}
	err := history.Scan(ctx, span, func(event cdc.Event) error {
		if page = append(page, show(event)); len(page) == pageSize {
			return stream.ErrStopScan
		}
		return nil
	}, table...)
	return page, err
}

// lastPage reads ever longer stretches back from the end, since a stream can be read only forwards.
func lastPage(ctx context.Context, history stream.History, span stream.Range, table []cdc.TableName) ([]shownEvent, error) {
	page := []shownEvent{}
	for length := uint64(2 * pageSize); len(page) < pageSize && span.Len() > 0; length *= 4 {
		stretch := stream.Range{From: span.To + 1 - min(length, span.Len()), To: span.To}
		var last []cdc.Event
		err := history.Scan(ctx, stretch, func(event cdc.Event) error {
			last = append(last, event)
			last = last[max(len(last)+len(page)-pageSize, 0):]
			return nil
		}, table...)
		if err != nil {
			return nil, err
		}
		for i, event := range last {
			page = slices.Insert(page, i, show(event))
		}
		span.To = stretch.From - 1
	}
	return page, nil
}
