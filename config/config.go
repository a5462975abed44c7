// Package config holds tailrace's settings: one struct, read from one YAML file.
//
// Each section has a type whose complete method fills in the defaults and refuses bad values. A new section needs a
// field in [Config] and a call in Config.complete. Describe every new key in example.yaml and docs/configuration.md.
package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// minSecret keeps a chosen secret from being guessed.
const minSecret = 16

// Config is the whole file. Load fills in every default.
type Config struct {
	// DataDir holds the embedded NATS's storage and the generated secret.
	DataDir string `yaml:"data_dir"`
	// Secret guards the dashboard and the embedded NATS. When empty, one is generated into DataDir.
	Secret   string             `yaml:"secret"`
	HTTP     HTTP               `yaml:"http"`
	NATS     NATS               `yaml:"nats"`
	Sources  map[string]*Source `yaml:"sources"`
	Sinks    map[string]*Sink   `yaml:"sinks"`
	Identity *Identity          `yaml:"identity"`
	Crawl    *Crawl             `yaml:"crawl"`
	Alerts   Alerts             `yaml:"alerts"`
	// Users may sign in to the dashboard without knowing Secret.
	Users Users `yaml:"users"`

	// Digest is the same for two files with the same text.
	Digest [sha256.Size]byte `yaml:"-"`
}

// HTTP configures the dashboard, metrics and health listener.
type HTTP struct {
	Listen string `yaml:"listen"`
	// Hosts are the names by which browsers reach the dashboard, besides localhost and IP addresses.
	Hosts []string `yaml:"hosts"`
}

// NATS names an existing server, or configures the embedded one when URL is empty.
type NATS struct {
	// URL may list several servers, separated by commas.
	URL    string `yaml:"url"`
	Listen string `yaml:"listen"`

	// Namespace goes into the name of all that this installation makes in NATS and in its
	// sources, so that several installations can share a NATS account or a database.
	Namespace string `yaml:"namespace"`
	// Domain is the JetStream domain that holds the streams, if it is not that of the server in URL.
	Domain string `yaml:"domain"`

	Token       string `yaml:"token"`
	Credentials string `yaml:"credentials"`
	TLS         TLS    `yaml:"tls"`

	Replicas int `yaml:"replicas"`
	// History is how long messages are kept once tailrace's own consumers have read them.
	History time.Duration `yaml:"history"`
	// MaxBytes limits each source's stream.
	MaxBytes Bytes `yaml:"max_bytes"`
	// SyncInterval is the server's jetstream.sync_interval, which clients cannot ask for.
	// A value below the real one lets a power loss on the NATS host lose changes.
	SyncInterval time.Duration `yaml:"sync_interval"`
}

// TLS names PEM files: the authority to trust and, optionally, a client certificate.
type TLS struct {
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Embedded reports whether tailrace runs NATS itself.
func (n NATS) Embedded() bool { return n.URL == "" }

// Bytes is a size, written as 512MiB or 4GB.
type Bytes int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a size such as 4GiB", text)
	}
	*b = Bytes(size)
	return nil
}

// SourceNames returns the sources' names in alphabetical order.
func (c *Config) SourceNames() []string {
	return slices.Sorted(maps.Keys(c.Sources))
}

// Source returns the named source, or an error that lists the ones there are.
func (c *Config) Source(name string) (*Source, error) {
	source, ok := c.Sources[name]
	switch {
	case name == "":
		return nil, fmt.Errorf("no source is named; the config has %v", c.SourceNames())
	case !ok:
		return nil, fmt.Errorf("there is no source %q; the config has %v", name, c.SourceNames())
	}
	return source, nil
}

// NeedsRestart names a key whose change a running process cannot follow, or returns "".
func (c *Config) NeedsRestart(next *Config) string {
	switch {
	case c.DataDir != next.DataDir:
		return "data_dir"
	case c.Secret != next.Secret:
		return "secret"
	case c.HTTP.Listen != next.HTTP.Listen:
		return "http.listen"
	case c.NATS != next.NATS:
		return "nats"
	}
	return ""
}

