package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestCommandInitAndVersion(t *testing.T) {
	t.Parallel()
	app := testkit.NewApp(t, "")
	require.Contains(t, app.Run("version"), "tailrace ")
	require.Contains(t, app.Try("init").Stderr, "exists already")
	require.Contains(t, app.Try("check", "-c", "new.yaml").Stderr, "tailrace init")
	app.Run("init", "-c", "new.yaml")
	written, err := os.ReadFile(filepath.Join(app.Dir, "new.yaml"))
	require.NoError(t, err)
	require.Equal(t, app.Run("init", "-c", "-"), string(written))
}

func TestCommandLineMistakesFailWithTheUsage(t *testing.T) {
	t.Parallel()
	app := testkit.NewApp(t, "")
	for line, usage := range map[string]string{
		"tail":                          "tailrace tail SOURCE",
		"dead-letters lst":              "tailrace dead-letters [command]",
		"replay stage1":                 "--from-seq N | --from-time T | --all",
		"replay crawl --all --source a": "tailrace replay CONSUMER",
	} {
		result := app.Try(strings.Fields(line)...)
		require.Equal(t, 1, result.Code, line)
		require.Contains(t, result.Stderr, usage)
		require.Empty(t, result.Stdout)
	}
	require.NotContains(t, app.Try("tail", "db").Stderr, "Usage", "it is the config that is wrong")
}

func TestCommandTailFromAnOffset(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	app := l.start("")
	l.insert(2, 1)
	app.Wait()
	between := time.Now().Format(time.RFC3339Nano)
	l.insert(3, 1)
	app.Wait()

	require.Len(t, app.Tail("db", "--from-time", between), 3)
	require.Len(t, app.Tail("db", "--from-time", "1h"), 5)
	events := app.Tail("db", "--seq")
	require.Len(t, app.Tail("db", "--from-seq", events[3].Get("seq").Raw), 2)
	require.Empty(t, app.Tail("db", "--from-seq", "1000"))
	require.Contains(t, app.Try("tail", "db", "--from-time", "noon").Stderr, "write it as")
	require.Contains(t, app.Try("tail", "db", "--table", "Ledger").Stderr, "public.ledger")
	require.Contains(t, app.Try("tail", "bd").Stderr, "[db]")
}

// A command that opened data_dir itself must step aside for run, and go on through it.
func TestCommandStepsAsideForRun(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(1, 1)
	app := l.start("")
	app.Kill()
	require.Contains(t, app.Try("wait", "--timeout", "200ms").Stderr, "is not up")

	tail := app.Command(t.Context(), "tail", "db", "--from-seq", "1")
	out, err := tail.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, tail.Start())
	defer time.AfterFunc(testkit.Patience, func() { _ = tail.Process.Kill() }).Stop()
	lines := bufio.NewScanner(out)
	nextID := func() int64 {
		require.True(t, lines.Scan(), "tail ended")
		return gjson.Get(lines.Text(), "key.id").Int()
	}
	require.EqualValues(t, 1, nextID())
	require.Len(t, app.Tail("db"), 1, "a second command shares the first one's server")

	l.insert(1, 1)
	app.Start()
	require.EqualValues(t, 2, nextID())
	require.NoError(t, tail.Process.Signal(syscall.SIGINT))
	require.NoError(t, tail.Wait())
}

func TestCommandOfTheManualsExampleConsumer(t *testing.T) {
	t.Parallel()
	l := newLedger(t, devdb.Postgres)
	l.insert(1, 2)
	app := l.start("")
	secret, err := os.ReadFile(filepath.Join(app.DataDir, "secret"))
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "consumer")
	require.NoError(t, exec.Command("go", "build", "-o", program, "../../../docs/consumer").Run())

	consumer := exec.CommandContext(t.Context(), program, strings.Replace(app.NATSURL, "//", "//"+strings.TrimSpace(string(secret))+"@", 1), "db")
	out, err := consumer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, consumer.Start())
	lines := bufio.NewReader(out)
	line, err := lines.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, `r ledger {"id":1} {"id":1,"version":0,"note":"xx"}`+"\n", line)

	const large = 3 << 20 // stored in pieces
	l.insert(1, large)
	line, err = lines.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, large, strings.Count(line, "x"))
}
