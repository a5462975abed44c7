package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/sweep"
)

const threePersons = "Imię;Nazwisko;Płeć;Data urodzenia;truth\r\n" +
	"Jan;Kowalski;M;05.03.1980;a\r\nEwa;Lis;K;20.01.1950;b\r\nJANEK;KOWALSKI;M;05.03.1980;a\r\n"

func TestSweepNeedsNoConfigAndNoDatabase(t *testing.T) {
	t.Parallel()
	const identity = `
sources:
  rainbow: {url: %[1]q, tables: [orders, order_persons]}
identity: {source: rainbow, store: %[1]q, analytics: %[1]q, thresholds: {review: 90, merge: 90}}
`
	nobodyListens := "postgres://tailrace@" + testkit.FreeAddr(t) + "/rainbow"
	app := testkit.NewApp(t, fmt.Sprintf(identity, nobodyListens))
	sample, out := filepath.Join(app.Dir, "osoby.csv"), filepath.Join(app.Dir, "klienci.csv")
	require.NoError(t, os.WriteFile(sample, []byte(threePersons), 0o600))
	refused := func(message string, args ...string) {
		t.Helper()
		result := app.Try(append([]string{"sweep"}, args...)...)
		assert.Equal(t, 1, result.Code)
		assert.Contains(t, result.Stderr, message)
	}
	const want = "person_id,customer_id\n1,1\n2,2\n3,1\n"

	unequal := strings.Replace(threePersons, "JANEK", "Jam", 1)
	require.NoError(t, os.WriteFile(out, []byte(unequal), 0o600))
	assert.Equal(t, "person_id,customer_id\n1,1\n2,2\n3,3\n", app.Run("sweep", out), "the config's thresholds")

	app.Configure(fmt.Sprintf("sources: {rainbow: {url: %q, tables: [orders]}}", nobodyListens))
	assert.Equal(t, want, app.Run("sweep", sample), "a config for other work")
	refused("identity", sample, "-c", "tailrace.yaml")
	app.Configure("identty: {}")
	refused("identty", sample)

	require.NoError(t, os.Remove(filepath.Join(app.Dir, "tailrace.yaml")))
	require.NoError(t, os.RemoveAll(app.DataDir))
	assert.Equal(t, want, app.Run("sweep", sample))
	assert.Regexp(t, `customers +2\n(.*\n)*recall +1\.0`, app.Run("sweep", sample, "--out", out))
	written, err := os.ReadFile(out)
	require.NoError(t, err)
	assert.Equal(t, want, string(written))
	assert.NoDirExists(t, app.DataDir)

	refused("--out is the sample itself", sample, "--out", sample)
	refused("--out cannot be written", sample, "--out", filepath.Join(app.Dir, "absent", "klienci.csv"))
	refused("there is no config file", sample, "-c", "tailrace.yaml")
	refused("there is no config file", "--table", "osoby")
}

