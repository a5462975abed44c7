package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/internal/ops/rowhistory"
)

// largestShown keeps a page of events small enough for a browser.
const largestShown = 256 * humanize.KiByte

// shownEvent is an event with its sequence. Event is left out if it is very large.
type shownEvent struct {
	Seq       uint64          `json:"seq"`
	Op        cdc.Op          `json:"op"`
	Table     string          `json:"table"`
	Key       json.RawMessage `json:"key,omitempty"`
	OldKey    json.RawMessage `json:"old_key,omitempty"`
	Moved     bool            `json:"moved,omitempty"`
	Resync    bool            `json:"resync,omitempty"`
	Committed time.Time       `json:"committed"`
	Bytes     int             `json:"bytes"`
	Event     json.RawMessage `json:"event,omitempty"`
	// Altered names the changed columns, as far as the event and those before it on the page tell.
	Altered []string `json:"altered,omitempty"`
}

func showPage(events []cdc.Event) []shownEvent {
	page, rows := []shownEvent{}, rowhistory.Tracker{}
	for _, event := range events {
		shown := shownEvent{
			Seq: event.Seq, Op: event.Op, Table: event.Table.String(), Moved: event.Moved, Resync: event.Resync,
			Committed: event.Committed, Bytes: len(event.Raw),
		}
		if json.Valid(event.Raw) { // anybody who may use NATS can publish on these subjects
			shown.Key, shown.OldKey = json.RawMessage(event.Key), json.RawMessage(event.OldKey)
			if len(event.Raw) <= largestShown {
				shown.Event = event.Raw
			}
		}
		for _, column := range rows.Apply(event).Columns {
			if column.Changed() {
				shown.Altered = append(shown.Altered, column.Name)
			}
		}
		page = append(page, shown)
	}
	return page
}

func (s *Server) sourceStream(name string) (*stream.Stream, error) {
	if _, err := s.kit.Config.Source(name); err != nil {
		return nil, refusal{http.StatusNotFound, err.Error()}
	}
	bus, err := s.bus()
	if err != nil {
		return nil, err
	}
	return bus.Stream(name), nil
}

// tablesOf returns the captured tables, and any others that the stream still has events of.
func (s *Server) tablesOf(ctx context.Context, source *stream.Stream) ([]cdc.TableName, error) {
	captured, err := capture.Tables(ctx, source, s.kit.Config.Sources[source.Source])
	if err != nil {
		return nil, err
	}
	tables, err := source.History().Tables(ctx)
	tables = append(tables, captured...)
	slices.SortFunc(tables, cdc.TableName.Compare)
	return slices.Compact(tables), err
}

// tables lists each source's tables.
func (s *Server) tables(r *http.Request) (map[string][]string, error) {
	names := map[string][]string{}
	for name := range s.kit.Config.Sources {
		source, err := s.sourceStream(name)
		if err != nil {
			return nil, err
		}
		tables, err := s.tablesOf(r.Context(), source)
		if err != nil && !errors.Is(err, stream.ErrNoStream) {
			return nil, err
		}
		names[name] = []string{}
		for _, table := range tables {
			names[name] = append(names[name], table.String())
		}
	}
	return names, nil
}

// eventQuery asks for a page of events. If from or committed is set, the page starts there.
// Otherwise it ends before the sequence in before, or at the end of the stream if that is zero too.
type eventQuery struct {
	source       *stream.Stream
	table        []cdc.TableName // at most one
	key          string
	from, before uint64
	committed    time.Time
}

