package crawl

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/mysqldb"
)

// This file checks the time zone settings, and decides what follows from the offsets that offset.go detects.

// timeColumn is a data type's time column in one of the two databases.
type timeColumn struct {
	// database is "console" or "analyzer", as in the config's keys.
	database string
	table    *mysqldb.Table
	*mysqldb.Column
	datetimeZone, timestampZone *time.Location
}

func (j *Job) timeColumns(described *tables) (records, rows timeColumn) {
	return timeColumn{"console", described.records.Table, described.records.UpdatedAt, j.cfg.ConsoleZone.Location, j.cfg.ConsoleTimestampZone.Location},
		timeColumn{"analyzer", described.rows.Table, described.rows.crawledAt, j.cfg.AnalyzerZone.Location, j.cfg.AnalyzerTimestampZone.Location}
}

func (c timeColumn) zoneUnknown() bool { return c.Type == "datetime" && c.datetimeZone == nil }

// setting returns the config key that says how the column is read, and its value.
func (c timeColumn) setting() (key string, zone *time.Location) {
	if c.Type == "timestamp" {
		return "crawl." + c.database + "_timestamp_zone", cmp.Or(c.timestampZone, time.UTC)
	}
	return "crawl." + c.database + "_time_zone", cmp.Or(c.datetimeZone, time.UTC)
}

func utcOffset(zone *time.Location) time.Duration {
	_, seconds := time.Now().In(zone).Zone()
	return time.Duration(seconds) * time.Second
}

// zoneOffsets returns the offsets that result from taking a zone in the config for UTC, or UTC for it.
func zoneOffsets(cfg *config.Crawl) (offsets []time.Duration) {
	for _, zone := range []config.Zone{cfg.ConsoleZone, cfg.ConsoleTimestampZone, cfg.AnalyzerZone, cfg.AnalyzerTimestampZone} {
		if zone.Location != nil {
			offsets = append(offsets, utcOffset(zone.Location), -utcOffset(zone.Location))
		}
	}
	return offsets
}

// zoneFindings reports zone settings that are missing, or that do not apply to the column.
func zoneFindings(records, rows timeColumn) (findings []cdc.Finding) {
	if records.zoneUnknown() && rows.zoneUnknown() {
		return []cdc.Finding{{
			Warning: true,
			Problem: "both databases have DATETIME columns and neither has a time zone, so they are taken to share one",
			Fix:     "set crawl.console_time_zone and crawl.analyzer_time_zone, such as to Asia/Tokyo",
		}}
	}
	for _, c := range []timeColumn{records, rows} {
		key, _ := c.setting()
		switch {
		case c.zoneUnknown():
			findings = append(findings, cdc.Finding{
				Problem: fmt.Sprintf("column %s of %s is a DATETIME of unknown time zone", c.Name, c.table),
				Fix:     fmt.Sprintf("set %s to the zone that the application writes it in, such as Asia/Tokyo or UTC", key),
			})
		case c.Type == "timestamp" && c.timestampZone == nil && c.datetimeZone != nil && utcOffset(c.datetimeZone) != 0:
			findings = append(findings, cdc.Finding{
				Warning: true,
				Problem: fmt.Sprintf("crawl.%s_time_zone applies to DATETIME columns only, so the %[1]s's TIMESTAMP columns are read as true instants", c.database),
				Fix: fmt.Sprintf("if the application writes its wall clock through a UTC session, as Laravel does unless its connection has a timezone, set %s to %s; if not, set it to UTC",
					key, c.datetimeZone),
			})
		}
	}
	return findings
}

// tableOffset is a column with what is known of its offset.
type tableOffset struct {
	timeColumn
	offset
	doubt doubt
}

// orFrom returns o, or if nothing is proven of it, what other tables of the same database show: one application writes them all.
func (o tableOffset) orFrom(others []tableOffset) tableOffset {
	for _, other := range others {
		if !o.known() && other.known() && other.Type == o.Type {
			o.timeColumn, o.offset = other.timeColumn, other.offset
		}
	}
	if o.known() {
		return o
	}
	for _, other := range others {
		if !o.doubt.known() && other.Type == o.Type {
			o.doubt = other.doubt
		}
	}
	o.doubt = o.doubt.sinceEver()
	return o
}

// compareOffsets sets each data type's margin and doubts, and m.offsetFindings. The caller must hold m.mu.
func (m *matcher) compareOffsets() {
	var records, rows []tableOffset
	for _, t := range m.types {
		recordColumn, rowColumn := m.job.timeColumns(t.tables.Load())
		records = append(records, tableOffset{recordColumn, t.recordOffset.offset, t.recordOffset.Doubt})
		rows = append(rows, tableOffset{rowColumn, t.rowOffset.offset, t.rowOffset.Doubt})
	}
	m.offsetFindings = nil
	for i, t := range m.types {
		ofRecords, ofRows := records[i].orFrom(records), rows[i].orFrom(rows)
		margin, findings := weighOffsets(ofRecords, ofRows)
		doubts := weighDoubts(ofRecords, ofRows)
		if margin < t.margin || t.heldBack && !doubts.includes(t.doubts) { // crawls that were passed over may count now
			t.staleLookUps = true
		}
		t.margin, t.doubts = margin, doubts
		t.doubtFindings = slices.Concat(ofRecords.doubtFindings(doubts.records), ofRows.doubtFindings(doubts.rows))
		m.offsetFindings = addFindings(m.offsetFindings, findings)
	}
}

