package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/wake"
)

var retries = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "tailrace_retries_total", Help: "Failures after which a part tried again.",
}, []string{"part"})

// Part is something that this process keeps running: the capture of one source, or one consumer.
// Lead and Share run it. The other methods record how it is doing, and are safe for concurrent use.
//
// A part may run several tasks at once, such as a follower for each of two streams. Faults and findings
// are kept by task, so that one task's success does not hide another's failure.
type Part struct {
	name  string
	parts *Parts
	// changed wakes the goroutine that publishes the report, so that a new state shows at once.
	changed chan struct{}

	mu       sync.Mutex
	report   Report
	faults   map[string]error
	findings map[string][]cdc.Finding
	handled  uint64
	meter    meter
	// leaseEnds is when the lease runs out unless it is renewed.
	leaseEnds time.Time
	// progressLogged is when the progress of a long task was last logged, or else when the task began.
	progressLogged time.Time
}

// WholePart is the task of a fault that concerns all of a part's work.
const WholePart = ""

// Logging returns a context whose log lines name the part.
func (p *Part) Logging(ctx context.Context) context.Context {
	return zerolog.Ctx(ctx).With().Str("part", p.name).Logger().WithContext(ctx)
}

// Report returns what this process says of the part now.
func (p *Part) Report() Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.report
}

// Count records that the part has handled some events or keys. A part with work waiting that counts none is stalled.
func (p *Part) Count(handled int) {
	if handled > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.handled, p.report.Progressed = p.handled+uint64(handled), time.Now()
	}
}

// ShowProgress records that the part is not stalled, although it has nothing to count yet: it is
// in the middle of a long batch, or waits by design for another part that is making progress.
func (p *Part) ShowProgress() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Progressed = time.Now()
}

// progressLogEvery paces the log's lines about a long task.
const progressLogEvery = 10 * time.Second

// SetProgress records how far a long task has come, or with nil that it has ended. `status` and the
// dashboard show it, and the log does every few seconds. A part that keeps calling this is not stalled.
func (p *Part) SetProgress(ctx context.Context, progress *TaskProgress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.report.Progress == nil || progress == nil:
		p.progressLogged = time.Now()
		wake.Up(p.changed)
	case time.Since(p.progressLogged) >= progressLogEvery:
		p.progressLogged = time.Now()
		zerolog.Ctx(ctx).Info().Int("percent", progress.Percent).Msg(progress.Doing)
	}
	p.report.Progress, p.report.Progressed = progress, time.Now()
}

// UpdateCapture changes the report's fields that only capture has.
func (p *Part) UpdateCapture(update func(*CaptureReport)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	update(&p.report.CaptureReport)
}

// SetRunning records that a task works. The part is running unless another task has a fault.
func (p *Part) SetRunning(ctx context.Context, task string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	failed := len(p.faults) > 0
	delete(p.faults, WholePart)
	delete(p.faults, task)
	if len(p.faults) > 0 {
		p.showFault(p.faults[slices.Min(slices.Collect(maps.Keys(p.faults)))])
		return
	}
	if failed {
		zerolog.Ctx(ctx).Info().Msg("working again")
	}
	p.show(Running)
}

// SetFault records why a task cannot work. It logs each new error once, and alerts if retrying cannot help.
func (p *Part) SetFault(ctx context.Context, task string, err error) {
	retries.WithLabelValues(p.name).Inc()
	p.mu.Lock()
	known := p.faults[task] != nil && p.faults[task].Error() == err.Error()
	if task == WholePart {
		clear(p.faults)
	}
	p.faults[task] = err
	p.showFault(err)
	p.mu.Unlock()
	if known {
		return
	}
	state, level := stateAfter(err), zerolog.WarnLevel
	if state == Stopped {
		level = zerolog.ErrorLevel
	}
	zerolog.Ctx(ctx).WithLevel(level).Err(err).Msg(string(state))
	if state != Retrying {
		p.parts.Alert(fmt.Sprintf("%s is %s", p.name, state), err.Error())
	}
}

// SetFindings replaces the problems that a task has found and works around. Each new one is logged and sent as an
// alert. `status` lists them all; one that is not a warning makes it unhealthy and keeps `wait` from succeeding.
func (p *Part) SetFindings(ctx context.Context, task string, findings ...cdc.Finding) {
	p.mu.Lock()
	known := p.findings[task]
	if slices.Equal(known, findings) {
		p.mu.Unlock()
		return
	}
	p.findings[task], p.report.Findings = slices.Clone(findings), nil
	for _, task := range slices.Sorted(maps.Keys(p.findings)) {
		p.report.Findings = append(p.report.Findings, p.findings[task]...)
	}
	wake.Up(p.changed)
	p.mu.Unlock()

	for _, finding := range findings {
		if !slices.Contains(known, finding) {
			zerolog.Ctx(ctx).Warn().Str("fix", finding.Fix).Msg(finding.Problem)
			p.parts.Alert(p.name+" has found a problem", finding.Problem+". Fix: "+finding.Fix)
		}
	}
}

// setIdle records a state in which the part does no work, and so has no faults.
func (p *Part) setIdle(state State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.faults)
	p.show(state)
}

// show puts a state in the report, and showFault an error. The caller must hold p.mu.
func (p *Part) show(state State) {
	if p.report.State != state {
		p.report.Since = time.Now()
		wake.Up(p.changed)
	}
	p.report.State, p.report.Error, p.report.Gap = state, "", nil
}

func (p *Part) showFault(err error) {
	p.show(stateAfter(err))
	p.report.Error = err.Error()
	p.report.Gap, _ = errors.AsType[*cdc.GapError](err)
}

// maxReportedFindings keeps a report within one NATS message when thousands of tables have the same problem.
const maxReportedFindings = 50

func (p *Part) encodeReport() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Rate = p.meter.rate(sample{time.Now(), p.handled})
	report := p.report
	if len(report.Findings) > maxReportedFindings {
		problems := slices.DeleteFunc(slices.Clone(report.Findings), func(f cdc.Finding) bool { return f.Warning })
		report.Findings = append(problems, report.Findings...)[:maxReportedFindings]
	}
	body, _ := json.Marshal(report) // it holds nothing that cannot be encoded
	return body
}

// awaitRenewal waits until the report is due again. If ctx ends first, it returns the cause.
func (p *Part) awaitRenewal(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-p.changed:
	case <-time.After(leaseRenewal):
	}
	return context.Cause(ctx)
}
