package mysql

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc/capture"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	stranger, _ := selfSigned(t)
	db := privateDB(t, "--ssl-ca="+cert, "--ssl-cert="+cert, "--ssl-key="+key, "--require-secure-transport=ON")
	db.Exec(fmt.Sprintf("CREATE USER strict IDENTIFIED BY '%s' REQUIRE X509; GRANT ALL ON *.* TO strict", db.Server.Password))
	strict := strings.Replace(db.URL, devdb.User, "strict", 1)

	p := newPipe(t, strict+"?tls-ca="+cert+"&tls-cert="+cert+"&tls-key="+key, "t").start().sync()
	db.Exec("INSERT INTO t VALUES (1, 1)")
	assert.Equal(t, []string{"c1"}, p.changes())

	for query, want := range map[string]string{
		"?tls=true":           "certificate",
		"?tls-ca=" + stranger: "certificate",
		"?tls-ca=" + cert + "&tls-server-name=other": "other",
	} {
		source := newSource(t, db.URL+query, "t")
		_, err := source.Check(t.Context())
		require.ErrorContains(t, err, want, query)
		assert.NotContains(t, err.Error(), db.Server.Password)

		opened := p.opened.Load()
		assert.ErrorContains(t, source.tryDump(t.Context(), opened.server, &filePosition{}), want, "the binlog connection verifies too")
	}
	assert.NoError(t, newSource(t, db.URL+"?tls=skip-verify", "t").Verify(t.Context(), capture.Resume{}))
	assert.Error(t, newSource(t, db.URL+"?tls=false", "t").Verify(t.Context(), capture.Resume{}))
}

// Where the URL leaves it open, the binlog connection goes without TLS only if the server offers none.
func TestOptionalTLS(t *testing.T) {
	t.Parallel()
	db := testkit.MySQL(t, simpleTable) // MySQL offers TLS by itself, MariaDB before 11.4 does not
	source := newSource(t, db.URL+"?tls=skip-verify", "t")
	source.connection.AllowFallbackToPlaintext = true
	assert.NoError(t, source.Verify(t.Context(), capture.Resume{}))
}

// selfSigned writes a certificate for 127.0.0.1 that is its own authority.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "tailrace test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage:    x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	dir := t.TempDir()
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("cert.pem", "CERTIFICATE", certDER), write("key.pem", "PRIVATE KEY", keyDER)
}
