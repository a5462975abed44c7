package stream

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
)

// Tables returns, in order, the tables of which the stream holds events.
func (h History) Tables(ctx context.Context) (tables []cdc.TableName, err error) {
	v, err := h.stream.View(ctx)
	if err != nil {
		return nil, err
	}
	events := h.stream.Bus.Names.Events(h.stream.Source)
	info, err := v.Info(ctx, jetstream.WithSubjectFilter(events))
	if err != nil {
		return nil, fmt.Errorf("list the subjects of %s: %w", h.stream.Name(), err)
	}
	for subject := range info.State.Subjects {
		var table cdc.TableName
		schema, name, _ := strings.Cut(strings.TrimPrefix(subject, strings.TrimSuffix(events, ">")), ".")
		table.Schema, _ = url.PathUnescape(schema)
		table.Name, _ = url.PathUnescape(name)
		if h.stream.Bus.Names.Table(h.stream.Source, table) == subject { // otherwise tailrace did not write it
			tables = append(tables, table)
		}
	}
	slices.SortFunc(tables, cdc.TableName.Compare)
	return tables, nil
}

// CommittedFrom returns the sequence after the last event that the source committed before a time.
// After an outage, events are stored long after their commit, so this differs from the Offset of that time.
func (h History) CommittedFrom(ctx context.Context, at time.Time) (uint64, error) {
	v, err := h.stream.View(ctx)
	if err != nil {
		return 0, err
	}
	before, err := v.Last(ctx, h.stream.Bus.Names.Events(h.stream.Source), func(msg *jetstream.RawStreamMsg) bool {
		event, _ := cdc.ParseEvent(msg.Sequence, msg.Data) // a large event's stub has the time too
		return event.Committed.Before(at)
	})
	if before == nil {
		return max(v.FirstSeq, 1), err
	}
	return before.Sequence + 1, nil
}
