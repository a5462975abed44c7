package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// A fixture was written on other servers than the test's. This file runs the same transactions on the new
// servers, and then changes in the fixture what names the old ones: server ids, log positions, catalog ids,
// digests of those, and times. It must not change or add anything else, or the test would no longer be an upgrade.
// It uses none of tailrace's code, so a change to how tailrace computes a stored value fails the test.

// upgradeServers describes the source servers at the moment of the upgrade.
type upgradeServers struct {
	// IDs holds each value that differs from server to server, spelled as it is stored. The keys only pair the old with the new.
	IDs map[string]string
	// SlotConfirmed is the position up to which the slot has been confirmed.
	SlotConfirmed string
	// MySQLTransactions counts the transactions in the binlog.
	MySQLTransactions int
}

const (
	upgradeSlot        = "tailrace_rainbow_rainbow"
	upgradePublication = "tailrace_rainbow"
)

func (s *upgradeSite) describeServers() upgradeServers {
	ids := map[string]string{"system identifier": s.rainbow.String("SELECT system_identifier FROM pg_control_system()")}
	if !s.crawl.console.Server.MariaDB {
		ids["server uuid"] = s.crawl.console.String("SELECT @@server_uuid")
	}
	digest := func(field string, texts ...string) string {
		return fmt.Sprintf(`"%s":%d`, field, uint32(xxhash.Sum64(fmt.Appendf(nil, "%q", texts))))
	}
	for _, row := range s.rainbow.Rows(`
		SELECT relname, concat(c.oid, '/', r.oid, '/', p.xmin), relfilenode::text
		FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid`) {
		table := row[0]
		stamps := s.rainbow.Strings("SELECT xmin::text FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 ORDER BY attnum", table)
		ids[table+" note"] = strconv.Quote(row[1])
		ids[table+" storage"] = digest("storage", row[2])
		ids[table+" stamps"] = digest("stamps", stamps...)
		ids[table+" key stamps"] = digest("key_stamps", stamps[0]) // each table's key is its first column
	}
	return upgradeServers{
		IDs: ids, SlotConfirmed: s.rainbow.String("SELECT confirmed_flush_lsn::text FROM pg_replication_slots"),
		MySQLTransactions: len(s.binlogCommitTimes()),
	}
}

// rebuildSources brings the sources to where the fixture's release left them.
func (s *upgradeSite) rebuildSources(fixture upgradeFixture) *fixtureAdapter {
	publicationOptions, slotOptions := "publish = 'insert, update, delete, truncate', publish_via_partition_root = true", ""
	version := s.rainbow.Int("SELECT current_setting('server_version_num')::int")
	if version >= 17_00_00 {
		slotOptions = ", failover => true"
	}
	if version >= 18_00_00 {
		publicationOptions += ", publish_generated_columns = stored"
	}
	s.execAll(fixture.Past.Setup)
	s.rainbow.Exec("CREATE PUBLICATION " + upgradePublication + " FOR TABLE ONLY orders, ONLY order_persons, ONLY notes WITH (" + publicationOptions + ")")
	start := s.rainbow.String("SELECT lsn::text FROM pg_create_logical_replication_slot('" + upgradeSlot + "', 'pgoutput'" + slotOptions + ")")
	s.execAll(fixture.Past.Changes)

	adapter := &fixtureAdapter{slotStart: start, newCommits: s.walCommits(), binlogTimes: s.binlogCommitTimes(), mariaDB: s.crawl.console.Server.MariaDB}
	for line := range strings.Lines(fixture.Past.Events["rainbow"]) {
		tx, _, _ := strings.Cut(gjson.Get(line, "source.position").Str, "#")
		if lsn, err := pglogrepl.ParseLSN(tx); err == nil && !slices.Contains(adapter.oldCommits, lsn) { // a snapshot's events have no LSN
			adapter.oldCommits = append(adapter.oldCommits, lsn)
		}
	}
	require.Len(s.t, adapter.newCommits, len(adapter.oldCommits), "transactions in the WAL")
	servers := s.describeServers()
	require.Equal(s.t, fixture.Servers.MySQLTransactions, servers.MySQLTransactions, "transactions in the binlog")
	for name, id := range servers.IDs {
		adapter.replace(fixture.Servers.IDs[name], id)
	}
	s.rainbow.Exec("SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)", upgradeSlot, adapter.adaptLSN(fixture.Servers.SlotConfirmed))
	return adapter
}

