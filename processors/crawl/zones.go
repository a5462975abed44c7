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
	// suspected is the offset of the latest commits, which may not be proven yet.
	suspected time.Duration
}

// orFrom returns o, or if nothing is known of it, another table of the same database: one application writes them all.
func (o tableOffset) orFrom(others []tableOffset) tableOffset {
	for _, other := range others {
		if !o.known() && other.known() && other.Type == o.Type {
			o = other
		}
	}
	return o
}

// compareOffsets sets each data type's margin, and m.offsetFindings. The caller must hold m.mu.
func (m *matcher) compareOffsets() {
	var records, rows []tableOffset
	for _, t := range m.types {
		recordColumn, rowColumn := m.job.timeColumns(t.tables.Load())
		records = append(records, tableOffset{recordColumn, t.recordOffset.offset, t.recordOffset.streak.Ahead})
		rows = append(rows, tableOffset{rowColumn, t.rowOffset.offset, t.rowOffset.streak.Ahead})
	}
	m.offsetFindings = nil
	for i, t := range m.types {
		margin, findings := weighOffsets(records[i].orFrom(records), rows[i].orFrom(rows))
		if margin < t.margin { // crawls that were passed over may count now
			t.staleLookUps = true
		}
		t.margin = margin
		for _, finding := range findings {
			if !slices.Contains(m.offsetFindings, finding) {
				m.offsetFindings = append(m.offsetFindings, finding)
			}
		}
	}
}

// weighOffsets returns by how much crawls look too new beside their records, and the findings to report.
// The same offset on both sides does not change which time is later, so it is only a warning.
func weighOffsets(records, rows tableOffset) (margin time.Duration, findings []cdc.Finding) {
	alike := records.Ahead == rows.Ahead ||
		min(records.Ahead, rows.Ahead) > 0 && (!records.Exact || !rows.Exact) ||
		!records.known() && records.suspected == rows.Ahead || !rows.known() && rows.suspected == records.Ahead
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
	direction, effect := "after", "so records are compared with their crawls wrongly"
	if o.Ahead < 0 {
		direction = "before"
	}
	if harmless {
		effect = "though the other database is off alike, so that comparisons still hold"
	}
	amount := strings.TrimSuffix(strings.TrimSuffix(o.Ahead.Abs().String(), "0s"), "h0m")
	if o.Ahead%time.Hour == 0 {
		amount += "h"
	}
	if !o.Exact {
		amount += " or more"
	}
	key, zone := o.setting()
	right := time.Now().In(time.FixedZone("", int((utcOffset(zone) + o.Ahead).Seconds()))).Format("-07:00")
	return cdc.Finding{
		Warning: harmless,
		Problem: fmt.Sprintf("new times in column %s of %s are %s %s their commits: its time zone is misread, %s", o.Name, o.table, amount, direction, effect),
		Fix: fmt.Sprintf("set %s to the zone that the application writes, which looks like %q, and restart. If you correct the application instead, this ends with its next rows",
			key, right),
	}
}

// probeOffsets looks at the newest rows of each table whose offset is not known yet. No events may be applied meanwhile.
func (m *matcher) probeOffsets(ctx context.Context) error {
	probe := func(c timeColumn, detector *offsetDetector) error {
		if detector.known() || !c.table.Usable() {
			return nil
		}
		times, err := c.table.NewestTimes(ctx, c.Column, 1000)
		if mysqldb.CauseOf(err) != mysqldb.Outage {
			return nil // the reload that follows reports what is wrong with the table
		} else if err != nil {
			return err
		}
		lastWrite, err := c.table.LastWrite(ctx)
		if err == nil {
			detector.observeTable(times, lastWrite)
		}
		return err
	}
	for _, t := range m.types {
		records, rows := m.job.timeColumns(t.tables.Load())
		if err := cmp.Or(probe(records, &t.recordOffset), probe(rows, &t.rowOffset)); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.compareOffsets()
	return nil
}

// savedOffsets keeps the offsets through a restart, which would otherwise let stale crawls count.
// A key names the column and the zone that it was read in, so a corrected setting starts afresh.
type savedOffsets map[string]offset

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
	if len(v.offsetFindings) > 0 {
		v.eachDetector(func(key string, detector *offsetDetector) { offsets[key] = detector.offset })
	}
	v.mu.Unlock()
	if maps.Equal(offsets, v.memo.Offsets) {
		return nil
	}
	return v.saveMemo(ctx, memo{offsets, v.memo.Trial})
}