// addFindings appends those of more that are not among the findings yet.
func addFindings(findings, more []cdc.Finding) []cdc.Finding {
	for _, finding := range more {
		if !slices.Contains(findings, finding) {
			findings = append(findings, finding)
		}
	}
	return findings
}

// weighOffsets returns by how much crawls look too new beside their records, and the findings to report.
// The same offset on both sides does not change which time is later, so it is only a warning.
func weighOffsets(records, rows tableOffset) (margin time.Duration, findings []cdc.Finding) {
	alike := records.Ahead == rows.Ahead ||
		min(records.Ahead, rows.Ahead) > 0 && (!records.Exact || !rows.Exact) ||
		!records.known() && records.doubt.Ahead == rows.Ahead || !rows.known() && rows.doubt.Ahead == records.Ahead
	if records.zoneUnknown() && rows.zoneUnknown() && (alike || !records.known() || !rows.known()) {
		return 0, nil // the config says only that they share a zone, and nothing speaks against that
	}
	for _, o := range []tableOffset{records, rows} {
		if o.Ahead != 0 {
			findings = append(findings, o.finding(alike))
		}
	}
	if alike {
		return 0, findings
	}
	return max(rows.Ahead-records.Ahead, 0), findings
}

func (o tableOffset) finding(harmless bool) cdc.Finding {
	effect := "so records are compared with their crawls wrongly"
	if harmless {
		effect = "though the other database is off alike, so that comparisons still hold"
	}
	return cdc.Finding{
		Warning: harmless,
		Problem: fmt.Sprintf("new times in column %s of %s are %s their commits: its time zone is misread, %s", o.Name, o.table, o.distance(), effect),
		Fix:     o.correction(o.Ahead) + ". If you correct the application instead, this ends with its next rows",
	}
}

// doubtFindings returns the warning for a doubt, if there is one. It names no table, since a doubt may come from another of the database.
func (c timeColumn) doubtFindings(d doubt) []cdc.Finding {
	if !d.known() {
		return nil
	}
	return []cdc.Finding{{
		Warning: true,
		Problem: fmt.Sprintf("a new time in the %s is %s its commit, as if its time zone were misread, so a crawl does not count if that would make it stale", c.database, d.distance()),
		Fix:     "if the row was dated so on purpose, do nothing: this ends with its table's next row that is on time. Otherwise " + c.correction(d.Ahead),
	}}
}

// distance words an offset, as in "9h after".
func (o offset) distance() string {
	amount := strings.TrimSuffix(strings.TrimSuffix(o.Ahead.Abs().String(), "0s"), "h0m")
	if o.Ahead%time.Hour == 0 {
		amount += "h"
	}
	if !o.Exact {
		amount += " or more"
	}
	if o.Ahead < 0 {
		return amount + " before"
	}
	return amount + " after"
}

// correction says which setting removes an offset.
func (c timeColumn) correction(ahead time.Duration) string {
	key, zone := c.setting()
	right := time.Now().In(time.FixedZone("", int((utcOffset(zone) + ahead).Seconds()))).Format("-07:00")
	return fmt.Sprintf("set %s to the zone that the application writes, which looks like %q, and restart", key, right)
}

// savedOffsets keeps the offsets and doubts through a restart, which would otherwise let stale crawls count.
// A key names the column and the zone that it was read in, so a corrected setting starts afresh.
type savedOffsets map[string]offsetState

// eachDetector visits the detector of each time column, with its key in savedOffsets.
func (m *matcher) eachDetector(visit func(key string, detector *offsetDetector)) {
	key := func(c timeColumn) string {
		_, zone := c.setting()
		return c.table.String() + "." + c.Name + " in " + zone.String()
	}
	for _, t := range m.types {
		records, rows := m.job.timeColumns(t.tables.Load())
		visit(key(records), &t.recordOffset)
		visit(key(rows), &t.rowOffset)
	}
}

// saveOffsets stores the offsets if they have changed. The caller must hold v.reporting.
func (v *verifier) saveOffsets(ctx context.Context) error {
	offsets := savedOffsets{}
	v.mu.Lock()
	if len(v.offsetFindings) > 0 || slices.ContainsFunc(v.types, func(t *dataType) bool { return t.doubts.margin > 0 }) {
		v.eachDetector(func(key string, detector *offsetDetector) { offsets[key] = detector.offsetState })
	}
	v.mu.Unlock()
	if maps.Equal(offsets, v.memo.Offsets) {
		return nil
	}
	return v.saveMemo(ctx, memo{offsets, v.memo.Trial})
}
