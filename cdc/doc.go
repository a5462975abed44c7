// Package cdc carries row changes from a database's log into NATS JetStream and out to consumers.
//
// The way in: [Bus.Capture] holds a source's lease and opens a [Reader], which hands each
// committed transaction to the [Writer]. The Writer turns rows into events and appends them to
// the source's [Stream]. The end of that stream is the only checkpoint, so nothing can disagree
// with it. Between events stand marks, which record the log position and the snapshots' progress.
//
// The way out: [Stream.Follow] delivers a stream in order to one copy of a processor, and
// [Queue.Work] shares keys among any number of copies. Both run on one batching loop, which
// retries outages without end and sets aside what can never succeed as a [DeadLetter].
package cdc
