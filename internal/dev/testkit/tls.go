package testkit

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

// Certificate is devdb.WriteCertificate in a directory of the test.
func Certificate(t testing.TB) (certFile, keyFile string) {
	t.Helper()
	certFile, keyFile, err := devdb.WriteCertificate(t.TempDir())
	require.NoError(t, err)
	return certFile, keyFile
}
