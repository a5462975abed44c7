package stream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/tailrace/tailrace/cdc"
)

// permission is one line of the list in docs/nats.md, with subjects that test it.
type permission struct {
	subscribe bool
	pattern   string
	// samples are real subjects where an empty message does no harm, and otherwise made-up ones.
	samples []string
	// rare is set if `run` can start without the permission. `check` demands it all the same.
	rare bool
}

// unusedName stands for a stream, consumer or key in a subject that must have no effect.
const unusedName = "tailrace_check"

func (b *Bus) permissions(needs Needs) []permission {
	var events, internal, questions, streams, buckets []string
	for _, source := range needs.Sources {
		s := b.Stream(source.Name)
		for _, entry := range source.Tables { // a pattern stands in for its tables
			events = append(events, b.Names.Table(source.Name, cdc.TableName{Schema: cmp.Or(entry.Schema, source.DefaultSchema()), Name: entry.Name}))
		}
		internal = append(internal, s.Subject(StartCheckpoint), s.Subject(RoutineCheckpoint), s.Subject(Fragment),
			s.DescriptionSubject(cdc.TableName{Schema: unusedName, Name: unusedName}))
		questions = append(questions, s.Progress().captureSubject(), s.Progress().followerSubject(unusedName))
		streams = append(streams, s.Name())
	}
	for _, queue := range needs.Queues {
		internal, streams = append(internal, b.Names.QueueSubject(queue)), append(streams, b.Names.Queue(queue))
	}
	inbox := b.JetStream.Conn().NewInbox() + ".reply"
	list := []permission{
		{subscribe: true, pattern: "_INBOX.>", samples: []string{inbox}},
		{subscribe: true, pattern: b.Names.internal(">"), samples: questions},
		{pattern: "_INBOX.>", samples: []string{inbox}, rare: true}, // for the replies to `wait`
		{pattern: b.Names.eventPrefix() + ">", samples: events},
		{pattern: b.Names.internal(">"), samples: slices.Concat(internal, questions)},
	}

	api, keys := jetstream.DefaultAPIPrefix, "$KV."
	if b.Settings.Domain != "" {
		api = "$JS." + b.Settings.Domain + ".API."
		keys = api + keys
	}
	for _, bucket := range b.buckets() {
		buckets = append(buckets, bucketStream(bucket.Bucket))
		list = append(list, permission{pattern: keys + bucket.Bucket + ".>", samples: []string{keys + bucket.Bucket + "." + unusedName}})
	}
	all := slices.Concat(streams, buckets)
	// each tests a permission on several streams. The tail follows the stream's name in the subject.
	each := func(prefix, wildcard string, names []string, tail string) permission {
		p := permission{pattern: prefix + wildcard}
		for _, name := range names {
			p.samples = append(p.samples, prefix+name+tail)
		}
		return p
	}
	rarely := func(p permission) permission {
		p.rare = true
		return p
	}
	destructive := func(prefix string) permission { return rarely(each(prefix, "*", []string{unusedName}, "")) }
	consumer := "." + unusedName
	return append(list,
		permission{pattern: api + "INFO", samples: []string{api + "INFO"}},
		permission{pattern: api + "STREAM.NAMES", samples: []string{api + "STREAM.NAMES"}, rare: true},
		each(api+"STREAM.INFO.", "*", all, ""),
		each(api+"STREAM.CREATE.", "*", all, ""),
		each(api+"STREAM.UPDATE.", "*", all, ""),
		each(api+"STREAM.MSG.GET.", "*", streams, ""),
		destructive(api+"STREAM.PURGE."), destructive(api+"STREAM.DELETE."), destructive(api+"STREAM.MSG.DELETE."),
		each(api+"DIRECT.GET.", ">", buckets, "."+unusedName),
		each(api+"CONSUMER.CREATE.", ">", all, consumer),
		each(api+"CONSUMER.INFO.", ">", all, consumer),
		each(api+"CONSUMER.DELETE.", ">", all, consumer),
		each(api+"CONSUMER.LIST.", "*", streams, ""),
		each(api+"CONSUMER.MSG.NEXT.", ">", streams, consumer),
		each("$JS.ACK.", ">", streams[len(needs.Sources):], consumer), // only the queues' consumers acknowledge
		rarely(each("$JS.FC.", ">", buckets, consumer)),               // flow control, while a large bucket is read
	)
}

// checkPermissions returns a finding for each permission that the server denies.
func (b *Bus) checkPermissions(permissions []permission) (findings []cdc.Finding, err error) {
	conn := b.JetStream.Conn()
	for _, p := range permissions {
		earlier := conn.LastError()
		for _, subject := range p.samples {
			if err := p.try(conn, subject); err != nil {
				return nil, fmt.Errorf("test NATS's permissions: %w", err)
			}
		}
		// The server answers in order, so any denial has arrived when the flush returns.
		if err := conn.FlushTimeout(RequestTimeout); err != nil {
			return nil, fmt.Errorf("test NATS's permissions: %w", err)
		}
		if denial := conn.LastError(); errors.Is(denial, nats.ErrPermissionViolation) && !errors.Is(denial, earlier) {
			verb := "publish"
			if p.subscribe {
				verb = "subscribe"
			}
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("the NATS user lacks a permission (%v)", denial),
				Fix:     fmt.Sprintf("allow it to %s to %s; docs/nats.md lists all that it needs", verb, p.pattern),
			})
		}
	}
	return findings, nil
}

func (p permission) try(conn *nats.Conn, subject string) error {
	if !p.subscribe { // the header makes every stream refuse to store the message
		return conn.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{jetstream.ExpectedStreamHeader: {unusedName}}})
	}
	subscription, err := conn.SubscribeSync(subject)
	if err != nil {
		return err
	}
	return subscription.Unsubscribe()
}
