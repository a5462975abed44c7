package sweep

import (
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// finish runs a sweep to its end, and returns where it started too.
func finish(t *testing.T, sample *Sample, resumeDir string) (output string, summary Summary, startedAt int) {
	t.Helper()
	var out strings.Builder
	var progress []int
	require.NoError(t, sample.Run(t.Context(), Job{
		ResumeDir: resumeDir,
		Progress:  func(done int) { progress = append(progress, done) },
		Save: func(r *Result) error {
			summary = r.Summary
			return r.WriteCSV(&out)
		},
	}))
	require.Equal(t, sample.Len(), progress[len(progress)-1])
	return out.String(), summary, progress[0]
}

func TestSweepOfATable(t *testing.T) {
	analytics := testkit.Postgres(t, `
		CREATE SCHEMA próby;
		CREATE TABLE próby."Marzec" ("Id" int, "ZamówienieId" int, "Status" text, "Rola" text, "Imię" text, "Nazwisko" text, "Płeć" text, "Urodzony" date, truth int);
		INSERT INTO próby."Marzec" VALUES
			(1, 1001, 'Sprzedana', 'Zamawiający', 'Jan', 'Kowalski', 'M', '1980-03-05', 1),
			(2, 1001, 'Sprzedana', 'Uczestnik', 'JANEK', 'Kowalski', 'M', '1980-03-05', 1),
			(3, 1001, 'Sprzedana', 'Uczestnik', 'Ewa', 'Kowalska', 'K', NULL, 2),
			(4, 1002, 'Anulowane', 'Zamawiający', 'Jan', 'Kowalski', 'M', '1980-03-05', 1),
			(10, 1003, 'sprzedana ', 'Zamawiający', 'Zofia', 'Lis', 'K', '1950-01-20', 1)`)
	settings := &config.Identity{Analytics: analytics.URL, SoldStatus: []string{"Sprzedana"}}
	options := Options{Columns: map[string]string{"person_id": "Id", "birth_date": "Urodzony"}}

	sample, err := ReadTable(t.Context(), `próby."Marzec"`, settings, options)
	require.NoError(t, err)
	output, summary, _ := finish(t, sample, "")
	assert.Equal(t, "person_id,customer_id\n1,1\n2,1\n3,\n4,\n10,2\n", output)
	assert.Equal(t, []int{5, 1, 1, 2}, []int{summary.Persons, summary.NotSold, summary.Incomplete, summary.Customers})
	assert.Equal(t, &Quality{TruePairs: 3, MissedPairs: 2, Precision: 1, Recall: 1.0 / 3, F1: 0.5}, summary.Quality)

	_, err = ReadTable(t.Context(), "absent", settings, options)
	require.ErrorContains(t, err, `relation "absent" does not exist`)
}

func generated(t *testing.T, persons int) string {
	t.Helper()
	var text strings.Builder
	text.WriteString("person_id,order_id,ordered_at,role,first_name,last_name,gender,birth_date,email,phone,street,postal_code,city,lde_id,truth\n")
	out := csv.NewWriter(&text)
	for order := range synth.Orders(synth.Options{Seed: 5, Persons: persons}) {
		for _, p := range order.Persons {
			require.NoError(t, out.Write([]string{
				fmt.Sprint(p.ID), fmt.Sprint(order.ID), order.OrderedAt.Format("02.01.2006 15:04"), p.Role, p.FirstName, p.LastName,
				p.Gender, p.BirthDate, p.Email, p.Phone, p.Street, p.PostalCode, p.City, p.LDE, fmt.Sprint(p.Truth),
			}))
		}
	}
	out.Flush()
	return text.String()
}

func TestSweepResumes(t *testing.T) {
	sample, err := ReadFile(writeFile(t, generated(t, 9000)), config.DefaultIdentity(), Options{})
	require.NoError(t, err)
	want, wantSummary, _ := finish(t, sample, "")
	assert.Greater(t, wantSummary.Quality.Precision, 0.995)
	assert.Greater(t, wantSummary.Quality.Recall, 0.99)

	dir := t.TempDir()
	// interrupt stops a sweep after one round.
	interrupt := func(version string) (file string, stoppedAt int) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := sample.Run(ctx, Job{ResumeDir: dir, Version: version, Progress: func(done int) {
			if stoppedAt = done; done > 0 {
				cancel()
			}
		}})
		require.ErrorContains(t, err, "interrupted; the matching is kept")
		files, err := filepath.Glob(filepath.Join(dir, "*"))
		require.NoError(t, err)
		require.Len(t, files, 1)
		return files[0], stoppedAt
	}
	requireFinishFrom := func(start int, why string) {
		got, summary, startedAt := finish(t, sample, dir)
		require.Equal(t, start, startedAt, why)
		require.Equal(t, wantSummary, summary, why)
		require.Equal(t, want, got, why)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, left, why)
	}

	file, stoppedAt := interrupt("")
	kept, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, r := range sample.rows[:100] {
		if name := r.field(lastName); len(name) > 5 {
			assert.NotContains(t, string(kept), name)
		}
	}
	requireFinishFrom(stoppedAt, "resumed")

	kept[len(kept)/2]++
	require.NoError(t, os.WriteFile(file, kept, 0o600))
	requireFinishFrom(0, "a damaged file")

	interrupt("an older one")
	requireFinishFrom(0, "another version")

	// No row has this role, so the result stays the same.
	interrupt("")
	sample.settings.Roles.Payer = append(sample.settings.Roles.Payer, "sponsor")
	requireFinishFrom(0, "other settings")

	interrupt("")
	sample.rows[0].packed += " " // to the truth, which is the last field
	_, _, startedAt := finish(t, sample, dir)
	assert.Zero(t, startedAt, "another sample")
}

func TestSweepDoesWithoutAPlaceForItsProgress(t *testing.T) {
	sample, err := read(t, plainSample, Options{})
	require.NoError(t, err)
	output, _, _ := finish(t, sample, filepath.Join(writeFile(t, "no folder"), "data"))
	assert.Equal(t, "person_id,customer_id\n1,1\n2,2\n", output)
}

func TestSweepOfNobodyComplete(t *testing.T) {
	sample, err := read(t, header+"1,10,,Jan,Żak,M,\n", Options{})
	require.NoError(t, err)
	output, summary, _ := finish(t, sample, t.TempDir())
	assert.Equal(t, "person_id,customer_id\n1,\n", output)
	assert.Equal(t, 1, summary.Incomplete)
}
