// Package capture copies one source into its stream.
//
// [Run] holds the source's lease and opens a [Reader], which an engine's package implements. The Reader
// hands each committed transaction to the [Writer], which turns its rows into events and publishes them.
// Between events the Writer publishes checkpoints. After a crash, capture resumes from the stream's last
// checkpoint and last event, so there is no second record of its progress that could disagree.
//
// Beside the log, capture takes snapshots (snapshot.go), reads a table again after a schema change has altered
// its rows (schema.go), and suspends a table that cannot be captured while the others go on (suspend.go).
//
// An engine's tests can use a [Recorder] in place of NATS.
package capture