func (c *Config) complete() error {
	if length := utf8.RuneCountInString(c.Secret); length > 0 && length < minSecret {
		return fmt.Errorf("secret has %d characters; it needs at least %d, or leave it out to have one generated", length, minSecret)
	}
	c.DataDir = cmp.Or(c.DataDir, "./data")
	c.HTTP.Listen = cmp.Or(c.HTTP.Listen, "127.0.0.1:8080")
	if err := cmp.Or(c.NATS.complete(), checkListen("http.listen", c.HTTP.Listen), checkListen("nats.listen", c.NATS.Listen)); err != nil {
		return err
	}
	if len(c.Sources) == 0 {
		return errors.New("sources: none is given; name at least one database, with its url and tables")
	}
	for _, name := range c.SourceNames() {
		if c.Sources[name] == nil {
			c.Sources[name] = &Source{}
		}
		c.Sources[name].Namespace = c.NATS.Namespace
		if err := c.Sources[name].complete(name); err != nil {
			return fmt.Errorf("sources.%s: %w", name, err)
		}
	}
	if c.Identity != nil {
		if err := c.Identity.complete(c); err != nil {
			return err
		}
	}
	if c.Crawl != nil {
		if err := c.Crawl.complete(c); err != nil {
			return err
		}
	}
	return cmp.Or(c.completeSinks(), c.Alerts.complete(c.Crawl), c.Users.complete())
}

func checkListen(key, address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("%s is %q; it must be a host and a port, such as 127.0.0.1:8080", key, address)
	}
	return nil
}

func (n *NATS) complete() error {
	n.Listen = cmp.Or(n.Listen, "127.0.0.1:4222")
	n.Replicas = cmp.Or(n.Replicas, 1)
	n.History = cmp.Or(n.History, 7*24*time.Hour)
	n.MaxBytes = cmp.Or(n.MaxBytes, 4*humanize.GiByte)
	if n.Embedded() {
		n.SyncInterval = cmp.Or(n.SyncInterval, time.Second)
	} else {
		n.SyncInterval = cmp.Or(n.SyncInterval, 2*time.Minute)
	}

	switch {
	case slices.ContainsFunc(strings.Split(n.URL, ","), func(url string) bool { return strings.ContainsAny(userInfo(url), "/?#") }):
		return errors.New("nats.url has a / ? or # in its password or token; percent-encode it, or use nats.token")
	case n.Namespace != "" && !sourceName.MatchString(n.Namespace):
		return fmt.Errorf("nats.namespace is %q; it must start with a letter and hold at most 32 lower-case letters, digits, _ and -", n.Namespace)
	case n.Embedded() && n.Domain != "":
		return errors.New("nats.domain applies to the server in nats.url, which is not set")
	case strings.ContainsAny(n.Domain, ".*> \t\r\n"):
		return fmt.Errorf("nats.domain is %q; it must be the server's jetstream.domain, which has no dot, space, * or >", n.Domain)
	case n.Replicas < 1 || n.Replicas > 5:
		return fmt.Errorf("nats.replicas is %d; it must be from 1 to 5", n.Replicas)
	case n.Embedded() && n.Replicas > 1:
		return errors.New("nats.replicas above 1 needs a cluster; name its servers in nats.url")
	case n.Embedded() && (n.Token != "" || n.Credentials != "" || n.TLS != TLS{}):
		return errors.New("nats.token, nats.credentials and nats.tls apply to the server in nats.url, which is not set; the embedded server's token is `secret`")
	case n.MaxBytes < humanize.MiByte:
		return fmt.Errorf("nats.max_bytes is %d bytes; it must be at least 1MiB", n.MaxBytes)
	case n.History < time.Second:
		return fmt.Errorf("nats.history is %s; it must be at least 1s", n.History)
	case n.SyncInterval < time.Millisecond:
		return fmt.Errorf("nats.sync_interval is %s; it must be at least 1ms", n.SyncInterval)
	}
	return nil
}
