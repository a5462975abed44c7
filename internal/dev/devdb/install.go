package devdb

import (
	"os"
	"regexp"
	"runtime"
	"strings"
)

// installCommands holds, by what is needed and then by operating system, the command that installs it.
var installCommands = map[string]map[string]string{
	"postgres": {
		"debian": "sudo apt-get install postgresql",
		"fedora": "sudo dnf install postgresql-server postgresql-contrib",
		"arch":   "sudo pacman -S postgresql",
		"suse":   "sudo zypper install postgresql-server postgresql-contrib",
		"alpine": "sudo apk add postgresql postgresql-contrib",
		"darwin": "brew install postgresql@18",
	},
	"mysql": {
		"debian": "sudo apt-get install mariadb-server",
		"fedora": "sudo dnf install mariadb-server",
		"arch":   "sudo pacman -S mariadb",
		"suse":   "sudo zypper install mariadb",
		"alpine": "sudo apk add mariadb mariadb-client",
		"darwin": "brew install mysql@8.4",
	},
	"chromium": {
		"debian": "sudo apt-get install chromium",
		"ubuntu": "sudo snap install chromium",
		"fedora": "sudo dnf install chromium",
		"rhel":   "sudo dnf install epel-release && sudo dnf install chromium",
		"arch":   "sudo pacman -S chromium",
		"suse":   "sudo zypper install chromium",
		"alpine": "sudo apk add chromium",
		"darwin": "brew install --cask google-chrome",
	},
}

// InstallAdvice says how to install postgres, mysql or chromium on this machine.
func InstallAdvice(program string) string {
	osRelease, _ := os.ReadFile("/etc/os-release") // without it, the advice names no command
	return installAdvice(program, runtime.GOOS, string(osRelease))
}

// systemNames finds ID and ID_LIKE in /etc/os-release.
var systemNames = regexp.MustCompile(`(?m)^ID(_LIKE)?=["']?([^"'\n]*)`)

// installAdvice prefers the system's own command to that of a system that it is like, as Ubuntu is like Debian.
func installAdvice(program, goos, osRelease string) string {
	own, alike := goos, ""
	for _, line := range systemNames.FindAllStringSubmatch(osRelease, -1) {
		if line[1] == "" {
			own = line[2]
		} else {
			alike = line[2]
		}
	}
	for system := range strings.FieldsSeq(own + " " + alike) {
		if command, ok := installCommands[program][system]; ok {
			return "run `" + command + "`"
		}
	}
	return "install it with your system's package manager"
}
