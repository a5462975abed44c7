package web

import (
	"errors"
	"net/http"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/ops/rowhistory"
)

// shownChange is what one event did to its row.
type shownChange struct {
	Columns []shownColumn `json:"columns"`
	// Basis is the sequence of the earlier event that the old values come from, if they do.
	Basis uint64 `json:"basis,omitempty"`
	// Searching is set while the search for that event is unfinished. Asking again continues it.
	Searching bool `json:"searching,omitempty"`
}

// shownColumn has Old only if the column has changed, or the row is deleted. It has neither value if the log left it out.
type shownColumn struct {
	Name string      `json:"name"`
	Old  *shownValue `json:"old,omitempty"`
	New  *shownValue `json:"new,omitempty"`
}

type shownValue struct {
	// Kind is "null" for SQL's NULL, "text" for a string, and "json" for all else.
	Kind string `json:"kind"`
	Text string `json:"text"`
	// Bytes is the size of the whole value, if Text is only an excerpt.
	Bytes int `json:"bytes,omitempty"`
}

func (s *Server) change(r *http.Request) (shownChange, error) {
	source, err := s.sourceStream(r.PathValue("source"))
	if err != nil {
		return shownChange{}, err
	}
	seq, err := number("the sequence", r.PathValue("seq"))
	if err != nil {
		return shownChange{}, err
	}
	event, err := source.History().Event(r.Context(), uint64(seq))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return shownChange{}, refusal{http.StatusNotFound, "the stream no longer holds this event"}
	}
	if err != nil {
		return shownChange{}, err
	}
	change, err := s.indexes.of(source, event.Table).ChangeOf(r.Context(), event)
	shown := shownChange{Columns: []shownColumn{}, Basis: change.Basis}
	for _, column := range change.Columns {
		shown.Columns = append(shown.Columns, showColumn(column))
	}
	if _, shown.Searching = errors.AsType[rowhistory.Unfinished](err); shown.Searching {
		return shown, nil
	}
	return shown, err
}

// showColumn cuts long values down to the place where they begin to differ.
func showColumn(column rowhistory.Column) shownColumn {
	shown, same := shownColumn{Name: column.Name, New: showValue(column.New)}, 0
	if column.Changed() || column.New == "" {
		shown.Old = showValue(column.Old)
	}
	if column.Changed() {
		for same < min(len(shown.Old.Text), len(shown.New.Text)) && shown.Old.Text[same] == shown.New.Text[same] {
			same++
		}
	}
	shown.Old.cutAround(same)
	shown.New.cutAround(same)
	return shown
}

func showValue(value rowhistory.Value) *shownValue {
	switch {
	case value == "":
		return nil
	case value == rowhistory.Null:
		return &shownValue{Kind: "null"}
	case value[0] == '"':
		return &shownValue{Kind: "text", Text: gjson.Parse(string(value)).Str}
	}
	return &shownValue{Kind: "json", Text: string(value)}
}

// cutAround shortens a long text to an excerpt that begins a little before an offset.
func (v *shownValue) cutAround(offset int) {
	const longest, lead = 300, 40
	if v == nil || len(v.Text) <= longest {
		return
	}
	wholeRune := func(at int) int {
		for at < len(v.Text) && !utf8.RuneStart(v.Text[at]) {
			at++
		}
		return at
	}
	from := wholeRune(max(offset-lead, 0))
	to := wholeRune(min(from+longest, len(v.Text)))
	excerpt := v.Text[from:to]
	if from > 0 {
		excerpt = "…" + excerpt
	}
	if to < len(v.Text) {
		excerpt += "…"
	}
	v.Text, v.Bytes = excerpt, len(v.Text)
}
