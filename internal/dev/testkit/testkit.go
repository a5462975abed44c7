// Package testkit gives tests real servers and the built binary. A package that uses it needs
//
//	func TestMain(m *testing.M) { testkit.Main(m) }
//
// Each process that a test starts is stopped when the test ends, and its log is printed if the test failed.
// Helpers fail the test instead of returning errors, so call them from the test's own goroutine.
package testkit

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/child"
)

// Patience is how long a test waits for something that ought to happen. It can be long, because
// only a failing test waits the whole time.
const Patience = 2 * time.Minute

const pollInterval = 25 * time.Millisecond

var atExit struct {
	sync.Mutex
	cleanups []func()
}

// Main runs the tests, then removes the servers and the binary that they shared.
// In a process started by StartNATS, it runs a NATS server instead.
func Main(m *testing.M) {
	if configPath := os.Getenv(natsConfigVariable); configPath != "" {
		serveNATS(configPath)
		return
	}
	m.Run()
	for _, cleanup := range atExit.cleanups {
		cleanup()
	}
}

func afterAllTests(cleanup func()) {
	atExit.Lock()
	defer atExit.Unlock()
	atExit.cleanups = append(atExit.cleanups, cleanup)
}

// Eventually waits until the condition holds. The failure message describes it with what,
// for example "the slot exists".
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !poll(condition) {
		t.Fatalf("timed out after %s waiting until %s", Patience, what)
	}
}

// EventuallyEqual waits until get returns want, and shows the difference if it never does.
func EventuallyEqual[T any](t testing.TB, want T, get func() T) {
	t.Helper()
	if !poll(func() bool { return assert.ObjectsAreEqual(want, get()) }) {
		require.Equal(t, want, get(), "after %s", Patience)
	}
}

func poll(condition func() bool) bool {
	// A condition often runs a command, so a long wait asks less often, and leaves the processor to other tests.
	for began := time.Now(); time.Since(began) < Patience; time.Sleep(min(pollInterval+time.Since(began)/8, 10*pollInterval)) {
		if condition() {
			return true
		}
	}
	return false
}

// FreeAddr returns a loopback host:port on which nothing listens.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr, err := child.FreeAddr()
	require.NoError(t, err)
	return addr
}

// tempDir is like t.TempDir, but is deleted even if the test process is killed or times out.
func tempDir(t testing.TB) string {
	t.Helper()
	dir, remove, err := child.TempDir("tailrace-test-")
	require.NoError(t, err)
	t.Cleanup(remove)
	return dir
}

func showLogOnFailure(t testing.TB, name, path string) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("end of the log of %s:\n%s", name, child.LogTail(path, 40))
		}
	})
}