func (s *Server) parseEventQuery(r *http.Request) (q eventQuery, err error) {
	if q.source, err = s.sourceStream(r.PathValue("source")); err != nil {
		return q, err
	}
	if name := r.FormValue("table"); name != "" {
		if q.table, err = s.tablesOf(r.Context(), q.source); err != nil {
			return q, err
		}
		if q.table = slices.DeleteFunc(q.table, func(table cdc.TableName) bool { return table.String() != name }); len(q.table) == 0 {
			return q, refusal{http.StatusNotFound, fmt.Sprintf("source %s has no events of a table %q", q.source.Source, name)}
		}
	}
	// The key comes in a header, since proxies log addresses and a key may be personal data.
	if q.key, err = url.PathUnescape(r.Header.Get("Row-Key")); err != nil {
		return q, refusal{http.StatusBadRequest, "the Row-Key header must be percent-encoded"}
	}
	if at := r.FormValue("time"); at != "" {
		if q.committed, err = time.Parse(time.RFC3339, at); err != nil {
			return q, refusal{http.StatusBadRequest, fmt.Sprintf("time is %q; write it as 2027-01-31T12:00:00Z", at)}
		}
	}
	from, fromErr := number("the sequence", r.FormValue("from"))
	before, beforeErr := number("before", r.FormValue("before"))
	q.from, q.before = uint64(from), uint64(before)
	return q, errors.Join(fromErr, beforeErr)
}

// scanner calls each with the wanted events in a range.
type scanner func(ctx context.Context, span stream.Range, each func(cdc.Event) error) error

// events returns one page, oldest first.
func (s *Server) events(r *http.Request) ([]shownEvent, error) {
	ctx := r.Context()
	q, err := s.parseEventQuery(r)
	if err != nil {
		return nil, err
	}
	history := q.source.History()
	span, err := history.Range(ctx, stream.Offset{Seq: q.from})
	if err == nil && !q.committed.IsZero() {
		span.From, err = history.CommittedFrom(ctx, q.committed)
	}
	if err != nil {
		return nil, err
	}
	scan := func(ctx context.Context, span stream.Range, each func(cdc.Event) error) error {
		return history.Scan(ctx, span, each, q.table...)
	}
	if strings.TrimSpace(q.key) != "" {
		row, err := s.indexes.of(q.source, q.table...).Find(ctx, rowhistory.ParseKey(q.key))
		if err != nil {
			return nil, err
		}
		scan = row.Scan
	}
	read := firstPage
	if q.from == 0 && q.committed.IsZero() {
		read, span.To = lastPage, min(span.To, cmp.Or(q.before, stream.Forever)-1)
	}
	events, err := read(ctx, scan, span)
	return showPage(events), err
}

func firstPage(ctx context.Context, scan scanner, span stream.Range) (page []cdc.Event, err error) {
	err = scan(ctx, span, func(event cdc.Event) error {
		if page = append(page, event); len(page) == pageSize {
			return stream.ErrStopScan
		}
		return nil
	})
	return page, err
}

// lastPage reads ever longer stretches back from the end, since a stream can be read only forwards.
func lastPage(ctx context.Context, scan scanner, span stream.Range) (page []cdc.Event, err error) {
	for length := uint64(2 * pageSize); len(page) < pageSize && span.Len() > 0; length *= 4 {
		stretch := stream.Range{From: span.To + 1 - min(length, span.Len()), To: span.To}
		var last []cdc.Event
		err := scan(ctx, stretch, func(event cdc.Event) error {
			last = append(last, event)
			last = last[max(len(last)+len(page)-pageSize, 0):]
			return nil
		})
		if err != nil {
			return nil, err
		}
		page, span.To = append(last, page...), stretch.From-1
	}
	return page, nil
}

// indexes keeps an index for each table that has been searched, so that only its first search reads the stream.
type indexes struct{ byTable sync.Map }

func (all *indexes) of(source *stream.Stream, table ...cdc.TableName) *rowhistory.Index {
	fresh := rowhistory.NewIndex(source, table...)
	fresh.Patience = 2 * time.Second // then the page shows how far the search has come, and asks again
	index, _ := all.byTable.LoadOrStore(fmt.Sprintf("%s %#v", source.Source, table), fresh)
	return index.(*rowhistory.Index)
}
