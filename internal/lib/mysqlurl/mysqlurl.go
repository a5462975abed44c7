// Package mysqlurl turns a mysql:// URL into connection settings.
package mysqlurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

const form = "mysql://user:password@host:3306/database"

var parameters = []string{"tls", "tls-ca", "tls-cert", "tls-key", "tls-server-name"}

// Config parses a URL of the form mysql://user:password@host:3306/database. These parameters may follow:
//
//	tls=true           require TLS, and verify the server's certificate and name
//	tls=skip-verify    require TLS, and verify nothing
//	tls=false          do not use TLS
//	tls-ca=FILE        trust these authorities instead of the system's
//	tls-cert=FILE      present this certificate, whose key is in tls-key=FILE
//	tls-server-name=N  expect this name in the certificate instead of the host
//
// Any tls- parameter implies tls=true. With none at all, a connection to another
// host uses TLS if the server offers it, unverified, as MySQL's own client does.
// Errors quote no part of the URL that could belong to a password.
func Config(rawURL string) (*mysql.Config, error) {
	u, err := url.Parse(rawURL)
	// An unescaped / ? or # in the password pushes the rest of it, and the @, out of the user part.
	if err != nil || u.Fragment != "" || u.User == nil && strings.Contains(rawURL, "@") {
		return nil, errors.New("the URL is malformed: write " + form + ", with any / ? # % in the password percent-encoded")
	}
	if u.Scheme != "mysql" && u.Scheme != "mariadb" || u.Hostname() == "" {
		return nil, errors.New("the URL must have the form " + form)
	}

	cfg := mysql.NewConfig()
	cfg.Net = "tcp"
	cfg.Addr = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	cfg.User = u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	cfg.DBName = strings.TrimPrefix(u.Path, "/")
	cfg.Timeout = 10 * time.Second
	cfg.Logger = &mysql.NopLogger{} // the driver also returns what it would print

	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the URL's parameters are malformed: write ?name=value&name=value")
	}
	for name := range query {
		if !slices.Contains(parameters, name) {
			return nil, fmt.Errorf("the URL has an unknown parameter; the known ones are %s", strings.Join(parameters, ", "))
		}
	}
	if len(query) == 0 && !isLoopback(u.Hostname()) {
		query.Set("tls", "skip-verify")
		cfg.AllowFallbackToPlaintext = true
	}
	if cfg.TLS, err = tlsConfig(u.Hostname(), query); err != nil {
		return nil, err
	}
	return cfg, nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// tlsConfig returns nil for a connection without TLS.
func tlsConfig(host string, query url.Values) (*tls.Config, error) {
	mode := query.Get("tls")
	switch {
	case len(query) == 0, mode == "false" && len(query) == 1:
		return nil, nil
	case mode == "false":
		return nil, errors.New("the URL has tls=false beside other TLS parameters: remove one or the other")
	case mode != "" && mode != "true" && mode != "skip-verify":
		return nil, errors.New("the URL's tls parameter must be true, false or skip-verify")
	}

	cfg := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         cmp.Or(query.Get("tls-server-name"), host),
		InsecureSkipVerify: mode == "skip-verify",
	}
	if file := query.Get("tls-ca"); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("tls-ca: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls-ca: %s holds no certificate in PEM format", file)
		}
	}
	if query.Has("tls-cert") || query.Has("tls-key") {
		cert, err := tls.LoadX509KeyPair(query.Get("tls-cert"), query.Get("tls-key"))
		if err != nil {
			return nil, fmt.Errorf("tls-cert and tls-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

// Quote returns the name of a database, table or column as an SQL identifier.
func Quote(name string) string {
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// QuoteAccount turns what CURRENT_USER() returns, user@host, into the form that GRANT takes.
func QuoteAccount(account string) string {
	at := max(strings.LastIndex(account, "@"), 0)
	return Quote(account[:at]) + "@" + Quote(strings.TrimPrefix(account[at:], "@"))
}
