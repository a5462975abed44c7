package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestAccessToPostgresOverVerifiedTLS(t *testing.T) {
	t.Parallel()
	l := privateLedger(t, devdb.Postgres)
	cert, err := l.Server.UseTLS(t.Context())
	require.NoError(t, err)
	stranger, _ := testkit.Certificate(t)

	app := testkit.NewApp(t, ledgerConfig(l.URL+"?sslmode=verify-full&sslrootcert="+stranger, ""))
	require.Contains(t, app.Try("check").Stdout, "certificate")

	app.Configure(ledgerConfig(l.URL+"?sslmode=verify-full&sslrootcert="+cert, ""))
	app.Start().Wait()
	l.insert(1000, 100)
	l.requireExact(app)
	require.Equal(t, 1, l.Int("SELECT count(*) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl"))
}

func TestAccessToNATSByTokenOverVerifiedTLS(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	cert, key := testkit.Certificate(t)
	stranger, _ := testkit.Certificate(t)
	server := testkit.StartNATS(t, fmt.Sprintf("tls {cert_file: %q, key_file: %q}", cert, key), "authorization {token: sesame}")
	settings := func(token, ca string) string {
		return l.config(fmt.Sprintf("url: %s, token: %s, tls: {ca: %q}", server.URL, token, ca))
	}

	require.Contains(t, testkit.NewApp(t, settings("sesame", stranger)).Try("run").Stderr, "nats.tls.ca")
	require.Contains(t, testkit.NewApp(t, settings("barley", cert)).Try("run").Stderr, "nats.token")
	l.insert(3, 1)
	l.requireExact(testkit.NewApp(t, settings("sesame", cert)).Start())
}

func TestAccessToNATSByCredentialsFile(t *testing.T) {
	t.Parallel()
	newKey := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		pair, err := create()
		require.NoError(t, err)
		public, err := pair.PublicKey()
		require.NoError(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		require.NoError(t, err)
		return token
	}
	operator, operatorID := newKey(nkeys.CreateOperator)
	_, systemID := newKey(nkeys.CreateAccount)
	account, accountID := newKey(nkeys.CreateAccount)
	user, userID := newKey(nkeys.CreateUser)
	limits := jwt.NewAccountClaims(accountID)
	limits.Limits.DiskStorage, limits.Limits.MemoryStorage = -1, -1

	seed, err := user.Seed()
	require.NoError(t, err)
	credentials, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "user.creds")
	require.NoError(t, os.WriteFile(file, credentials, 0o600))
	server := testkit.StartNATS(t, fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
		systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(limits, operator)))

	l := newLedger(t, devdb.Postgres)
	require.Contains(t, testkit.NewApp(t, l.config("url: "+server.URL)).Try("check").Stdout, "nats.credentials")
	l.insert(3, 1)
	l.requireExact(l.start(fmt.Sprintf("url: %s, credentials: %q", server.URL, file)))
}

func TestAccessToTheEmbeddedNATSNeedsTheSecret(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("")
	_, err := nats.Connect(app.NATSURL)
	require.ErrorIs(t, err, nats.ErrAuthorization)

	file := filepath.Join(app.DataDir, "secret")
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	secret := strings.TrimSpace(string(text))
	_, err = testkit.JetStream(t, app.NATSURL, nats.Token(secret)).Stream(t.Context(), "CDC_db")
	require.NoError(t, err)

	require.Contains(t, app.Try("run").Stderr, "another `tailrace run`")
	require.NotContains(t, app.Log(), secret)
	require.NotContains(t, app.Log(), l.Server.Password)
}

func TestAccessByRootLeavesNoFileInAnotherUsersDataDir(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory away")
	}
	l := newLedger(t, devdb.Postgres)
	for _, secret := range []string{"", "\nsecret: sixteen-characters"} {
		app := testkit.NewApp(t, l.config("")+secret)
		require.NoError(t, errors.Join(os.Mkdir(app.DataDir, 0o700), os.Chown(app.DataDir, 4321, -1)))
		require.Contains(t, app.Try("snapshot", "db").Stderr, "sudo -u '#4321'")
		require.Contains(t, app.Try("run").Stderr, "sudo -u '#4321'")
		files, err := os.ReadDir(app.DataDir)
		require.NoError(t, err)
		require.Empty(t, files)
	}
}
