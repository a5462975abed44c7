package monitor

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/terminal"
	"github.com/tailrace/tailrace/processors"
)

var (
	noon = time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)
	shop = &config.Config{
		NATS:    config.NATS{MaxBytes: 1 << 30},
		Sources: map[string]*config.Source{"shop": {URL: "postgres://db/shop"}},
	}
	pipeline = processors.Set{All: []*processors.Processor{{
		Name: "identity", Store: &processors.Store{Title: "the customer store"},
		Consumers: []*processors.Consumer{{Name: "scanner", Sources: []string{"shop"}}, {Name: "stage1"}, {Name: "stage2"}, {Name: "analytics"}},
	}}}
)

// The places of the parts in calm's reports.
const (
	reader = iota
	scanner
	stage1
	stage2
)

// calm is an installation that has been running for an hour and has nothing to do.
func calm() observation {
	o := newObservation(noon, shop.SourceNames(), pipeline)
	o.streams["shop"].Followers = []consume.ConsumerFacts{{Name: "scanner"}}
	o.stores["identity"].Backlogs = map[string]processors.Backlog{}
	for _, part := range []string{"capture.shop", "scanner", "stage1", "stage2", "analytics"} {
		o.reports = append(o.reports, stream.Report{Part: part, Holder: "a", State: stream.Running, Since: noon.Add(-time.Hour)})
	}
	return o
}

func TestProblemsNameTheirRepair(t *testing.T) {
	for name, c := range map[string]struct {
		change           func(*observation)
		summary, command string
		healthy          bool
	}{
		"a consumer that gets nothing done": {
			change:  func(o *observation) { o.streams["shop"].Followers[0].LagSeconds = 90 },
			summary: "scanner is stalled", command: "tailrace check",
		},
		"a consumer that works through a backlog": {
			change: func(o *observation) {
				o.queues["stage2"].LagSeconds, o.reports[stage2].Progressed = 90, noon
				o.stores["identity"].Backlogs["stage2"] = processors.Backlog{Keys: 12000, Age: 2 * time.Minute}
			},
			summary: "stage2 is 2m0s behind, with 12,000 pending", command: "tailrace run --only stage2",
		},
		"one failing copy of two": {
			change: func(o *observation) {
				o.reports = append(o.reports, stream.Report{Part: "stage1", Holder: "b", State: stream.Retrying, Since: noon.Add(-5 * time.Second)})
			},
			summary: "stage1 has been failing for 5s", command: "tailrace check",
		},
		"a follower's gap": {
			change: func(o *observation) {
				o.reports[scanner].State, o.reports[scanner].Gap = stream.Stopped, &cdc.GapError{Source: "shop", Cause: "a hole"}
				o.streams["shop"].Followers[0].Lost = 3
			},
			summary: "scanner has stopped at a gap", command: "tailrace snapshot shop",
		},
		"a full stream": {
			change:  func(o *observation) { o.reports[reader].State = stream.Full },
			summary: "source shop is held back by its full stream",
		},
		"a part that does not get going": {
			change: func(o *observation) {
				o.reports[stage1].State, o.reports[stage1].Since = stream.Starting, noon.Add(-90*time.Second)
			},
			summary: "stage1 has been starting for 1m30s",
		},
		"a user's slow consumer with the name of one of ours": {
			change: func(o *observation) {
				o.streams["shop"].Others = []consume.ConsumerFacts{{Name: "stage1", Pending: 1, LagSeconds: 7500}}
			},
			summary: `your consumer "stage1" is 2h5m behind, with 1 pending`, healthy: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := calm()
			c.change(&o)
			status := assess(shop, pipeline, o, "tailrace")
			require.Len(t, status.Problems, 1)
			assert.Equal(t, c.summary, status.Problems[0].Summary)
			assert.Equal(t, c.command, status.Problems[0].Command)
			assert.Equal(t, c.healthy, status.Healthy)
		})
	}
}

func TestOldWorkThatHasJustReachedAnIdleStageIsNoStall(t *testing.T) {
	o := calm()
	o.stores["identity"].Backlogs["analytics"] = processors.Backlog{Keys: 1, Age: 45 * time.Second}
	assert.Empty(t, assess(shop, pipeline, o, "tailrace").Problems)
}

func TestAPartThatHasJustBegunIsNoProblem(t *testing.T) {
	o := calm()
	o.reports[stage1].State, o.reports[stage1].Since = stream.Starting, noon.Add(-time.Second)
	assert.Empty(t, assess(shop, pipeline, o, "tailrace").Problems)
}

func TestTextDisarmsControlCharacters(t *testing.T) {
	o := calm()
	o.reports[reader].State, o.reports[reader].Error = stream.Retrying, "no\x1b[2J way"
	o.streams["shop"].Others = []consume.ConsumerFacts{{Name: "a\x1b[31m"}}
	assert.NotContains(t, assess(shop, pipeline, o, "tailrace").Text(terminal.Plain), "\x1b")
}

func TestNoFaultGoesUnreported(t *testing.T) {
	faults := []stream.State{stream.Retrying, stream.Full, stream.Stopped}
	rapid.Check(t, func(t *rapid.T) {
		o, broken := calm(), false
		happens := func(what string) bool {
			yes := rapid.IntRange(0, 7).Draw(t, what) == 7
			broken = broken || yes
			return yes
		}
		o.reports = slices.DeleteFunc(o.reports, func(stream.Report) bool { return happens("down") })
		for i := range o.reports {
			if happens("fault") {
				o.reports[i].State = rapid.SampledFrom(faults).Draw(t, "state")
			}
		}
		if happens("no NATS") {
			o.natsErr = errors.New("refused")
		}
		if happens("no store") {
			o.stores["identity"] = &storeObservation{err: errors.New("refused")}
		}
		if happens("loss") {
			o.streams["shop"].Others = []consume.ConsumerFacts{{Name: "scanner2", Lost: 1}}
		}
		worse := broken
		if happens("dead letter") {
			o.letters = []consume.Cause{{Consumer: rapid.SampledFrom(pipeline.Names()).Draw(t, "consumer"), Count: 1}}
		}

		status := assess(shop, pipeline, o, "tailrace")
		require.Equal(t, !broken, status.Healthy)
		require.Equal(t, broken && !worse, status.OnlyDeadLetters())
		for _, problem := range status.Problems {
			require.Contains(t, status.Text(terminal.Colored), problem.Summary)
		}
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(&Monitor{cached: status, expires: time.Now().Add(time.Hour)})
		_, err := registry.Gather()
		require.NoError(t, err)
	})
}
