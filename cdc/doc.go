// Package cdc is the vocabulary that the rest of tailrace shares: events and their rows, table names,
// positions, findings and kinds of error. It talks neither to NATS nor to a database.
//
// The packages beneath it carry a change from a database to a consumer:
//
//   - postgres and mysql read an engine's log and tables.
//   - capture turns what they read into events, and appends those to the source's stream.
//   - stream is what is kept in NATS.
//   - consume delivers streams and work queues to processors and sinks.
package cdc
