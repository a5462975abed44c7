package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors"
)

// stallAfter is how long a running consumer may leave work untouched.
const stallAfter = 30 * time.Second

// severity lists the reported states from best to worst.
var severity = []stream.State{Down, stream.Starting, stream.Running, stream.Retrying, stream.Full, stream.Stopped}

// assess turns what was observed into a status.
func assess(c *config.Config, set processors.Set, o observation, program string) Status {
	s := Status{At: o.at, Consumers: []Consumer{}, Totals: []Total{}, natsErr: o.natsErr, starting: o.starting}
	names := stream.NamesOf(c.NATS)
	for _, name := range c.SourceNames() {
		s.Sources = append(s.Sources, o.source(c, name))
	}
	for _, processor := range set.All {
		s.locks = append(s.locks, *o.locks[processor.Name]...)
		if store := o.stores[processor.Name]; store != nil {
			s.stores = append(s.stores, storeStatus{processor.Name, processor.Store.Title, *store})
			s.Totals = append(s.Totals, store.totals(processor.Name)...)
		}
		for _, consumer := range processor.Consumers {
			s.Consumers = append(s.Consumers, o.consumerEntries(names, processor, consumer)...)
		}
	}
	s.orphanLetters = o.countLetters(s.Consumers)
	for _, source := range s.Sources {
		for _, facts := range source.Stream.Others {
			s.Consumers = append(s.Consumers, Consumer{
				ConsumerFacts: facts, Stream: source.Stream.Name, Source: source.Name, Activity: Activity{State: External, Copies: []string{}},
			})
		}
	}

	s.Problems = diagnose(s, program)
	s.Healthy = !slices.ContainsFunc(s.Problems, func(p Problem) bool { return !p.Warning })
	return s
}

func (store storeObservation) totals(processor string) (totals []Total) {
	if store.err != nil {
		return nil
	}
	for _, total := range store.Totals {
		totals = append(totals, Total{Processor: processor, Name: total.Name, Label: cmp.Or(total.Label, total.Name), Value: total.Value})
	}
	return totals
}

// activity sums up the reports on a part, and returns the one with the worst state.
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
		a.findings, a.Progress = append(a.findings, report.Findings...), cmp.Or(a.Progress, report.Progress)
		a.progressed = latest(a.progressed, report.Progressed, report.Since)
		if slices.Index(severity, report.State) > slices.Index(severity, worst.State) {
			worst = report
		}
	}
	a.State, a.Since, a.Error, a.gap = worst.State, worst.Since, worst.Error, worst.Gap
	return a, worst
}

func (o observation) source(c *config.Config, name string) Source {
	facts := *o.streams[name]
	activity, report := o.activity(stream.CapturePart(name))
	s := Source{
		Name: name, Engine: string(c.Sources[name].Engine()), Activity: activity,
		Position: cmp.Or(report.Position, cdc.ShortLogPosition(facts.LogPosition)), Snapshots: report.Snapshots,
		RetainedBytes: o.sources[name].retained, silent: o.sources[name].silent,
		Stream: Stream{Name: stream.NamesOf(c.NATS).Stream(name), StreamFacts: facts, MaxBytes: int64(c.NATS.MaxBytes)},
	}
	if facts.Gap != nil && (s.State == Down || s.State == stream.Starting) {
		s.State, s.Error, s.gap = stream.Stopped, facts.Gap.Error(), facts.Gap
	}
	switch {
	case s.State == stream.Running && s.silent:
		s.State, s.LagSeconds = Stalled, max(o.at.Sub(latest(report.Inspected, report.Since)), 0).Seconds()
	case s.State == stream.Running:
		s.LagSeconds, s.RetainedBytes = report.LagSeconds, &report.RetainedBytes
	case s.State == stream.Retrying || s.State == stream.Full:
		s.LagSeconds = max(o.at.Sub(s.Since), 0).Seconds()
	case !facts.Newest.IsZero():
		s.LagSeconds = max(o.at.Sub(facts.Newest), 0).Seconds()
	}
	return s
}

// consumerEntries returns an entry for each stream that a follower reads, or one for a worker's queue.
func (o observation) consumerEntries(names stream.Names, processor *processors.Processor, consumer *processors.Consumer) (entries []Consumer) {
	for _, source := range slices.Sorted(slices.Values(consumer.Sources)) {
		entries = append(entries, o.follower(names, consumer.Name, source))
	}
	if len(entries) == 0 {
		entries = append(entries, o.worker(names, consumer.Name, o.stores[processor.Name]))
	}
	for i := range entries {
		entries[i].Processor, entries[i].Job = processor.Name, consumer.Job
	}
	return entries
}

func (o observation) follower(names stream.Names, name, source string) Consumer {
	facts, followers := consume.ConsumerFacts{Name: name}, o.streams[source].Followers
	if i := slices.IndexFunc(followers, func(f consume.ConsumerFacts) bool { return f.Name == name }); i >= 0 {
		facts = followers[i]
	}
	c := o.consumer(facts)
	c.Stream, c.Source = names.Stream(source), source
	return c
}

// worker takes the pending work from the store, since a queue's messages only announce it.
func (o observation) worker(names stream.Names, name string, store *storeObservation) Consumer {
	facts := *o.queues[name]
	facts.Name = name
	c := o.consumer(facts)
	c.Stream = names.Queue(name)
	if store.err == nil {
		c.Pending, c.LagSeconds = uint64(store.Backlogs[name].Keys), store.Backlogs[name].Age.Seconds()
	}
	return c
}

// consumer adds what a consumer's copies report, and notices if it is stalled.
func (o observation) consumer(facts consume.ConsumerFacts) Consumer {
	activity, _ := o.activity(facts.Name)
	if activity.State == stream.Running && facts.LagSeconds > stallAfter.Seconds() && o.at.Sub(activity.progressed) > stallAfter {
		activity.State = Stalled
	}
	return Consumer{ConsumerFacts: facts, Activity: activity}
}

// countLetters adds the dead letters to their consumers. A consumer of two streams has two entries, and only the first gets them.
// It returns the causes of the letters whose consumer the config no longer has.
func (o observation) countLetters(ours []Consumer) (orphans []consume.Cause) {
	for _, cause := range o.letters {
		if i := slices.IndexFunc(ours, func(c Consumer) bool { return c.Name == cause.Consumer }); i >= 0 {
			ours[i].DeadLetters, ours[i].causes = ours[i].DeadLetters+cause.Count, append(ours[i].causes, cause)
		} else {
			orphans = append(orphans, cause)
		}
	}
	return orphans
}
