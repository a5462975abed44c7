package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// requireDeployedMetrics holds the alert rules and the Grafana dashboard against a live scrape:
// each metric must have a sample, and each label must occur.
func requireDeployedMetrics(t *testing.T, scrape string) {
	dashboard := readDeployFile(t, "grafana/tailrace.json")
	require.True(t, json.Valid([]byte(dashboard)))

	for _, text := range []string{readDeployFile(t, "prometheus/alerts.yaml"), dashboard} {
		metrics := regexp.MustCompile(`\b(?:tailrace|process|go)_\w+`).FindAllString(text, -1)
		require.NotEmpty(t, metrics)
		for _, metric := range metrics {
			assert.True(t, strings.Contains(scrape, "\n"+metric+"{") || strings.Contains(scrape, "\n"+metric+" "), "no metric %s", metric)
		}
		for _, grouping := range regexp.MustCompile(`\bby \(([^)]+)\)`).FindAllStringSubmatch(text, -1) {
			for label := range strings.SplitSeq(grouping[1], ", ") {
				addedByPrometheus := label == "job" || label == "instance"
				assert.True(t, addedByPrometheus || regexp.MustCompile(`[{,]`+label+`="`).MatchString(scrape), "no label %s", label)
			}
		}
	}
}

func TestDeployKubernetesConfigLoads(t *testing.T) {
	t.Setenv("SECRET", "a-secret-of-some-length")
	t.Setenv("NATS_URL", "nats://127.0.0.1:1")
	for _, variable := range []string{"RAINBOW_URL", "STORE_URL", "ANALYTICS_URL"} {
		t.Setenv(variable, "postgres://127.0.0.1:1/"+variable)
	}
	_, err := config.Load(filepath.Join(deployDir, "kubernetes/tailrace.yaml"))
	require.NoError(t, err)
}

func TestDeploySystemdCommandIsUnderstood(t *testing.T) {
	line := regexp.MustCompile(`(?m)^ExecStart=\S+ (.*)`).FindStringSubmatch(readDeployFile(t, "systemd/tailrace.service"))
	require.NotNil(t, line)
	require.Contains(t, testkit.NewApp(t, "").Run(append(strings.Fields(line[1]), "--help")...), "tailrace run [flags]")
}

func TestDeployImageBuildsWithTheModulesGo(t *testing.T) {
	module, err := os.ReadFile("../../../go.mod")
	require.NoError(t, err)
	version := regexp.MustCompile(`(?m)^go (\S+)`).FindSubmatch(module)[1]
	require.Contains(t, readDeployFile(t, "Dockerfile"), "golang:"+string(version))
	require.NotContains(t, string(module), "replace ", "`go install` refuses a module that has one")
}
