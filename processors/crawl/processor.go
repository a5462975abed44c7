package crawl

import (
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/cdc/consume"
	"github.com/tailrace/tailrace/cdc/stream"
	"github.com/tailrace/tailrace/processors"
	"github.com/tailrace/tailrace/sinks/slack"
)

// ProcessorKind builds crawl verification from the config's crawl section.
var ProcessorKind = processors.Kind{Section: "crawl", Consumers: []string{Name}, Open: openProcessor}

// OpenIn is Open for an installation: the job reports to the operators' Slack webhook, unless it has one of its own.
// Call stop in place of Close.
func OpenIn(ctx context.Context, env processors.Env) (job *Job, stop func(), err error) {
	var own *slack.Notifier
	notifier := env.Alerts
	if settings := env.Config.Crawl; settings.SlackWebhook != "" && settings.SlackWebhook != env.Config.Alerts.SlackWebhook {
		own = slack.Start(ctx, settings.SlackWebhook, settings.SlackDigest)
		notifier = own
	}
	if job, err = Open(env.Config, notifier); err != nil {
		own.Close()
		return nil, nil, err
	}
	return job, func() { _ = job.Close(); own.Close() }, nil
}

func openProcessor(ctx context.Context, env processors.Env) ([]*processors.Processor, error) {
	if env.Config.Crawl == nil {
		return nil, nil
	}
	j, stop, err := OpenIn(ctx, env)
	if err != nil {
		return nil, err
	}
	verifier := &processors.Consumer{
		Name: Name, Job: "Marks crawls Success", Sources: slices.Compact([]string{j.cfg.Analyzer, j.cfg.Console}),
		Run: j.Run, Retry: j.retryLetter,
		Replay: processors.Replay{
			Events: func(*stream.Bus) func(context.Context, []cdc.Event) error { return j.Replayer().Replay },
			All: func(ctx context.Context, _ *stream.Bus) error {
				_, err := j.Pass(ctx, "")
				return err
			},
		},
	}
	if j.cfg.Shadow {
		verifier.Job = "Shadow mode"
		verifier.Replay.Refusal = errors.New("crawl.shadow is set, so nothing may be written; `tailrace sync-crawl-success --dry-run` lists what would be")
	}
	return []*processors.Processor{{Name: Name, Consumers: []*processors.Consumer{verifier}, Check: j.checkAtStart, Survey: j.survey, Close: stop}}, nil
}

func (j *Job) retryLetter(ctx context.Context, bus *stream.Bus, letter consume.DeadLetter) error {
	if letter.Key != "" {
		return j.Retry(ctx, letter.Key)
	}
	event, err := letter.LoadEvent(ctx, bus)
	if err != nil {
		return err
	}
	return j.Replayer().Replay(ctx, []cdc.Event{event})
}
