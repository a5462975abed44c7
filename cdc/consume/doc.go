// Package consume reads from NATS on behalf of processors and sinks.
//
// [Follow] delivers a source's stream in order to one copy of a follower. A [Queue] shares keys among
// any number of copies of a worker. Both use one loop, which takes whatever arrived while it was busy
// as the next batch. An outage is retried without end. What can never succeed becomes a [DeadLetter].
package consume
