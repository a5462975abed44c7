package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// Each hazard under testdata/hazards gets a database and a source of its own, and all are captured
// by one `run`. The servers and the process disagree on time zones, and the user has only the
// documented privileges. There is one judge: applying the stream gives the table. So does the PostgreSQL copy.

func TestHazardsPostgres(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.Postgres, "--timezone=Asia/Kolkata", "--datestyle=SQL, DMY",
		"--intervalstyle=sql_standard", "--bytea_output=escape", "--extra_float_digits=-3")
	runHazards(t, server, postgresTypes, oddWarehouse(t))
}

func TestHazardsMySQL(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.MySQL, "--default-time-zone=+05:30")
	runHazards(t, server, mysqlTypes, oddWarehouse(t))
}

// The other way to run each server: compressed, without checksums and, for MySQL, without GTIDs.
// The events are the same, so this run needs no PostgreSQL copy.
func TestHazardsMySQLCompressedByFilePosition(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.MySQL, "--default-time-zone=-11:00", "--binlog-checksum=NONE",
		"--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF",
		"--loose-binlog-transaction-compression=ON", "--loose-binlog-rows-query-log-events=ON",
		"--loose-log-bin-compress=ON", "--loose-log-bin-compress-min-len=10")
	runHazards(t, server, mysqlTypes, nil)
}

func runHazards(t *testing.T, server *devdb.Server, types []typeCase, copies *testkit.DB) {
	hazards := loadHazards(t, server, types)
	app := testkit.NewApp(t, hazardConfig(hazards)+hazardSinks(hazards, copies))
	app.Env = []string{"TZ=America/St_Johns"}
	app.Start().Wait()

	for _, h := range hazards {
		h.play(t, "running")
	}
	app.Wait()
	app.Stop()
	for _, h := range hazards {
		h.play(t, "stopped")
	}
	app.Start().Wait()

	for _, h := range hazards {
		h.play(t, "lost")
	}
	app.Wait()
	for _, h := range hazards {
		if h.lost != "" {
			assert.Regexp(t, h.db.Name+".*"+regexp.QuoteMeta(h.lost), app.Log())
		}
	}

	streams := map[string][]gjson.Result{}
	for _, h := range hazards {
		t.Run(h.name+"/copy", func(t *testing.T) { h.judgeCopy(t, copies) })
		streams[h.name] = app.Tail(h.name)
		app.Run("snapshot", h.name, "--no-wait")
	}
	app.Wait()
	for _, h := range hazards {
		stream := streams[h.name]
		fresh := app.Tail(h.name)[len(stream):]
		t.Run(h.name, func(t *testing.T) {
			h.judge(t, stream, fresh)
			h.judgeCopy(t, copies)
		})
	}
}

func (h *hazard) judge(t *testing.T, stream, fresh []gjson.Result) {
	rows := 0
	for _, table := range h.tables {
		rows += h.db.Int("SELECT COUNT(*) FROM " + h.quote(table))
	}
	assert.Len(t, fresh, rows, "a snapshot reads each row once")
	want := applyStream(t, fresh)
	assert.Len(t, want, rows)
	assert.Equal(t, want, applyStream(t, stream), "applying the stream gives the table")

	positions := map[string]bool{}
	var logged []string
	for _, event := range stream {
		position := event.Get("source.position").Str
		assert.False(t, positions[position], "position %s is used twice", position)
		positions[position] = true
		if event.Get("op").Str != "r" {
			logged = append(logged, summarize(event))
		}
	}
	if len(h.events) > 0 {
		assert.Equal(t, h.events, logged)
	}
	if h.reads != "" {
		assert.Equal(t, h.reads, strconv.Itoa(len(stream)-len(logged)), "rows read by snapshots")
	}
	if h.inspect != nil {
		h.inspect(t, stream)
	}
}

// summarize gives an event in the form that hazards expect them: its op, its row, and anything unusual.
func summarize(event gjson.Result) string {
	op := event.Get("op").Str
	summary := op + " " + event.Get("after").Raw
	switch op {
	case "d":
		summary = "d " + event.Get("key").Raw
	case "t":
		summary = "t " + event.Get("source.table").Str
	}
	for _, field := range []string{"old_key", "unchanged"} {
		if value := event.Get(field); value.Exists() {
			summary += fmt.Sprintf(" %s=%s", field, value.Raw)
		}
	}
	return summary
}

// tableKey identifies a row among those of several tables.
type tableKey struct{ table, key string }

// applyStream does what a consumer would, and returns each row's raw JSON values by column.
func applyStream(t *testing.T, events []gjson.Result) map[tableKey]map[string]string {
	t.Helper()
	rows := map[tableKey]map[string]string{}
	var deleted map[string]string
	for _, event := range events {
		at := tableKey{event.Get("source.schema").Str + "." + event.Get("source.table").Str, event.Get("key").Raw}
		switch event.Get("op").Str {
		case "t":
			maps.DeleteFunc(rows, func(key tableKey, _ map[string]string) bool { return key.table == at.table })
		case "d":
			deleted = rows[at]
			delete(rows, at)
		default:
			older := rows[at]
			if event.Get("old_key").Exists() {
				older = deleted
			}
			rows[at] = map[string]string{}
			for column, value := range event.Get("after").Map() {
				rows[at][column] = value.Raw
			}
			for _, column := range event.Get("unchanged").Array() {
				require.Contains(t, older, column.Str, "an unchanged value was never published")
				rows[at][column.Str] = older[column.Str]
			}
		}
	}
	return rows
}

func hazardConfig(hazards []*hazard) string {
	var config strings.Builder
	config.WriteString("nats: {max_bytes: 64MiB}\nsources:\n")
	for _, h := range hazards {
		fmt.Fprintf(&config, "  %s: {url: %q, tables: %s}\n", h.name, h.url, h.tableList)
	}
	return config.String()
}

// typeCase is a value of some type, and the JSON that it must give.
type typeCase struct {
	sqlType, value, json string
	// only is as in a hazard's file.
	only string
}

// typesHazard puts all the values in one row, where each column's description can disturb the next.
// The row is read by the snapshot, copied while running, and moved while stopped.
func typesHazard(traits []string, cases []typeCase, preamble string) *hazard {
	cases = slices.DeleteFunc(slices.Clone(cases), func(c typeCase) bool { return !applies(c.only, traits) })
	var columns, values []string
	for i, c := range cases {
		columns, values = append(columns, fmt.Sprintf("c%d %s NULL", i, c.sqlType)), append(values, c.value)
	}
	insert := func(id int) string {
		return fmt.Sprintf("INSERT INTO t VALUES (%d, %s);\n", id, strings.Join(values, ", "))
	}
	h := parseHazard("types", preamble+"CREATE TABLE t (id int PRIMARY KEY, "+strings.Join(columns, ", ")+");\n"+insert(1)+
		"-- running\n"+insert(2)+insert(3)+"-- stopped\nUPDATE t SET id = 4 WHERE id = 3;\nINSERT INTO t (id) VALUES (5);\n")
	h.inspect = func(t *testing.T, stream []gjson.Result) {
		require.Len(t, stream, 6)
		for i, c := range cases {
			for _, event := range []gjson.Result{stream[0], stream[1], stream[4]} {
				assert.Equal(t, c.json, event.Get(fmt.Sprintf("after.c%d", i)).Raw, "%s %.80s in op %s", c.sqlType, c.value, event.Get("op"))
			}
			assert.Equal(t, "null", stream[5].Get(fmt.Sprintf("after.c%d", i)).Raw, c.sqlType)
		}
	}
	return h
}
