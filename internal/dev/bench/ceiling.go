package main

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ceiling is the rate that no reader can pass: that of sending tailrace's own events, ready
// in memory, to the same NATS. It leaves the database idle, so NATS has both cores to itself.
func ceiling(b *backlog) contender {
	var events func() []nats.Msg
	return contender{"ceiling: the same messages, from memory", func() measurement {
		if events == nil {
			events = sync.OnceValue(b.recordEvents())
		}
		return func() result {
			run, messages := b.inner(), events()
			defer run.close()
			js := oneServer(run).js
			stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "CEILING", Subjects: []string{eventSubjects}, AllowBatchPublish: true}))
			started := time.Now()
			ingest(js.Conn(), messages)
			elapsed := time.Since(started)
			if stored := must(stream.Info(ctx)).State.Msgs; stored != uint64(b.size) {
				failf("the stream holds %d of %d messages", stored, b.size)
			}
			return rate(b.size, "changes", elapsed)
		}
	}}
}

// recordEvents must be called before the backlog is written. Its result has tailrace capture that backlog, and returns the events.
func (b *backlog) recordEvents() func() []nats.Msg {
	run, name := b.inner(), uniqueName()
	app := run.install(oneServer(run), "sources: {"+source(name, b.db, false, b.tables...)+"}")
	app.recordPosition()
	return func() (events []nats.Msg) {
		defer run.close()
		app.catchUp()
		consumer := must(app.nats.js.OrderedConsumer(ctx, "CDC_"+name, jetstream.OrderedConsumerConfig{FilterSubjects: []string{eventSubjects}}))
		messages := must(consumer.Messages(jetstream.PullMaxBytes(8 * humanize.MiByte)))
		defer messages.Stop()
		for range b.size {
			msg := must(messages.Next())
			events = append(events, nats.Msg{Subject: msg.Subject(), Data: msg.Data()})
		}
		return events
	}
}

// ingest sends messages by JetStream's fast ingest, the quickest way there is, in batches as large as capture's.
func ingest(conn *nats.Conn, messages []nats.Msg) {
	const start, add, commit = ".0.$FI", ".1.$FI", ".2.$FI"
	inbox := conn.NewInbox()
	answers := must(conn.SubscribeSync(inbox + ".>"))
	for batch := 1; len(messages) > 0; batch++ {
		prefix := fmt.Sprintf("%s.%d.500.fail.", inbox, batch)
		for number, size, op := 1, 0, start; op != commit; number++ {
			msg := messages[0]
			messages, size = messages[1:], size+len(msg.Data)
			if len(messages) == 0 || size > 16*humanize.MiByte {
				op = commit
			} else if number > 1 {
				op = add
			}
			check(conn.PublishRequest(msg.Subject, prefix+strconv.Itoa(number)+op, msg.Data))
		}
		for committed := false; !committed; {
			committed = bytes.Contains(must(answers.NextMsg(time.Minute)).Data, []byte(`"stream"`))
		}
	}
}
