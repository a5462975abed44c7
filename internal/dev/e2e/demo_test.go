package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/child"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// demoRun is `tailrace demo` with a temporary directory of its own, which every process that it
// starts names on its command line.
type demoRun struct {
	*child.Process
	t           *testing.T
	tmp, output string
}

func startDemo(t *testing.T) *demoRun {
	tmp, remove, err := child.TempDir("demo-")
	require.NoError(t, err)
	t.Cleanup(remove)
	require.NoError(t, os.Chmod(tmp, 0o755)) // Under root, PostgreSQL runs as another user.

	d := &demoRun{t: t, tmp: tmp, output: filepath.Join(t.TempDir(), "output")}
	cmd := exec.Command(testkit.Binary(t), "demo")
	cmd.Dir = tmp
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	d.Process, err = child.Start(cmd, d.output)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = d.Stop(syscall.SIGINT)
		if t.Failed() {
			t.Log(child.LogTail(d.output, 80))
		}
	})
	return d
}

// await waits until the output matches, and returns the pattern's last group.
func (d *demoRun) await(pattern string) string {
	d.t.Helper()
	var groups []string
	testkit.Eventually(d.t, "the demo prints "+pattern, func() bool {
		require.True(d.t, d.Running(), "the demo exited")
		groups = regexp.MustCompile(pattern).FindStringSubmatch(child.LogTail(d.output, 1000))
		return groups != nil
	})
	return groups[len(groups)-1]
}

// leftovers lists the demo's files and processes.
func (d *demoRun) leftovers() []string {
	files, err := filepath.Glob(filepath.Join(d.tmp, "*"))
	require.NoError(d.t, err)
	processes, err := exec.Command("ps", "-Aww", "-o", "args=").Output()
	require.NoError(d.t, err)
	return append(files, regexp.MustCompile(".*"+regexp.QuoteMeta(d.tmp)+"/.*").FindAllString(string(processes), -1)...)
}

func TestDemoShowsBothJobsAndCtrlCLeavesNothing(t *testing.T) {
	d := startDemo(t)
	rainbow, err := pgx.Connect(t.Context(), d.await(`Rainbow +(\S+)`))
	require.NoError(t, err)
	defer rainbow.Close(t.Context())
	_, err = rainbow.Exec(t.Context(), d.await(`psql \S+ -c "([^"]+)"`))
	require.NoError(t, err, "the statement that the demo suggests")

	d.await(`merged +JANEK Kowalski = Jan Kowalski → customer \d+, 2 orders  .*birth`)
	d.await(`crm +customer \d+ is now \d+`)
	for _, record := range []string{"product", "reviews", "category", "search"} {
		d.await(`verified +` + record)
	}
	analytics, err := pgx.Connect(t.Context(), d.await(`Analytics +(\S+)`))
	require.NoError(t, err)
	defer analytics.Close(t.Context())
	testkit.Eventually(t, "products are copied", func() bool {
		return analytics.QueryRow(t.Context(), "SELECT 1 FROM gb_analyzer.products LIMIT 1").Scan(new(int)) == nil
	})

	dashboard := d.await(`Dashboard +http://([^/]+)`)
	require.NotEmpty(t, d.leftovers())

	require.NoError(t, syscall.Kill(-d.PID(), syscall.SIGINT), "Ctrl-C goes to the whole process group")
	require.Zero(t, d.ExitCode())
	require.Empty(t, d.leftovers())
	_, err = net.Dial("tcp", dashboard)
	require.Error(t, err)
}

func TestDemoLeavesNothingWhenKilled(t *testing.T) {
	d := startDemo(t)
	d.await(`crawling`)
	require.NoError(t, syscall.Kill(d.PID(), syscall.SIGKILL))
	testkit.EventuallyEqual(t, nil, d.leftovers)
}

func TestDemoWritesNothingIntoRealDatabases(t *testing.T) {
	rainbow, analyzer := testkit.Postgres(t), testkit.MySQL(t)
	console := testkit.MySQL(t, "CREATE TABLE summary_wishlist_products (id int PRIMARY KEY)")
	app := testkit.NewApp(t, "")
	app.Env = []string{"RAINBOW_URL=" + rainbow.URL, "ANALYZER_URL=" + analyzer.URL, "CONSOLE_URL=" + console.URL}

	for _, command := range []string{"seed", "traffic"} {
		result := app.Try("demo", command)
		require.Equal(t, 1, result.Code)
		require.Contains(t, result.Stderr, "the console database has tables that the demo did not create")
	}
	require.Empty(t, rainbow.Strings("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))
	require.Empty(t, analyzer.Strings("SHOW TABLES"))
}
