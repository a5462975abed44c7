package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/testkit"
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
