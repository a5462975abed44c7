package sweep

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const countTables = `SELECT count(*) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')`

// finish runs a sweep to its end, and returns where it started too.
func finish(t *testing.T, sample *Sample) (output string, summary Summary, startedAt int) {
	t.Helper()
	var out strings.Builder
	var progress []int
	require.NoError(t, sample.Run(t.Context(), func(done int) { progress = append(progress, done) }, func(r *Result) error {
		summary = r.Summary
		return r.WriteCSV(&out)
	}))
	return out.String(), summary, progress[0]
}

func TestSweepOfATable(t *testing.T) {
	store, analytics := testkit.Postgres(t), testkit.Postgres(t, `
		CREATE SCHEMA próby;
		CREATE TABLE próby."Marzec" ("Id" int, "ZamówienieId" int, "Status" text, "Rola" text, "Imię" text, "Nazwisko" text, "Płeć" text, "Urodzony" date, truth int);
		INSERT INTO próby."Marzec" VALUES
			(1, 1001, 'Sprzedana', 'Zamawiający', 'Jan', 'Kowalski', 'M', '1980-03-05', 1),
			(2, 1001, 'Sprzedana', 'Uczestnik', 'JANEK', 'Kowalski', 'M', '1980-03-05', 1),
			(3, 1001, 'Sprzedana', 'Uczestnik', 'Ewa', 'Kowalska', 'K', NULL, 2),
			(4, 1002, 'Anulowane', 'Zamawiający', 'Jan', 'Kowalski', 'M', '1980-03-05', 1),
			(10, 1003, 'sprzedana ', 'Zamawiający', 'Zofia', 'Lis', 'K', '1950-01-20', 1)`)
	settings := &config.Identity{Store: store.URL, Analytics: analytics.URL, SoldStatus: []string{"Sprzedana"}}
	options := Options{Columns: map[string]string{"person_id": "Id", "birth_date": "Urodzony"}}

	sample, err := ReadTable(t.Context(), `próby."Marzec"`, settings, options)
	require.NoError(t, err)
	output, summary, _ := finish(t, sample)
	assert.Equal(t, "person_id,customer_id\n1,1\n2,1\n3,\n4,\n10,2\n", output)
	assert.Equal(t, []int{5, 1, 1, 2}, []int{summary.Persons, summary.NotSold, summary.Incomplete, summary.Customers})
	assert.Equal(t, &Quality{TruePairs: 3, MissedPairs: 2, Precision: 1, Recall: 1.0 / 3, F1: 0.5}, summary.Quality)
	assert.Zero(t, store.Int(countTables), "the sweep left tables in the store")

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
	store := testkit.Postgres(t)
	settings := &config.Identity{Store: store.URL}
	sample, err := ReadFile(writeFile(t, generated(t, batchSize+1000)), settings, Options{})
	require.NoError(t, err)
	interrupt := func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := sample.Run(ctx, func(done int) {
			if done > 0 {
				cancel()
			}
		}, func(*Result) error { return errors.New("it was not interrupted") })
		require.ErrorContains(t, err, "interrupted; the same command will resume")
	}

	interrupt()
	resumed, summary, startedAt := finish(t, sample)
	assert.Equal(t, batchSize, startedAt)
	assert.Greater(t, summary.Quality.Precision, 0.995)
	assert.Greater(t, summary.Quality.Recall, 0.99)

	// Other settings make it start afresh. No row has this role, so the result stays the same.
	interrupt()
	sample.settings.Roles.Payer = append(sample.settings.Roles.Payer, "sponsor")
	afresh, _, startedAt := finish(t, sample)
	assert.Zero(t, startedAt)
	assert.Equal(t, afresh, resumed)
	assert.Zero(t, store.Int(countTables))
}
