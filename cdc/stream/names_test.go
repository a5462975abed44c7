package stream

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
)

func TestSubjectEscapesWhatNATSWouldMisread(t *testing.T) {
	require.Equal(t, "cdc.s.a%2Eb.%2A%20%3E%25Zamówienia", Names{}.Table("s", cdc.TableName{Schema: "a.b", Name: "* >%Zamówienia"}))
}

func TestNoTwoInstallationsShareAName(t *testing.T) {
	words := []string{"a", "b", "a_b", "a-b", "b_a", "a_b_a", "cdc", "work", "tailrace", "state", "dead", "a_dead", "log", "a_cdc_b"}
	owners := map[string]string{}
	take := func(name, owner string) {
		require.Equal(t, owner, cmp.Or(owners[name], owner), "%s has two owners", name)
		owners[name] = owner
	}
	for _, namespace := range append(words, "") {
		b := Bus{Names: NamesOf(config.NATS{Namespace: namespace})}
		for _, bucket := range b.buckets() {
			take(bucketStream(bucket.Bucket), namespace)
		}
		for _, word := range words {
			take(b.Names.Stream(word), namespace+" source "+word)
			take(b.Names.Queue(word), namespace+" queue "+word)
			// Subjects cannot overlap if they differ in their first word.
			for _, subject := range []string{b.Names.Events(word), b.Names.QueueSubject(word), b.Stream(word).Subject(Fragment)} {
				take(strings.Split(subject, ".")[0], "namespace "+namespace)
			}
		}
	}
}
