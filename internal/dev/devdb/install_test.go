package devdb

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAdviceFitsTheSystem(t *testing.T) {
	const ubuntu = "VERSION_ID=\"24.04\"\nID=ubuntu\nID_LIKE=debian\n"
	for _, c := range []struct{ program, goos, osRelease, want string }{
		{"postgres", "linux", ubuntu, "`sudo apt-get install postgresql`"},
		{"chromium", "linux", ubuntu, "`sudo snap install chromium`"},
		{"chromium", "linux", "ID=debian\n", "`sudo apt-get install chromium`"},
		{"mysql", "linux", "ID=fedora\n", "`sudo dnf install mariadb-server`"},
		{"postgres", "linux", "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n", "`sudo dnf install postgresql-server"},
		{"mysql", "linux", "ID_LIKE=arch\nID=manjaro\n", "`sudo pacman -S mariadb`"},
		{"mysql", "darwin", "", "`brew install mysql@8.4`"},
		{"mysql", "linux", "ID=nixos\n", "your system's package manager"},
	} {
		assert.Contains(t, installAdvice(c.program, c.goos, c.osRelease), c.want)
	}
}

// Ubuntu's chromium-browser is a script that only says how to install the snap.
func TestMakeTestRunsTheOtherTestsWithoutABrowserAndFails(t *testing.T) {
	stub := filepath.Join(t.TempDir(), "chromium-browser")
	require.NoError(t, os.WriteFile(stub, []byte("#!/bin/sh\nexit 1\n"), 0o700))
	command := exec.CommandContext(t.Context(), "make", "--old-file=servers", "test", "PKG=./internal/dev/devdb", "TESTFLAGS=-run=AdviceFits")
	command.Dir, command.Env = "../../..", append(os.Environ(), "TAILRACE_BROWSER="+stub)
	output, err := command.CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, `(?s)\nok .*devdb.*need a browser`, string(output))
	assert.Contains(t, string(output), InstallAdvice("chromium"))
}
