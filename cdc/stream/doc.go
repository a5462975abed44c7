// Package stream is what tailrace keeps in NATS: each source's stream with its checkpoints, the followers'
// cursors, snapshot requests and gaps, the leases and reports of running parts, and the record of who owns it all.
//
// A [Bus] is the connection, and [Names] spells every name in NATS. A [Stream] is one source's events. From it, [History]
// reads past events, [Retention] discards those older than nats.history, [Progress] waits for capture and the followers,
// and [Cursors] and [Requests] hold its small records. [Parts] decides which process runs what, and reports how each part
// is doing. [Check] tests whether a NATS account allows all this, and has the findings of `tailrace check` about NATS.
//
// Package capture writes streams and package consume reads them. This package knows neither.
package stream
