// Package check runs the checks of NATS, the sources and the processors, and prints
// their findings: for `tailrace check`, and for `run` before it changes anything.
//
// It has no rules of its own. A rule goes in the check.go of the package that knows the matter:
// cdc/stream for NATS's permissions and limits, internal/ops/broker for data_dir and the listening
// addresses, cdc/postgres or cdc/mysql for a source, and each processor for the databases that it uses.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/cdc"
)

// Subject is something to be checked: NATS, a source or a processor.
type Subject struct {
	Name  string
	Check func(context.Context) ([]cdc.Finding, error)
	// Survey, if set, looks at rows. That may take long, so Preflight leaves it out.
	Survey func(context.Context) (notes []string, warnings []cdc.Finding, err error)
	// FailsAlone, if set, reports whether `run` should start even though the subject is refused.
	FailsAlone func(context.Context) bool
}

// Result is what was found of one subject. Error says why it could not be examined in full.
type Result struct {
	Name     string        `json:"name"`
	Findings []cdc.Finding `json:"findings"`
	Error    string        `json:"error,omitempty"`
	Notes    []string      `json:"notes,omitempty"`
}

// Failed reports whether there is anything worse than warnings.
func (r Result) Failed() bool { return r.Error != "" || cdc.Refusal(r.Findings) != nil }

// All tests the subjects at once, and returns their results in the same order.
func All(ctx context.Context, subjects []Subject) []Result {
	results := make([]Result, len(subjects))
	var checks sync.WaitGroup
	for i, subject := range subjects {
		checks.Go(func() { results[i] = subject.examine(ctx) })
	}
	checks.Wait()
	return results
}

func (s Subject) examine(ctx context.Context) Result {
	findings, err := s.Check(ctx)
	r := Result{Name: s.Name, Findings: []cdc.Finding{}}
	if err == nil && s.Survey != nil {
		notes, warnings, failure := s.Survey(ctx)
		if cdc.Refusal(findings) == nil { // otherwise the findings say why the survey failed
			err = failure
		}
		r.Notes, findings = notes, append(warnings, findings...)
	}
	for _, finding := range findings {
		// Each table of a schema may need the same grant.
		if !slices.ContainsFunc(r.Findings, func(f cdc.Finding) bool { return f.Problem == finding.Problem && f.Fix == finding.Fix }) {
			r.Findings = append(r.Findings, finding)
		}
	}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}

// Text is the result for people.
func (r Result) Text() string {
	var out strings.Builder
	verdict := "ok  "
	if r.Failed() {
		verdict = "FAIL"
	}
	fmt.Fprintln(&out, verdict, r.Name)
	if r.Error != "" {
		fmt.Fprintln(&out, "     error:  ", strings.ReplaceAll(r.Error, "\n", "\n              "))
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&out, "    ", note)
	}
	for _, finding := range r.Findings {
		label := "problem:"
		if finding.Warning {
			label = "warning:"
		}
		fmt.Fprintf(&out, "     %s %s\n     fix:     %s\n", label, finding.Problem, finding.Fix)
	}
	return out.String()
}

// Preflight logs the subjects' warnings and returns their refusals. A server
// that cannot be reached is no refusal, since each part retries by itself.
func Preflight(ctx context.Context, subjects []Subject) error {
	var refusals []error
	for i, result := range All(ctx, withoutSurveys(subjects)) {
		for _, finding := range result.Findings {
			if finding.Warning {
				zerolog.Ctx(ctx).Warn().Str("in", result.Name).Str("fix", finding.Fix).Msg(finding.Problem)
			}
		}
		if refusal, alone := cdc.Refusal(result.Findings), subjects[i].FailsAlone; refusal != nil && (alone == nil || !alone(ctx)) {
			refusals = append(refusals, fmt.Errorf("%s: %w", result.Name, refusal))
		}
	}
	return errors.Join(refusals...)
}
