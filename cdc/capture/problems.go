package capture

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/cdc"
)

// problems collects what is wrong while an attempt goes on, for its part's findings.
type problems struct {
	// unreported asks the periodic report to include the findings. Thousands of tables may fail within a moment.
	unreported atomic.Bool

	mu sync.Mutex
	// checked holds the last findings of Source.Check, without the warnings that only `check` shows, and named the tables that they name.
	checked []cdc.Finding
	named   map[cdc.TableName]bool
	// lasting names the tables that were suspended before the last check, and still are. Only then is the suspension of a
	// table that a pattern matches a problem. Until a check, it may only mean that the table was dropped or replaced.
	lasting map[cdc.TableName]bool
	// checkedAt is when Source.Check last gave an answer, and checkTook how long its last call took.
	checkedAt time.Time
	checkTook time.Duration
	// checkFailure is set once Source.Check has done nothing but fail for a while.
	checkFailure *cdc.Finding
	// snapshots holds why a table's snapshot makes no progress.
	snapshots map[cdc.TableName]cdc.Finding
	// reported holds what the engine gave to SetFindings, by topic.
	reported map[string][]cdc.Finding
	// serious says that the last report had more than warnings.
	serious bool
}

// attemptKey is the key under which a context holds its attempt.
type attemptKey struct{}

// SetFindings lets Source.Open and a Reader's methods report problems that do not stop them, such as what Open is
// waiting for. ctx is the one that they were given. The findings replace those of the same topic, and suspend no table.
func SetFindings(ctx context.Context, topic string, findings ...cdc.Finding) {
	a, inCapture := ctx.Value(attemptKey{}).(*attempt)
	if !inCapture {
		return
	}
	a.problems.mu.Lock()
	a.problems.reported[topic] = findings
	a.problems.mu.Unlock()
	a.reportFindings(ctx)
}

func (p *problems) setChecked(findings []cdc.Finding) { p.setCheckResult(findings, nil, 0) }

func (p *problems) setCheckResult(findings []cdc.Finding, err error, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checkTook = took
	if err != nil {
		if p.checkFailure == nil && time.Since(p.checkedAt) > 2*checkEvery {
			p.checkFailure = &cdc.Finding{
				Problem: fmt.Sprintf("%v, so a problem with its tables would go unseen: %v", errCheckFailed, err),
				Fix:     "run `tailrace check`, and see that the server accepts another connection from tailrace",
			}
		}
		return
	}
	p.checked = slices.DeleteFunc(slices.Clone(findings), func(f cdc.Finding) bool { return f.Warning && !f.LeftOut })
	p.checkedAt, p.checkFailure, p.named = time.Now(), nil, map[cdc.TableName]bool{}
	for _, finding := range p.checked {
		p.named[finding.Table] = true
	}
}

func (p *problems) setLasting(suspended []tableState, recovering []cdc.TableName) {
	lasting := map[cdc.TableName]bool{}
	for _, table := range suspended {
		lasting[table.TableName] = true
	}
	for _, name := range recovering {
		delete(lasting, name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !maps.Equal(p.lasting, lasting) {
		p.unreported.Store(true)
	}
	p.lasting = lasting
}

func (p *problems) exist() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.serious
}

func (p *problems) checkDuration() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.checkTook
}

// unfitTables returns the findings of the last check that suspend a table.
func (p *problems) unfitTables() []cdc.Finding {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.checked), func(f cdc.Finding) bool { return !f.Suspends() })
}

// names reports whether the last check found a problem with the table.
func (p *problems) names(table cdc.TableName) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.named[table]
}

// setSnapshot records why a table's snapshot makes no progress. A nil finding clears that.
func (p *problems) setSnapshot(table cdc.TableName, finding *cdc.Finding) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if finding != nil {
		p.snapshots[table] = *finding
		p.unreported.Store(true)
	} else if _, had := p.snapshots[table]; had {
		delete(p.snapshots, table)
		p.unreported.Store(true)
	}
}

// reportFindings makes the attempt's problems the findings of its part.
func (a *attempt) reportFindings(ctx context.Context) {
	// Each finding is a log line and an alert, and one cause, such as a revoked role, can affect thousands of tables.
	const task, most = "capture", 20
	p := &a.problems
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil { // the next attempt may have reported already
		return
	}

	findings := slices.Clone(p.checked)
	for _, table := range a.w.saved.where(func(t tableState) bool { return t.Suspended != nil && !p.named[t.TableName] }) {
		if !table.Matched || p.lasting[table.TableName] {
			findings = append(findings, *table.Suspended)
		}
	}
	for i, finding := range findings {
		if finding.Suspends() {
			findings[i].Problem += ". The stream misses changes of this table until that is put right, and then the table is read again"
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(p.snapshots), cdc.TableName.Compare) {
		if !p.named[name] && a.w.saved.get(name).Suspended == nil {
			findings = append(findings, p.snapshots[name])
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(p.reported)) {
		findings = append(findings, p.reported[topic]...)
	}
	if p.checkFailure != nil {
		findings = append(findings, *p.checkFailure)
	}
	if len(findings) > most {
		warnings := slices.DeleteFunc(slices.Clone(findings), func(f cdc.Finding) bool { return !f.Warning })
		findings = append(slices.DeleteFunc(findings, func(f cdc.Finding) bool { return f.Warning }), warnings...)
		onlyWarnings := cdc.Refusal(findings[most:]) == nil
		findings = append(findings[:most], cdc.Finding{
			Warning: onlyWarnings, Problem: "more tables have problems than are listed here", Fix: "run `tailrace check`",
		})
	}
	p.serious = cdc.Refusal(findings) != nil
	a.part.SetFindings(ctx, task, findings...)
}
