package mysqlurl_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/lib/mysqlurl"
)

func TestConfig(t *testing.T) {
	cfg, err := mysqlurl.Config("mysql://app:p%2Fw@d@[::1]/my%20shop")
	require.NoError(t, err)
	assert.Equal(t, []string{"app", "p/w@d", "[::1]:3306", "my shop"}, []string{cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName})
	assert.Nil(t, cfg.TLS)
}

func TestTLSVerifiesUnlessToldNotTo(t *testing.T) {
	for query, name := range map[string]string{"tls=true": "localhost", "tls-server-name=db": "db"} {
		cfg, err := mysqlurl.Config("mysql://app@localhost/shop?" + query)
		require.NoError(t, err)
		assert.False(t, cfg.TLS.InsecureSkipVerify)
		assert.Equal(t, name, cfg.TLS.ServerName)
	}
	cfg, err := mysqlurl.Config("mysql://app@localhost/shop?tls=skip-verify")
	require.NoError(t, err)
	assert.True(t, cfg.TLS.InsecureSkipVerify)
}

func TestTLSIsPreferredBeyondLoopback(t *testing.T) {
	cfg, err := mysqlurl.Config("mysql://app@db.example/shop")
	require.NoError(t, err)
	assert.NotNil(t, cfg.TLS)
	assert.True(t, cfg.AllowFallbackToPlaintext)

	cfg, err = mysqlurl.Config("mysql://app@db.example/shop?tls=true")
	require.NoError(t, err)
	assert.False(t, cfg.AllowFallbackToPlaintext)
}

func TestErrorsHideThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"mysql://app:hunter2%@localhost/shop":                        "percent-encoded",
		"mysql://app:hunter2/x@localhost/shop":                       "percent-encoded",
		"mysql://app:12/hunter2@localhost/shop":                      "percent-encoded",
		"mysql://app:12?hunter2@localhost/shop":                      "percent-encoded",
		"mysql://app:12#hunter2@localhost/shop":                      "percent-encoded",
		"postgres://app:hunter2@localhost/shop":                      "must have the form",
		"mysql://app:a@b?hunter2@localhost/shop":                     "unknown parameter",
		"mysql://app:hunter2@localhost/shop?tls=maybe":               "true, false or skip-verify",
		"mysql://app:hunter2@localhost/shop?tls=false&tls-ca=x":      "remove one",
		"mysql://app:hunter2@localhost/shop?tls-ca=missing.pem":      "missing.pem",
		"mysql://app:hunter2@localhost/shop?tls-ca=mysqlurl_test.go": "no certificate",
		"mysql://app:hunter2@localhost/shop?tls-cert=missing.pem":    "tls-key",
	} {
		_, err := mysqlurl.Config(url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestQuote(t *testing.T) {
	assert.Equal(t, "`a``b.c`", mysqlurl.Quote("a`b.c"))
}
