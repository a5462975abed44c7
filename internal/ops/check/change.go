package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
)

// Change returns the problems that a new config would bring. One that the running config has too is no reason to keep that.
func Change(ctx context.Context, running, next []Subject) error {
	examine := func(subjects []Subject) []Result {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return All(ctx, withoutSurveys(subjects))
	}
	after := examine(next)
	if !slices.ContainsFunc(after, Result.Failed) {
		return nil
	}
	before := examine(running)
	if newProblems(before, after) == nil {
		return nil
	}
	return newProblems(before, examine(next)) // an outage may have ended between the two
}

// newProblems lets a new subject pass if it merely cannot be reached, as `run` does at its start.
func newProblems(before, after []Result) error {
	var problems []error
	for _, result := range after {
		var earlier Result
		at := slices.IndexFunc(before, func(other Result) bool { return other.Name == result.Name })
		if at >= 0 {
			earlier = before[at]
		}
		problem := cdc.Refusal(slices.DeleteFunc(result.Findings, func(f cdc.Finding) bool { return slices.Contains(earlier.Findings, f) }))
		if problem == nil && at >= 0 && earlier.Error == "" && result.Error != "" {
			problem = errors.New(result.Error)
		}
		if problem != nil {
			problems = append(problems, fmt.Errorf("%s: %w", result.Name, problem))
		}
	}
	return errors.Join(problems...)
}

func withoutSurveys(subjects []Subject) []Subject {
	subjects = slices.Clone(subjects)
	for i := range subjects {
		subjects[i].Survey = nil
	}
	return subjects
}
