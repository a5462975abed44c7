package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/stream"
)

// The probes in this file are about this process alone, and need no secret. So they name only
// parts and states. Causes can hold servers' addresses, and are left to Status.

var errNoNATS = errors.New("NATS does not answer")

// withoutAddress stands for an error of Bus.
func withoutAddress(err error) error {
	if errors.Is(err, ErrStarting) {
		return err
	}
	return errNoNATS
}

// Ready fails unless every part of this process is running or standing by. It asks no server.
func (m *Monitor) Ready() error {
	bus, err := m.Bus()
	if err != nil {
		return withoutAddress(err)
	}
	reports := bus.Parts.LocalReports()
	if len(reports) == 0 {
		return errors.New("no part has started")
	}
	return faults(reports, stream.Running, stream.Standby)
}

// Health fails if NATS does not answer or a part of this process is failing, held back,
// stopped or stalled, or goes on only by leaving something out, such as a table that cannot be captured.
func (m *Monitor) Health(ctx context.Context) error {
	bus, err := m.Bus()
	if err != nil {
		return withoutAddress(err)
	}
	status := m.Status(ctx)
	if status.natsErr != nil {
		return errNoNATS
	}
	reports := bus.Parts.LocalReports()
	for i, report := range reports {
		stalled := func(c Consumer) bool { return c.Name == report.Part && c.State == Stalled }
		if report.State == stream.Running && slices.ContainsFunc(status.Consumers, stalled) {
			reports[i].State = Stalled
		} else if report.State == stream.Running && cdc.Refusal(report.Findings) != nil {
			reports[i].State = "running with a problem"
		}
	}
	return faults(reports, stream.Running, stream.Standby, stream.Starting)
}

func faults(reports []stream.Report, fine ...stream.State) error {
	slices.SortFunc(reports, func(a, b stream.Report) int { return strings.Compare(a.Part, b.Part) })
	var faults []error
	for _, report := range reports {
		if !slices.Contains(fine, report.State) {
			faults = append(faults, fmt.Errorf("%s is %s", report.Part, report.State))
		}
	}
	return errors.Join(faults...)
}
