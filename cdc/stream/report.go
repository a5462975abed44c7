package stream

import (
	"errors"
	"time"

	"github.com/tailrace/tailrace/cdc"
)

// State is what a part is doing.
type State string

// The states of a part. A part that no process reports on is down.
const (
	Standby  State = "standby"
	Starting State = "starting"
	Running  State = "running"
	Retrying State = "retrying"
	Full     State = "full"
	Stopped  State = "stopped"
)

// ErrFull means that the stream is at nats.max_bytes. Capture waits until consumers have read enough for history to be discarded.
var ErrFull = errors.New("the stream is full, so capture waits for its consumers; `tailrace status` shows which is behind, and nats.max_bytes sets the size")

// stateAfter returns the state that an error puts a part in.
func stateAfter(err error) State {
	switch {
	case cdc.IsGap(err):
		return Stopped
	case errors.Is(err, ErrFull):
		return Full
	}
	return Retrying
}

// Report is what a process says of one of its parts. It is renewed in NATS every second, and when the state changes.
type Report struct {
	// Part is a consumer's name, or CapturePart of a source.
	Part string `json:"part"`
	// Holder names the process, as host:pid:tag.
	Holder string    `json:"holder"`
	State  State     `json:"state"`
	Since  time.Time `json:"since"`
	Error  string    `json:"error,omitempty"`
	// Tables, for capture or a sink, is a digest of the tables that its config lists.
	Tables string `json:"tables,omitempty"`
	// Gap is set in the state Stopped.
	Gap *cdc.GapError `json:"gap,omitempty"`
	// Findings are problems that the part works around, such as one table that cannot be captured.
	Findings []cdc.Finding `json:"findings,omitempty"`
	// Rate is the events or keys handled a second over the last few seconds, and Progressed when the last one was.
	Rate       float64   `json:"rate,omitempty"`
	Progressed time.Time `json:"progressed,omitzero"`
	// Progress is set during a long task whose work does not count as handled until it ends.
	Progress *TaskProgress `json:"progress,omitempty"`

	CaptureReport
}

// TaskProgress is how far a long task has come.
type TaskProgress struct {
	// Doing is for people, such as "loading 90,000 orders: matching".
	Doing   string `json:"doing"`
	Percent int    `json:"percent"`
}

// CaptureReport holds the fields that only capture reports.
type CaptureReport struct {
	Position string `json:"position,omitempty"`
	// LagSeconds is how old the changes now being read are; zero when there are none.
	LagSeconds    float64            `json:"lag_seconds,omitempty"`
	RetainedBytes int64              `json:"retained_bytes,omitempty"`
	Snapshots     []SnapshotProgress `json:"snapshots,omitempty"`
	// Inspected is when the source last answered the query that capture sends it every few seconds.
	Inspected time.Time `json:"inspected,omitzero"`
}

// SnapshotProgress is an unfinished snapshot. Estimate is the server's guess at the table's rows.
type SnapshotProgress struct {
	Table    string `json:"table"`
	Rows     int64  `json:"rows"`
	Estimate int64  `json:"estimate"`
}

// CapturePart names the part that captures a source.
func CapturePart(source string) string { return "capture." + source }

// rateWindow is the least time over which a rate is taken, once a part has run that long.
const rateWindow = 5 * time.Second

// meter turns a running total into a rate, by comparing it with the older of two samples.
type meter struct{ older, newer sample }

type sample struct {
	at    time.Time
	total uint64
}

func (m *meter) rate(now sample) float64 {
	switch {
	case m.older.at.IsZero():
		m.older, m.newer = now, now
	case now.at.Sub(m.newer.at) >= rateWindow:
		m.older, m.newer = m.newer, now
	}
	return float64(now.total-m.older.total) / max(now.at.Sub(m.older.at), leaseRenewal).Seconds()
}
