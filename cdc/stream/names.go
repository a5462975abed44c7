package stream

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Names gives the names of an installation's streams, subjects and buckets in NATS. No other code spells them.
//
//	without a namespace   with the namespace "test"
//	CDC_shop              test_CDC_shop
//	WORK_stage1           test_WORK_stage1
//	cdc.shop.>            cdc-test.shop.>
//	tailrace.>            tailrace-test.>
//	tailrace_state        tailrace-test_state
//
// Namespaces and sources are written in lower case, so the capitals in a stream's name show where each begins and ends.
type Names struct {
	// streamPrefix and wordSuffix are empty without a namespace.
	streamPrefix, wordSuffix string
}

// NamesOf returns the names that go with the settings.
func NamesOf(settings config.NATS) Names {
	if settings.Namespace == "" {
		return Names{}
	}
	return Names{streamPrefix: settings.Namespace + "_", wordSuffix: "-" + settings.Namespace}
}

// Stream names a source's stream.
func (n Names) Stream(source string) string { return n.streamPrefix + "CDC_" + source }

// Queue names the stream of a work queue.
func (n Names) Queue(queue string) string { return n.streamPrefix + "WORK_" + queue }

// QueueSubject is the subject of a work queue's messages.
func (n Names) QueueSubject(queue string) string { return n.internal("work." + queue) }

// Events matches the subjects of all of a source's events.
func (n Names) Events(source string) string { return n.eventPrefix() + source + ".>" }

// Table is the subject of one table's events.
func (n Names) Table(source string, table cdc.TableName) string {
	return n.eventPrefix() + source + "." + subjectToken(table.Schema) + "." + subjectToken(table.Name)
}

// IsEvent tells the subject of an event from that of a checkpoint or a fragment, among the messages of a source's stream.
func (n Names) IsEvent(subject string) bool { return strings.HasPrefix(subject, eventWord) }

// IsInternal reports whether a subject is one that only tailrace itself has a use for.
func (n Names) IsInternal(subject string) bool { return strings.HasPrefix(subject, n.internal("")) }

// The first word of an event's subject, and that of tailrace's other subjects and of its buckets.
const eventWord, internalWord = "cdc", "tailrace"

func (n Names) eventPrefix() string         { return eventWord + n.wordSuffix + "." }
func (n Names) internal(rest string) string { return internalWord + n.wordSuffix + "." + rest }
func (n Names) bucket(name string) string   { return internalWord + n.wordSuffix + "_" + name }

// bucketStream names the stream in which JetStream keeps a bucket.
func bucketStream(bucket string) string { return "KV_" + bucket }

// subjectToken percent-encodes what NATS would read as a separator or wildcard.
func subjectToken(name string) string {
	var token strings.Builder
	for _, r := range name {
		if !strings.ContainsRune(".*>%", r) && !unicode.IsSpace(r) && !unicode.IsControl(r) {
			token.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&token, "%%%02X", b)
		}
	}
	return token.String()
}
