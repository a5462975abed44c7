package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// Parts knows the parts that this process runs, and can ask NATS about those of every process.
type Parts struct {
	js jetstream.JetStream
	// leases holds the report of each working part. An entry expires unless its process renews it.
	leases jetstream.KeyValue
	// restoreBuckets creates the buckets again, in case NATS has lost its storage.
	restoreBuckets func(context.Context)
	// holder names this process in its leases and reports, as host:pid:tag.
	holder string
	alert  func(subject, message string)

	mu     sync.Mutex
	local  map[string]*Part
	tables map[string]string
}

func newParts(js jetstream.JetStream, leases jetstream.KeyValue, restoreBuckets func(context.Context)) *Parts {
	host, _ := os.Hostname()
	return &Parts{
		js: js, leases: leases, restoreBuckets: restoreBuckets,
		holder: fmt.Sprintf("%s:%d:%s", host, os.Getpid(), nuid.Next()[:4]),
		alert:  func(string, string) {}, local: map[string]*Part{},
	}
}

// Part returns this process's part of that name. From the first call on, LocalReports includes it.
func (p *Parts) Part(name string) *Part {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.local[name] == nil {
		p.local[name] = &Part{
			name: name, parts: p, changed: make(chan struct{}, 1),
			report: Report{Part: name, Holder: p.holder, Tables: p.tables[name]},
			faults: map[string]error{}, findings: map[string][]cdc.Finding{},
		}
	}
	return p.local[name]
}

// Reset forgets this process's parts, with their faults and findings. They must all have stopped.
// tables holds, by part, the Report.Tables of those that start next.
func (p *Parts) Reset(tables map[string]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.local)
	p.tables = tables
}

// OnAlert names the function that Alert calls. It must not block. Call OnAlert before starting any part.
func (p *Parts) OnAlert(alert func(subject, message string)) { p.alert = alert }

// Alert tells the operators of something that needs a person. The texts must hold no personal data.
func (p *Parts) Alert(subject, message string) { p.alert(subject, message) }

// LocalReports returns the reports of this process's parts, standbys included.
func (p *Parts) LocalReports() (reports []Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, part := range p.local {
		reports = append(reports, part.Report())
	}
	return reports
}

// Reports returns the reports of all working parts, in any process. Standbys make none.
func (p *Parts) Reports(ctx context.Context) ([]Report, error) {
	reports, err := LoadAll[Report](ctx, p.js, p.leases, ">")
	if errors.Is(err, nats.ErrStreamNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) { // the embedded server's leases end with the `run` that held them
		return nil, nil
	}
	return reports, err
}

// Leader returns the report of the process that leads a part, if any does.
func (p *Parts) Leader(ctx context.Context, part string) (report Report, up bool, err error) {
	report, revision, err := Load[Report](ctx, p.leases, part)
	return report, revision != 0, err
}

// AwaitIdle returns nil once no process holds the part's lease. It fails if the lease is
// renewed meanwhile. If the holder has died, it waits the few seconds until the lease expires.
func (p *Parts) AwaitIdle(ctx context.Context, part string) error {
	for first := uint64(0); ; {
		holder, revision, err := Load[Report](ctx, p.leases, part)
		first = cmp.Or(first, revision)
		switch {
		case revision == 0:
			return err
		case revision != first:
			return fmt.Errorf("%s is running in %s", part, holder.Holder)
		}
		if err := clock.Sleep(ctx, leasePoll); err != nil {
			return err
		}
	}
}
