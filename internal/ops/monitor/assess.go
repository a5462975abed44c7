package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity"
)

// stallAfter is how long a running consumer may leave work untouched.
const stallAfter = 30 * time.Second

// severity lists the reported states from best to worst.
var severity = []stream.State{Down, stream.Starting, stream.Running, stream.Retrying, stream.Full, stream.Stopped}

// assess turns what was observed into a status.
func assess(c *config.Config, o observation, program string) Status {
	s := Status{At: o.at, Consumers: []Consumer{}, natsErr: o.natsErr, storeErr: o.storeErr}
	var others []Consumer
	for i, name := range c.SourceNames() {
		source := o.source(c, name, o.streams[i])
		s.Sources = append(s.Sources, source)
		for _, follower := range c.Followers(name) {
			s.Consumers = append(s.Consumers, o.follower(follower, source))
		}
		for _, facts := range source.Stream.Others {
			others = append(others, Consumer{
				ConsumerFacts: facts, Stream: source.Stream.Name, Source: name, Activity: Activity{State: External, Copies: []string{}},
			})
		}
	}
	if c.Identity != nil {
		for i := range identity.Stages {
			s.Consumers = append(s.Consumers, o.stage(i))
		}
		if o.storeErr == nil {
			s.Identity = &o.totals
		}
	}
	slices.SortStableFunc(s.Consumers, func(a, b Consumer) int {
		return cmp.Compare(slices.Index(pipelineOrder, a.Name), slices.Index(pipelineOrder, b.Name))
	})
	o.countLetters(s.Consumers)
	s.Consumers = append(s.Consumers, others...)

	s.Problems = diagnose(s, program)
	s.Healthy = !slices.ContainsFunc(s.Problems, func(p Problem) bool { return !p.Warning })
	return s
}

var pipelineOrder = []string{"scanner", "stage1", "stage2", "analytics", "crawl"}

// activity folds the reports on a part, and returns the one that decided its state.
func (o observation) activity(part string) (Activity, stream.Report) {
	a, worst := Activity{Copies: []string{}}, stream.Report{State: Down}
	if o.natsErr != nil {
		a.State = Unknown
		return a, worst
	}
	for _, report := range o.reports {
		if report.Part != part {
			continue
		}
		a.Copies, a.Rate = append(a.Copies, report.Holder), a.Rate+report.Rate
		a.findings = append(a.findings, report.Findings...)
		a.progressed = slices.MaxFunc([]time.Time{a.progressed, report.Progressed, report.Since}, time.Time.Compare)
		if slices.Index(severity, report.State) > slices.Index(severity, worst.State) {
			worst = report
		}
	}
	a.State, a.Since, a.Error, a.gap = worst.State, worst.Since, worst.Error, worst.Gap
	return a, worst
}

func (o observation) source(c *config.Config, name string, facts consume.StreamFacts) Source {
	activity, report := o.activity(stream.CapturePart(name))
	s := Source{
		Name: name, Engine: string(c.Sources[name].Engine()), Activity: activity,
		Position: cmp.Or(report.Position, facts.LogPosition), Snapshots: report.Snapshots,
		Stream: Stream{Name: o.names.Stream(name), StreamFacts: facts, MaxBytes: int64(c.NATS.MaxBytes)},
	}
	if facts.Gap != nil && (s.State == Down || s.State == stream.Starting) {
		s.State, s.Error, s.gap = stream.Stopped, facts.Gap.Error(), facts.Gap
	}
	switch {
	case s.State == stream.Running:
		s.LagSeconds, s.RetainedBytes = report.LagSeconds, &report.RetainedBytes
	case s.State == stream.Retrying || s.State == stream.Full:
		s.LagSeconds = max(o.at.Sub(s.Since), 0).Seconds()
	case !facts.Newest.IsZero():
		s.LagSeconds = max(o.at.Sub(facts.Newest), 0).Seconds()
	}
	return s
}

func (o observation) follower(name string, source Source) Consumer {
	facts := consume.ConsumerFacts{Name: name}
	if i := slices.IndexFunc(source.Stream.Followers, func(f consume.ConsumerFacts) bool { return f.Name == name }); i >= 0 {
		facts = source.Stream.Followers[i]
	}
	c := o.consumer(facts)
	c.Stream, c.Source = source.Stream.Name, source.Name
	return c
}

// stage prefers the store's account of what is owed: a queue's messages are only reminders of it.
func (o observation) stage(i int) Consumer {
	facts := o.queues[i]
	facts.Name = identity.Stages[i].String()
	c := o.consumer(facts)
	c.Stream = o.names.Queue(facts.Name)
	if o.storeErr == nil {
		c.Pending, c.LagSeconds = uint64(o.backlogs[i].Owed), o.backlogs[i].Age.Seconds()
	}
	return c
}

func (o observation) consumer(facts consume.ConsumerFacts) Consumer {
	activity, _ := o.activity(facts.Name)
	if activity.State == stream.Running && facts.LagSeconds > stallAfter.Seconds() && o.at.Sub(activity.progressed) > stallAfter {
		activity.State = Stalled
	}
	return Consumer{ConsumerFacts: facts, Activity: activity}
}

// countLetters gives a consumer of two streams its dead letters once, so that they add up.
func (o observation) countLetters(ours []Consumer) {
	for _, cause := range o.letters {
		if i := slices.IndexFunc(ours, func(c Consumer) bool { return c.Name == cause.Consumer }); i >= 0 {
			ours[i].DeadLetters, ours[i].causes = ours[i].DeadLetters+cause.Count, append(ours[i].causes, cause)
		}
	}
}