func TestSweepPredictsThePipelineAndResumesAfterAKill(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	saveGenerated(a.rainbow, 10_000)
	a.rainbow.Exec(`UPDATE saved_orders SET status = 'Anulowane' WHERE id % 20 = 0;` + loadSaved)
	a.Start()

	const columns = "person_id, ordered_at, status, " + personValues
	rows := a.rainbow.Rows(`SELECT coalesce(` + strings.ReplaceAll(columns, ", ", "::text, ''), coalesce(") + `::text, '')
		FROM (SELECT p.*, p.id AS person_id, ordered_at, status FROM order_persons p JOIN orders o ON o.id = order_id) t ORDER BY last_name, id`)
	var text strings.Builder
	require.NoError(t, csv.NewWriter(&text).WriteAll(append([][]string{strings.Split(columns, ", ")}, rows...)))
	require.NoError(t, os.WriteFile(filepath.Join(a.Dir, "osoby.csv"), []byte(text.String()), 0o600))
	progressFiles := func() int {
		files, err := filepath.Glob(filepath.Join(a.DataDir, "sweep-*[0-9a-f]"))
		require.NoError(t, err)
		return len(files)
	}

	// Nobody reads the result, which is more than a pipe holds, so the sweep cannot finish before it is killed.
	killed := a.Command(t.Context(), "sweep", "osoby.csv")
	_, err := killed.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, killed.Start())
	testkit.EventuallyEqual(t, 1, progressFiles)
	require.NoError(t, killed.Process.Kill())
	require.Error(t, killed.Wait())

	resumed := a.Try("sweep", "osoby.csv", "--json", "--out", "klienci.csv")
	require.Zero(t, resumed.Code, resumed.Stderr)
	assert.Contains(t, resumed.Stderr, "resuming an interrupted sweep")
	assert.Zero(t, progressFiles())
	result, err := os.ReadFile(filepath.Join(a.Dir, "klienci.csv"))
	require.NoError(t, err)
	require.Equal(t, a.Run("sweep", "osoby.csv"), string(result))

	a.Wait()
	live := map[string]string{}
	for _, row := range a.analytics.Rows(`SELECT id, customer_id FROM order_persons`) {
		live[row[0]] = row[1]
	}
	predicted, err := csv.NewReader(strings.NewReader(string(result))).ReadAll()
	require.NoError(t, err)
	var agreement match.Accuracy[string, string]
	for _, row := range predicted[1:] {
		require.Equal(t, live[row[0]] == "", row[1] == "", "whether person %s is skipped", row[0])
		if row[1] != "" {
			agreement.Add(live[row[0]], row[1])
		}
	}
	var summary sweep.Summary
	require.NoError(t, json.Unmarshal([]byte(resumed.Stdout), &summary))
	reviews := a.store.Int(`SELECT count(*) FROM identity_reviews`)
	t.Logf("%d pairs in both, %d only live, %d only in the sweep; %d reviews live, %d in the sweep",
		agreement.Correct, agreement.Missed(), agreement.False(), reviews, summary.Reviews)
	// As in the pipeline itself, the order of arrival can change a borderline merge.
	assert.GreaterOrEqual(t, agreement.F1(), 0.998)
	assert.InDelta(t, reviews, summary.Reviews, float64(reviews)/3+3)
}

func TestAbandonedScratchSchemasAreDropped(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	require.NoError(t, os.WriteFile(filepath.Join(a.Dir, "osoby.csv"), []byte(threePersons), 0o600))
	create := func(schema, comment string) {
		a.store.Exec(fmt.Sprintf(`CREATE SCHEMA %s; COMMENT ON SCHEMA %[1]s IS '%s'; CREATE TABLE %[1]s.identity_persons ()`, schema, comment))
	}
	const dropAfter = "Scratch space of tailrace, which drops it after " // as the first release wrote it
	create("tailrace_sweep_of_the_user", "Notes")
	create("tailrace_trial_running", dropAfter+"2999-01-01T00:00:00Z")
	abandon := func() {
		create("tailrace_sweep_00000000000000ab", dropAfter+"2999-01-01T00:00:00Z")
		create("tailrace_trial_expired", dropAfter+"2020-01-01T00:00:00Z")
	}
	schemas := func() string {
		return a.store.String(`SELECT string_agg(nspname, ' ' ORDER BY nspname) FROM pg_namespace WHERE nspname LIKE 'tailrace%'`)
	}
	const kept = "tailrace_sweep_of_the_user tailrace_trial_running"

	abandon()
	testkit.EventuallyEqual(t, kept, func() string {
		a.Run("sweep", "osoby.csv") // which does not wait for a slow store
		return schemas()
	})
	assert.Zero(t, a.store.Int(`SELECT count(*) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema') AND schemaname NOT LIKE 'tailrace%'`))

	abandon()
	a.Start()
	testkit.EventuallyEqual(t, kept, schemas)
}
