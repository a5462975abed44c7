// Package identity deduplicates customers. It keeps one profile for each real person behind a source's
// orders, and tells analytics which customer each order belongs to. Four stages share a PostgreSQL store:
//
//   - the Scanner copies orders and persons from the change stream (scanner.go);
//   - Stage1 normalises an order's persons and gives each a profile (stage1.go);
//   - Stage2 refreshes, splits and merges profiles as package match decides (stage2.go);
//   - AnalyticsSync copies the result to the analytics tables (sync.go).
//
// A backlog of new orders goes through Stage1 and Stage2 as one load, which decides each customer once (load.go).
//
// Stages pass keys, never data. The transaction that causes work also records it as pending
// (pending.go), and the stage that does the work reads the present state and clears that record.
// A message only wakes a stage up, so one that is lost, repeated or late changes no result.
//
// The package uses these words:
//
//   - A member is one complete person on one sold order. Package match calls it a record, and the manual an appearance.
//   - A profile is the members of one customer. Its number is internal, and is not the customer id.
//   - To evaluate a profile is to split off the members that no longer fit (a refresh), and to merge it with its duplicates.
//   - A round is one transaction of Stage2, which evaluates a batch of profiles.
//   - An absent member has left the source or its order is no longer sold, and is remembered for a while (absent.go).
//   - A place is a role on an order. A row's data may change while it is no member, and is then judged by its place (takeover.go).
//   - An offshoot is a profile that was split off because the member who linked it to the rest has left (reunion.go).
//   - A tangle is the profiles that have exchanged members since an edit. They are rolled back together (rollback.go).
//   - The anchor of a customer id is the member to whom it was given, and whom it follows in a split (ids.go).
//
// Customer ids and reviewers' answers outlast the source's rows: hold.go
// and rewrite.go deal with a transaction that rewrites those rows, and edits.go, former_data.go and lapsed.go with mistakes that are undone.
package identity
