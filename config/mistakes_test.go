package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMistakesGiveTheLineTheKeyAndWhatIsNeeded(t *testing.T) {
	const source = "sources:\n  db:\n    url: postgres://u:sesame@h/d\n"
	const whole = source + "    tables: [t]\n"
	for text, want := range map[string]string{
		whole + "secret: [sesame, b]":                        "line 5: secret is a list; it must be a single value",
		whole + "data_dir:\n  - a":                           "line 5: data_dir is a list; it must be a single value",
		whole + "secret: {sesame}":                           "line 5: secret is a mapping of keys to values; it must be a single value, quoted if",
		whole + "nats: nats://sesame@h":                      "line 5: nats is a single value; it must be a mapping with keys out of url, listen,",
		whole + "http:\n  - listen: a":                       "line 5: http is a list; it must be a mapping with keys out of listen, hosts",
		whole + "nats:\n  replicas: three":                   `line 6: nats.replicas is "three"; it must be a whole number`,
		whole + "nats:\n  replicas: 1.5":                     `line 6: nats.replicas is "1.5"; it must be a whole number`,
		whole + "nats:\n  max_bytes: [1]":                    "line 6: nats.max_bytes is a list; it must be a single value",
		whole + "nats:\n  max_bytes: lots":                   `line 6: nats.max_bytes "lots" is not a size`,
		whole + "nats:\n  history: 7":                        `line 6: nats.history is "7"; it must be written with a unit`,
		whole + "    server_id: -1":                          `line 5: sources.db.server_id is "-1"; it must be a whole number from 0 to 4294967295`,
		whole + "    snapshot: nie":                          `line 5: sources.db.snapshot is "nie"; it must be true or false`,
		whole + "identity:\n  thresholds: {merge: '6,5'}":    `line 6: identity.thresholds.merge is "6,5"; it must be a number`,
		whole + "crawl:\n  console_time_zone: {name: Tokyo}": "line 6: crawl.console_time_zone is a mapping of keys to values; it must be a single value",
		whole + "nats:\n\treplicas: 1":                       "line 6: replicas is indented with a tab; indent with spaces",
		whole + "  \tsnapshot: false\r\n":                    "line 5: snapshot is indented with a tab",
		whole + "http:\n  lisen: a":                          "line 6: unknown key http.lisen; check its spelling and indentation: the keys there are listen, hosts",
		whole + "nats: {token:sesame}":                       "line 5: nats.token has no space after its colon",
		whole + "    tables: [u]":                            `line 5: mapping key "tables" already defined at line 4`,
		whole + "secret: sesame":                             "line 5: secret has 6 characters",
		whole + "secret: ${NOT_SET}":                         "line 5: secret needs the environment variable NOT_SET",
		whole + "http: {hosts: [[a]]}":                       "line 5: http.hosts.0 is a list; it must be a single value",
		source + "    tables: a, b":                          "line 4: sources.db.tables is one value with a comma in it; it must be a list, such as [a, b]",
		source + "    tables:\n      -a\n      -b":           "line 5: sources.db.tables is one value that begins with a dash; it must be a list",
		source + "    tables:\n      a:\n      b:":           "line 4: sources.db.tables is a mapping of keys to values; it must be a list",
		source + "    tables:\n    - a\n    - nme: b":        "line 6: unknown key sources.db.tables.1.nme",
		"sources:\n  - db: {url: sesame}":                    "line 1: sources is a list; it must be a mapping",
		"sources:\n  a: &a {urll: sesame}\n  b: {<<: [*a]}":  "line 2: unknown key sources.b.urll",
	} {
		_, err := parse([]byte(text))
		if assert.ErrorContains(t, err, want, text) {
			assert.NotRegexp(t, `sesame|interface|strconv`, err.Error())
		}
	}
}

func TestOneItemIsAListOfOne(t *testing.T) {
	for tables, want := range map[string]string{"orders": "orders", "'a, b'": "a, b", "{name: orders}": "orders"} {
		c, err := parse([]byte("sources:\n  db:\n    url: postgres://h/d\n    tables: " + tables))
		require.NoError(t, err)
		assert.Equal(t, []Table{{Name: want}}, c.Sources["db"].Tables)
	}
}

func TestImageKeepsTheDefaultDataDirInItsVolume(t *testing.T) {
	dockerfile, err := os.ReadFile("../deploy/Dockerfile")
	require.NoError(t, err)
	require.Contains(t, string(dockerfile), "\nVOLUME /var/lib/tailrace\n")
	require.Contains(t, string(dockerfile), "\nENV "+dataDirVariable+"=/var/lib/tailrace\n")
	t.Setenv(dataDirVariable, "/var/lib/tailrace")

	dir := t.TempDir()
	dataDir := func(text string) string {
		path := filepath.Join(dir, "tailrace.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		c, err := Load(path)
		require.NoError(t, err)
		return c.DataDir
	}
	assert.Equal(t, "/var/lib/tailrace", dataDir(oneSource))
	assert.Equal(t, "/var/lib/tailrace", dataDir(Example))
	assert.Equal(t, "/elsewhere", dataDir(oneSource+"data_dir: /elsewhere"))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "data"), 0o700))
	assert.Equal(t, filepath.Join(dir, "data"), dataDir(oneSource), "streams that are already stored stay in use")
}
