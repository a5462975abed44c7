package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestSweepNeedsOnlyTheStore(t *testing.T) {
	store := testkit.Postgres(t)
	app := testkit.NewApp(t, fmt.Sprintf(`
sources:
  rainbow: {url: %[1]q, tables: [orders, order_persons]}
identity: {source: rainbow, store: %[1]q, analytics: %[1]q}
`, store.URL))
	sample, out := filepath.Join(app.Dir, "osoby.csv"), filepath.Join(app.Dir, "klienci.csv")
	require.NoError(t, os.WriteFile(sample, []byte("Imię;Nazwisko;Płeć;Data urodzenia;truth\r\n"+
		"Jan;Kowalski;M;05.03.1980;a\r\nEwa;Lis;K;20.01.1950;b\r\nJANEK;KOWALSKI;M;05.03.1980;a\r\n"), 0o600))
	const want = "person_id,customer_id\n1,1\n2,2\n3,1\n"

	assert.Equal(t, want, app.Run("sweep", sample))

	assert.Regexp(t, `customers +2\n(.*\n)*recall +1\.0`, app.Run("sweep", sample, "--out", out))
	written, err := os.ReadFile(out)
	require.NoError(t, err)
	assert.Equal(t, want, string(written))

	refused := app.Try("sweep", sample, "--out", sample)
	assert.Equal(t, 1, refused.Code)
	assert.Contains(t, refused.Stderr, "--out is the sample itself")
}

func TestRunDropsAnAbandonedSweep(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	sample := filepath.Join(a.Dir, "osoby.csv")
	require.NoError(t, os.WriteFile(sample, []byte("Imię;Nazwisko;Płeć;Data urodzenia\nJan;Kowalski;M;05.03.1980\n"), 0o600))
	require.Equal(t, 1, a.Try("sweep", sample, "--out", filepath.Join(a.Dir, "absent", "klienci.csv")).Code)

	const left = ` FROM pg_namespace WHERE nspname LIKE 'tailrace_sweep%'`
	a.store.Exec(a.store.String(`
		SELECT format('COMMENT ON SCHEMA %I IS %L', nspname, regexp_replace(obj_description(oid, 'pg_namespace'), '\d{4}', '2000'))` + left))
	a.Start()
	testkit.EventuallyEqual(t, 0, func() int { return a.store.Int(`SELECT count(*)` + left) })
}