// walCommits returns the transactions in the slot that changed a published table.
func (s *upgradeSite) walCommits() (commits []pglogrepl.CommitMessage) {
	var previous pglogrepl.MessageType
	for _, data := range s.rainbow.Strings(
		"SELECT data FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL, 'proto_version', '1', 'publication_names', $2)", upgradeSlot, upgradePublication) {
		message, err := pglogrepl.Parse([]byte(data))
		require.NoError(s.t, err)
		if commit, ok := message.(*pglogrepl.CommitMessage); ok && previous != pglogrepl.MessageTypeBegin {
			commits = append(commits, *commit)
		}
		previous = message.Type()
	}
	return commits
}

// binlogCommitTimes returns when each transaction in the binlog was committed, in milliseconds since 1970.
func (s *upgradeSite) binlogCommitTimes() (times []int64) {
	for _, name := range s.crawl.console.Strings("SHOW BINARY LOGS") {
		err := replication.NewBinlogParser().ParseFile(filepath.Join(s.crawl.console.Server.DataDir(), name), 0, func(event *replication.BinlogEvent) error {
			switch gtid := event.Event.(type) {
			case *replication.GTIDEvent:
				times = append(times, gtid.OriginalCommitTime().UnixMilli())
			case *replication.MariadbGTIDEvent:
				times = append(times, 1000*int64(event.Header.Timestamp))
			}
			return nil
		})
		require.NoError(s.t, err)
	}
	return times
}

// fixtureAdapter rewrites a fixture's texts for the new servers.
type fixtureAdapter struct {
	replacements []string // old, new, old, new...

	// oldCommits[i] and newCommits[i] are the same transaction in the old and the new WAL.
	oldCommits []pglogrepl.LSN
	newCommits []pglogrepl.CommitMessage
	slotStart  string

	// A transaction has the same number in both binlogs. binlogTimes[0] is the time of number 1.
	binlogTimes []int64
	mariaDB     bool
}

func (a *fixtureAdapter) replace(old, replacement string) {
	a.replacements = append(a.replacements, old, replacement)
}

var (
	fixtureLSN = regexp.MustCompile(`\b0/[0-9A-F]{7,8}\b`)
	// fixtureEventTimes matches a logged event from its position on. The group is the transaction's LSN or GTID.
	fixtureEventTimes = regexp.MustCompile(`"position":"(0/[0-9A-F]+|[0-9a-f-]{36}:\d+)#[\d.]+","ts_ms":\d+},"ts_ms":\d+`)
	fixtureTime       = regexp.MustCompile(`"ts_ms":\d+`)
	// fixtureGTID matches one transaction, uuid:7, or all up to it, uuid:1-7. The group is that number.
	fixtureGTID = regexp.MustCompile(`[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}:(?:1-)?(\d+)`)
)

func (a *fixtureAdapter) adapt(text string) string {
	text = fixtureEventTimes.ReplaceAllStringFunc(text, func(match string) string {
		committed := a.commitTime(fixtureEventTimes.FindStringSubmatch(match)[1])
		return fixtureTime.ReplaceAllString(match, fmt.Sprint(`"ts_ms":`, committed))
	})
	text = fixtureLSN.ReplaceAllStringFunc(text, a.adaptLSN)
	if a.mariaDB { // its GTIDs are domain-server-number, and a set is written as its last transaction
		text = fixtureGTID.ReplaceAllString(strings.ReplaceAll(text, `"checkpoint":"mysql `, `"checkpoint":"mariadb `), "0-1-$1")
	}
	return strings.NewReplacer(a.replacements...).Replace(text)
}

// findCommit returns how many transactions come before an old LSN, and whether it is the next one's own.
func (a *fixtureAdapter) findCommit(old string) (before int, isCommit bool) {
	lsn, _ := pglogrepl.ParseLSN(old) // The callers' patterns match only valid ones.
	return slices.BinarySearch(a.oldCommits, lsn)
}

// adaptLSN maps a transaction to the same transaction, and a point between two to a point between the same two.
func (a *fixtureAdapter) adaptLSN(old string) string {
	switch before, isCommit := a.findCommit(old); {
	case isCommit:
		return a.newCommits[before].CommitLSN.String()
	case before == 0:
		return a.slotStart
	default:
		return a.newCommits[before-1].TransactionEndLSN.String()
	}
}

func (a *fixtureAdapter) commitTime(oldTx string) (milliseconds int64) {
	if _, digits, isGTID := strings.Cut(oldTx, ":"); isGTID {
		number, _ := strconv.Atoi(digits) // The pattern matched digits.
		return a.binlogTimes[number-1]
	}
	index, _ := a.findCommit(oldTx)
	return a.newCommits[index].CommitTime.UnixMilli()
}
