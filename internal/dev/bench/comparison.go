package main

import (
	"fmt"
	"time"
)

// result is what one run measured.
type result struct {
	value float64
	unit  string
	usage
	note string
}

func rate(count int, things string, elapsed time.Duration) result {
	return result{value: float64(count) / elapsed.Seconds(), unit: things + "/s"}
}

func milliseconds(elapsed time.Duration) result {
	return result{value: elapsed.Seconds() * 1000, unit: "ms"}
}

func (r result) using(u usage) result {
	r.usage = u
	return r
}

func (r result) notef(format string, args ...any) result {
	r.note = fmt.Sprintf(format, args...)
	return r
}

// measurement makes one run, and returns its result.
type measurement func() result

// contender is tailrace in some arrangement, or a baseline. The zero value is left out of a comparison.
type contender struct {
	name string
	// prepare readies one run, before the backlog is written.
	prepare func() measurement
}

// withoutPreparation is a contender that needs nothing done before the backlog.
func withoutPreparation(name string, run measurement) contender {
	return contender{name, func() measurement { return run }}
}

// comparison is a scenario that has been set up: the contenders to measure side by side.
type comparison struct {
	// contenders are compared with the first.
	contenders []contender
	// backlog, if there is one, writes what every run of every contender then reads.
	backlog func()
	// unrelated contenders measure different things, and so get no ratios.
	unrelated bool
}

func single(name string, run measurement) comparison {
	return comparison{contenders: []contender{withoutPreparation(name, run)}}
}

// contenderRuns holds one contender's runs and their results. After an error, its remaining runs are skipped.
type contenderRuns struct {
	name     string
	compared bool
	trials   []measurement
	results  []result
	err      error
}

// run lets the contenders take turns, so that a slow spell of the machine falls on all of them.
func (r comparison) run(rounds int) (entries []*contenderRuns) {
	for i, c := range r.contenders {
		if c.name == "" {
			continue
		}
		e := &contenderRuns{name: c.name, compared: i > 0 && !r.unrelated}
		for range rounds {
			e.trials = append(e.trials, c.prepare())
		}
		entries = append(entries, e)
	}
	if r.backlog != nil {
		r.backlog()
	}
	for round := range rounds {
		for _, e := range entries {
			if e.err == nil {
				e.err = attempt(func() { e.results = append(e.results, e.trials[round]()) })
			}
		}
	}
	return entries
}
