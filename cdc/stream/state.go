package stream

import "github.com/nats-io/nats.go/jetstream"

// State returns the bucket of small lasting records. The operator's tools keep
// theirs in it too, under key prefixes of their own, and must keep them few.
func (b *Bus) State() jetstream.KeyValue { return b.state }
