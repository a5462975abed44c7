// Package identity keeps one profile per real person behind a source's orders, and tells analytics
// whose each order is. Four stages share a PostgreSQL store:
//
//   - the Scanner copies orders and persons from the change stream (scanner.go);
//   - Stage1 normalises an order's persons and gives each a profile (stage1.go);
//   - Stage2 refreshes, splits and merges profiles as package match decides (stage2.go);
//   - AnalyticsSync copies the result to the analytics tables (sync.go).
//
// Stages pass keys, never data. The transaction that causes work also records it as pending
// (pending.go), and the stage that does the work reads the present state and clears that record.
// A message only wakes a stage up, so one that is lost, repeated or late changes no result.
//
// A member is one complete person on one sold order, and a profile is the members of one customer. Ids and
// answers outlast the rows: hold.go and rewrite.go deal with a transaction that rewrites them, and absent.go
// with members who leave and come back.
package identity
