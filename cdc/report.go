package cdc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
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

// Report is what a process says of one of its parts. It is renewed in NATS every second, and when its state changes.
type Report struct {
	// Part is a consumer's name, or CapturePart of a source.
	Part   string    `json:"part"`
	Holder string    `json:"holder"`
	State  State     `json:"state"`
	Since  time.Time `json:"since"`
	Error  string    `json:"error,omitempty"`
	// Rate is the events or keys handled a second of late, and Progressed when there last were any.
	Rate       float64   `json:"rate,omitempty"`
	Progressed time.Time `json:"progressed,omitzero"`
	meter      meter
	changed    chan struct{}

	// The rest is for capture only.
	Position string `json:"position,omitempty"`
	// LagSeconds is how old the changes now being read are; zero when there are none.
	LagSeconds    float64            `json:"lag_seconds,omitempty"`
	RetainedBytes int64              `json:"retained_bytes,omitempty"`
	Snapshots     []SnapshotProgress `json:"snapshots,omitempty"`
}

// SnapshotProgress is an unfinished snapshot. Estimate is the server's guess at the table's rows.
type SnapshotProgress struct {
	Table    string `json:"table"`
	Rows     int64  `json:"rows"`
	Estimate int64  `json:"estimate"`
}

// CapturePart names a source's reader in reports.
func CapturePart(source string) string { return "capture." + source }

func (b *Bus) updateReport(part string, update func(*Report)) Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	report, known := b.reports[part]
	if !known {
		report = Report{Part: part, Holder: b.instance, changed: make(chan struct{}, 1)}
	}
	before := report.State
	if update(&report); report.State != before {
		signal(report.changed)
	}
	b.reports[part] = report
	return report
}

// awaitRenewal waits until a part's report is due again. If ctx ends first, it returns the cause.
func (b *Bus) awaitRenewal(ctx context.Context, part string) error {
	select {
	case <-ctx.Done():
	case <-b.report(part).changed:
	case <-time.After(leaseRenewal):
	}
	return context.Cause(ctx)
}

func (b *Bus) encodeReport(part string) []byte {
	body, _ := json.Marshal(b.updateReport(part, (*Report).measure))
	return body
}

// setState records a state without a fault, and logs the recovery if there was one.
func (b *Bus) setState(ctx context.Context, part string, state State) {
	b.updateReport(part, func(r *Report) {
		if r.State == state {
			return
		}
		if r.Error != "" && state == Running {
			zerolog.Ctx(ctx).Info().Msg("working again")
		}
		r.State, r.Since, r.Error = state, time.Now(), ""
	})
}

// setFault records why a part cannot work. It logs, and alerts for what needs a person, only on a change.
func (b *Bus) setFault(ctx context.Context, part string, err error) {
	state, level := Retrying, zerolog.WarnLevel
	if isGap(err) {
		state, level = Stopped, zerolog.ErrorLevel
	} else if errors.Is(err, ErrStreamFull) {
		state = Full
	}
	var news bool
	b.updateReport(part, func(r *Report) {
		news = r.Error != err.Error()
		if r.State != state {
			r.Since = time.Now()
		}
		r.State, r.Error = state, err.Error()
	})
	retries.WithLabelValues(part).Inc()
	if !news {
		return
	}
	zerolog.Ctx(ctx).WithLevel(level).Err(err).Msg(string(state))
	if state != Retrying {
		b.alert(fmt.Sprintf("%s is %s", part, state), err.Error())
	}
}

func isGap(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return gap
}

// LocalReports returns the reports of this process's parts, standbys included.
func (b *Bus) LocalReports() []Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.reports))
}

// Reports returns the reports of all working copies, in any process. Standbys make none.
func (b *Bus) Reports(ctx context.Context) ([]Report, error) {
	reports, err := loadAll[Report](ctx, b.leases, ">")
	if errors.Is(err, nats.ErrStreamNotFound) { // the embedded server's leases end with the `run` that held them
		return nil, nil
	}
	return reports, err
}

// report returns this process's report on a part.
func (b *Bus) report(part string) Report { return b.updateReport(part, func(*Report) {}) }

// Report returns the report of whichever process leads a part, if any does.
func (b *Bus) Report(ctx context.Context, part string) (report Report, up bool, err error) {
	report, revision, err := load[Report](ctx, b.leases, part)
	return report, revision != 0, err
}
