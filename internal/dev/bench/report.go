package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// row formats the contender's median run, and the median over the rounds of first's result divided by its own.
func (e *contenderRuns) row(scenario string, first *contenderRuns) string {
	if e.err != nil {
		return tableRow(scenario, e.name, "failed", "", "", "", "")
	}
	var values, ratios []float64
	for round, r := range e.results {
		values = append(values, r.value)
		if e.compared && first.err == nil {
			ratios = append(ratios, first.results[round].value/r.value)
		}
	}
	median := e.results[slices.Index(values, quantile(values, 0.5))]
	var cpu, memory string
	if median.cpu > 0 {
		cpu = figure(median.cpu.Seconds()) + " s"
	}
	if median.memory > 0 {
		memory = figure(float64(median.memory)/1e6) + " MB"
	}
	return tableRow(scenario, e.name, spread(values, " "+median.unit), spread(ratios, "×"), cpu, memory, median.note)
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |" }

// spread writes a median and, of several values, their range.
func spread(values []float64, unit string) string {
	if len(values) == 0 {
		return ""
	}
	text := figure(quantile(values, 0.5)) + unit
	if len(values) > 1 {
		text += fmt.Sprintf(" (%s–%s)", figure(slices.Min(values)), figure(slices.Max(values)))
	}
	return text
}

// quantile returns the least value that the given share of the values does not exceed.
func quantile(values []float64, share float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(share*float64(len(values))))-1]
}

func figure(value float64) string {
	if value >= 100 {
		return humanize.Comma(int64(math.Round(value)))
	}
	return fmt.Sprintf("%.3g", value)
}

func printHeading() {
	fmt.Printf("Machine: %d cores of %s, %s of memory, Linux %s on %s.\n\n", runtime.NumCPU(),
		procField("cpuinfo", "model name"), humanize.IBytes(procBytes("meminfo", "MemTotal")), output("uname", "-r"), runtime.GOARCH)
	fmt.Printf("Versions: %s; %s; MySQL %s; NATS %s. Scale: %g.\n\n",
		output(*binaryFlag, "version"), output(must(devdb.FindPostgres()), "--version"),
		regexp.MustCompile(`\d+\.\d+\.\d+\S*`).FindString(output(must(devdb.FindMySQL()), "--no-defaults", "--version")),
		server.VERSION, *scaleFlag)
	fmt.Println(tableRow("Scenario", "Contender", "Median (range)", "First ÷ this", "CPU", "Peak memory", "Notes"))
	fmt.Println(tableRow("---", "---", "--:", "--:", "--:", "--:", "---"))
}

func output(program string, args ...string) string {
	return strings.Join(strings.Fields(string(must(exec.Command(program, args...).Output()))), " ")
}

// procField returns a value from a file under /proc, or "" if it is not there.
func procField(file, name string) string {
	text, _ := os.ReadFile("/proc/" + file)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// procBytes is procField for a size. Linux writes kB for KiB.
func procBytes(file, name string) uint64 {
	size, _ := humanize.ParseBytes(strings.Replace(procField(file, name), "kB", "KiB", 1))
	return size
}
