// Package stream is what tailrace keeps in NATS: each source's stream with its checkpoints, the
// followers' cursors, snapshot requests and gaps, and the leases and reports of running parts.
//
// A [Bus] is the connection. A [Stream] is one source's events, and leads to the rest: [History]
// reads past events, [Retention] discards old ones, [Cursors] and [Requests] hold its small records.
// [Parts] decides which process runs what, and says how that is going.
//
// Package capture writes streams and package consume reads them. This package knows neither.
package stream
