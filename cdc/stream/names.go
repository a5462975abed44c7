package stream

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

// Names gives the names of an installation's streams, subjects and buckets in NATS. No other code spells them.
type Names struct{}

// NamesOf returns the names that go with the settings.
func NamesOf(config.NATS) Names { return Names{} }

// Stream names a source's stream.
func (n Names) Stream(source string) string { return "CDC_" + source }

// Queue names the stream of a work queue.
func (n Names) Queue(queue string) string { return "WORK_" + queue }

// QueueSubject is the subject of a work queue's messages.
func (n Names) QueueSubject(queue string) string { return n.internal("work." + queue) }

// Events matches the subjects of all of a source's events.
func (n Names) Events(source string) string { return n.eventPrefix() + source + ".>" }

// Table is the subject of one table's events.
func (n Names) Table(source string, table cdc.TableName) string {
	return n.eventPrefix() + source + "." + subjectToken(table.Schema) + "." + subjectToken(table.Name)
}

// IsEvent tells the subject of an event from that of a checkpoint or a fragment.
func (n Names) IsEvent(subject string) bool { return strings.HasPrefix(subject, n.eventPrefix()) }

// IsInternal reports whether a subject is one that only tailrace itself has a use for.
func (n Names) IsInternal(subject string) bool { return strings.HasPrefix(subject, n.internal("")) }

func (n Names) eventPrefix() string         { return "cdc." }
func (n Names) internal(rest string) string { return "tailrace." + rest }
func (n Names) bucket(name string) string   { return "tailrace_" + name }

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
