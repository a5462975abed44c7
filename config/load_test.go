package config

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const oneSource = "sources: {db: {url: 'postgres://u:sesame@h/d', tables: [t]}}\n"

func TestDefaults(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tailrace.yaml")
	require.NoError(t, os.WriteFile(path, []byte(oneSource), 0o600))
	c, err := Load(path)
	require.NoError(t, err)
	require.Equal(t, filepath.Join(filepath.Dir(path), "data"), c.DataDir)
	require.Equal(t, "127.0.0.1:8080", c.HTTP.Listen)
	require.Equal(t, "127.0.0.1:4222", c.NATS.Listen)
	require.Equal(t, 7*24*time.Hour, c.NATS.History)
}

func TestPathsStartAtTheFile(t *testing.T) {
	dir := t.TempDir()
	load := func(text string) (*Config, error) {
		path := filepath.Join(dir, "tailrace.yaml")
		require.NoError(t, os.WriteFile(path, []byte(oneSource+text), 0o600))
		return Load(path)
	}
	c, err := load("nats: {url: 'nats://h', credentials: /etc/user.creds, tls: {ca: ca.pem}}")
	require.NoError(t, err)
	require.Equal(t, "/etc/user.creds", c.NATS.Credentials)
	require.Equal(t, TLS{CA: filepath.Join(dir, "ca.pem")}, c.NATS.TLS)

	_, err = load("data_dir: ~/data")
	require.ErrorContains(t, err, "${HOME}")
}

func TestFileFromAWindowsEditorWithAnchors(t *testing.T) {
	c, err := parse([]byte("\ufeff---\r\nsources:\r\n  a: &a {url: 'mysql://h/d', tables: [2024], snapshot: false}\r\n  b: {<<: *a}\r\n"))
	require.NoError(t, err)
	require.Equal(t, []Table{{Name: "2024"}}, c.Sources["b"].Tables)
	require.False(t, c.Sources["b"].Snapshots())
}

func TestVariablesAreValuesAndNeverYAML(t *testing.T) {
	t.Setenv("SECRET", "a: [b # ${NOT_EXPANDED}")
	t.Setenv("COPIES", "3")
	c, err := parse([]byte(oneSource + "# ${IN_A_COMMENT}\nsecret: ${SECRET}\nnats:\n  url: nats://h\n  replicas: ${COPIES}\n  max_bytes: 1${COPIES}MiB"))
	require.NoError(t, err)
	require.Equal(t, "a: [b # ${NOT_EXPANDED}", c.Secret)
	require.Equal(t, 3, c.NATS.Replicas)
	require.Equal(t, Bytes(13<<20), c.NATS.MaxBytes)
}

func TestTableForms(t *testing.T) {
	c, err := parse([]byte("sources: {db: {url: 'mysql://u@h/shop', tables: [a, other.b, {schema: shop, name: c.d, exclude: [Card]}, {name: other.e}]}}"))
	require.NoError(t, err)
	source := c.Sources["db"]
	require.Equal(t, []Table{{Name: "a"}, {Schema: "other", Name: "b"}, {Schema: "shop", Name: "c.d", Exclude: []string{"Card"}}, {Schema: "other", Name: "e"}}, source.Tables)
	table, ok := source.Table("shop", "c.d")
	require.True(t, ok)
	require.False(t, table.Wants("card"))
	require.True(t, table.Wants("id"))
	_, ok = source.Table("shop", "b")
	require.False(t, ok)
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                      "sources: none is given",
		oneSource + "data_dri: x":                               "unknown key data_dri",
		oneSource + "secret: ${NOT_SET}":                        "NOT_SET",
		oneSource + "secret: sesame":                            "at least 16",
		oneSource + "nats: {history: 7}":                        "written with a unit",
		oneSource + "nats: {history: 7d}":                       "nats.history",
		oneSource + "nats: {replicas: 3}":                       "needs a cluster",
		oneSource + "nats: {max_bytes: x}":                      "not a size",
		oneSource + "http: {listen: 8080}":                      "a host and a port",
		oneSource + "---\nsecret: sesame":                       "second document",
		oneSource + "secret: ${HOME:-sesame}":                   "a default",
		oneSource + "nats:\n\treplicas: 1":                      "indent with spaces",
		oneSource + "nats: {url: 'nats://a,nats://sesame/x@b'}": "percent-encode",
		"sesame": "must hold keys",
		"sources: {db: {url: 'postgres://u:a@sesame@h/d', tables: [t]}}":           "percent-encode",
		"sources: {db: {url: 'postgres://u:1/sesame@h/d', tables: [t]}}":           "percent-encode",
		"sources: {db: {url: 'postgres://h/d', tables: [t], snapshot: no}}":        "true or false",
		"sources: {db: {url: 'postgres://h/d', tables: [{name: t, include: []}]}}": "empty include",
		oneSource + "identity: {source: db, store: 'postgres://u:a@sesame@h/d'}":   "identity.store must have one @",
		"sources: {db: {url: 'postgres://u:sesame@h/d', tabels: [t]}}":             "unknown key sources.db.tabels",
		"sources: {db: {url: 'oracle://u:sesame@h/d', tables: [t]}}":               "url must look like",
		"sources: {db: {url: ['postgres://u:sesame@h/d'], tables: [t]}}":           "url",
		"sources: {db: 'postgres://u:sesame@h/d'}":                                 "sources",
		"sources: {'a.b': {url: 'postgres://u:sesame@h/d', tables: [t]}}":          "a source's name",
		"sources: {db: {url: 'postgres://u:sesame@h/d', tables: [t, public.t]}}":   "listed twice",
	} {
		_, err := parse([]byte(text))
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "sesame")
	}
}

func TestExampleLoadsWithAllOfItsJobs(t *testing.T) {
	_, err := parse([]byte(Example))
	require.NoError(t, err)

	t.Setenv("SLACK_WEBHOOK", "https://hooks.example/x")
	t.Setenv("WEBHOOK_SECRET", "whsec_c2VzYW1l")
	jobs := regexp.MustCompile(`(?s)  # analyzer:.*`).FindStringIndex(Example)[0]
	c, err := parse([]byte(Example[:jobs] + regexp.MustCompile(`(?m)^( *)# ([a-z ])`).ReplaceAllString(Example[jobs:], "$1$2")))
	require.NoError(t, err)
	require.Equal(t, "rainbow", c.Identity.Source)
	require.Equal(t, "console", c.Crawl.Console)
	require.Equal(t, "https://hooks.example/x", c.Alerts.SlackWebhook)
}
