package e2e

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// upgradeFixture is all that a release stored, as it stored it. Read one with `gunzip -c FILE | less`.
type upgradeFixture struct {
	Past    upgradePast
	Servers upgradeServers
	Streams []savedStream
	// Store and Analytics are the output of pg_dump.
	Store, Analytics string
}

// savedStream is a JetStream stream. A bucket is one too.
type savedStream struct {
	Config    jetstream.StreamConfig
	Consumers []savedConsumer
	Messages  []savedMessage
}

type savedConsumer struct {
	Config jetstream.ConsumerConfig
	// Acknowledged is the sequence up to which the consumer has finished.
	Acknowledged uint64
}

type savedMessage struct {
	Seq     uint64
	Stored  int64 // nanoseconds since 1970, as in a cursor
	Subject string
	Header  nats.Header `json:",omitempty"`
	Body    string
}

func upgradeFixturePath(release string) string {
	return filepath.Join("testdata", "upgrade", release+".json.gz")
}

func (s *upgradeSite) saveFixture(path string) {
	fixture := upgradeFixture{
		Past: s.past, Servers: s.describeServers(), Streams: s.saveStreams(),
		Store: s.dump(s.store), Analytics: s.dump(s.analytics),
	}
	file, err := os.Create(path)
	require.NoError(s.t, err)
	compressed := gzip.NewWriter(file)
	encoder := json.NewEncoder(compressed)
	encoder.SetIndent("", " ")
	require.NoError(s.t, encoder.Encode(fixture))
	require.NoError(s.t, compressed.Close())
	require.NoError(s.t, file.Close())
}

// dumpSessionLines matches the lines of a dump that are meant for psql or that change the session's settings.
var dumpSessionLines = regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*|SET \w+ = .*;|SELECT pg_catalog\.set_config.*|)\n`)

func (s *upgradeSite) dump(db *testkit.DB) string {
	program := filepath.Join(filepath.Dir(db.Server.Program), "pg_dump")
	script, err := exec.Command(program, "--inserts", "--no-owner", "--no-privileges", db.URL).Output()
	require.NoError(s.t, err)
	return dumpSessionLines.ReplaceAllString(string(script), "")
}

func (s *upgradeSite) saveStreams() (streams []savedStream) {
	t, ctx, js := s.t, s.t.Context(), testkit.JetStream(s.t, s.NATSURL)
	names := js.StreamNames(ctx)
	for name := range names.Name() {
		stream, err := js.Stream(ctx, name)
		require.NoError(t, err)
		info := stream.CachedInfo()
		saved := savedStream{Config: info.Config}
		for seq := max(1, info.State.FirstSeq); seq <= info.State.LastSeq; seq++ {
			msg, err := stream.GetMsg(ctx, seq)
			if errors.Is(err, jetstream.ErrMsgNotFound) { // a bucket's overwritten value
				continue
			}
			require.NoError(t, err)
			saved.Messages = append(saved.Messages, savedMessage{seq, msg.Time.UnixNano(), msg.Subject, msg.Header, string(msg.Data)})
		}
		consumers := stream.ListConsumers(ctx)
		for consumer := range consumers.Info() {
			if consumer.Config.Durable != "" {
				saved.Consumers = append(saved.Consumers, savedConsumer{consumer.Config, consumer.AckFloor.Stream})
			}
		}
		require.NoError(t, consumers.Err())
		streams = append(streams, saved)
	}
	require.NoError(t, names.Err())
	return streams
}

// loadFixture makes the site look as if the fixture's release had run on it.
func (s *upgradeSite) loadFixture(path string) {
	file, err := os.Open(path)
	require.NoError(s.t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(s.t, err)
	var fixture upgradeFixture
	require.NoError(s.t, json.NewDecoder(text).Decode(&fixture))

	adapter := s.rebuildSources(fixture)
	// The sources' streams come first: the cursors, which are elsewhere, need the times at which NATS stores their messages.
	js := testkit.JetStream(s.t, s.NATSURL)
	for _, ofSource := range []bool{true, false} {
		for _, stream := range fixture.Streams {
			if strings.HasPrefix(stream.Config.Name, "CDC_") == ofSource {
				s.loadStream(js, stream, adapter)
			}
		}
	}
	s.store.Exec(adapter.adapt(fixture.Store))
	s.analytics.Exec(fixture.Analytics)

	s.past = fixture.Past
	s.past.DeadLetters = adapter.adapt(s.past.DeadLetters)
	for source, events := range s.past.Events {
		s.past.Events[source] = adapter.adapt(events)
	}
}

func (s *upgradeSite) loadStream(js jetstream.JetStream, saved savedStream, adapter *fixtureAdapter) {
	t, ctx := s.t, s.t.Context()
	setByServer := func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") }
	maps.DeleteFunc(saved.Config.Metadata, setByServer)
	stream, err := js.CreateStream(ctx, saved.Config)
	require.NoError(t, err)

	isBucket := strings.HasPrefix(saved.Config.Name, "KV_")
	for _, msg := range saved.Messages {
		if isBucket { // its keys get other revisions, so the headers that name the old ones must go
			maps.DeleteFunc(msg.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
		}
		ack, err := js.PublishMsg(ctx, &nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: []byte(adapter.adapt(msg.Body))})
		require.NoError(t, err)
		if isBucket {
			continue
		}
		require.Equal(t, msg.Seq, ack.Sequence, "sequence in %s", saved.Config.Name)
		stored, err := stream.GetMsg(ctx, ack.Sequence)
		require.NoError(t, err)
		adapter.replace(strconv.FormatInt(msg.Stored, 10), strconv.FormatInt(stored.Time.UnixNano(), 10))
	}

	for _, savedConsumer := range saved.Consumers {
		maps.DeleteFunc(savedConsumer.Config.Metadata, setByServer)
		consumer, err := stream.CreateConsumer(ctx, savedConsumer.Config)
		require.NoError(t, err)
		if savedConsumer.Config.AckPolicy == jetstream.AckNonePolicy { // a follower's, whose place is its cursor
			continue
		}
		for range savedConsumer.Acknowledged {
			msg, err := consumer.Next(jetstream.FetchMaxWait(testkit.Patience))
			require.NoError(t, err)
			require.NoError(t, msg.DoubleAck(ctx))
		}
	}
}
