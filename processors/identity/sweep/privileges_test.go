package sweep

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestSweepOfATableNeedsOnlyThePrivilegesThatItNames(t *testing.T) {
	db := testkit.Postgres(t, `CREATE SCHEMA samples;
		CREATE TABLE samples.march (person_id int, order_id int, role text, first_name text, last_name text, gender text, birth_date date);
		INSERT INTO samples.march VALUES (1, 1, 'orderer', 'Jan', 'Kowalski', 'M', '1980-03-05')`)
	user := "reader_" + db.Name
	db.Exec("CREATE ROLE " + user + " LOGIN PASSWORD 'pw'")
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(user, "pw")
	settings := &config.Identity{Analytics: address.String()}

	for _, privilege := range []string{"USAGE ON SCHEMA samples", "SELECT ON samples.march"} {
		_, err = ReadTable(t.Context(), "samples.march", settings, Options{})
		require.ErrorContains(t, err, "GRANT USAGE on the schema and SELECT on the table")
		db.Exec("GRANT " + privilege + " TO " + user)
	}
	sample, err := ReadTable(t.Context(), "samples.march", settings, Options{})
	require.NoError(t, err)
	require.Equal(t, 1, sample.Len())
}
