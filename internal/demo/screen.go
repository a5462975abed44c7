package demo

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/term"
)

// style is an ANSI graphic rendition.
type style string

const (
	plain   style = "0"
	bold    style = "1"
	faint   style = "2"
	red     style = "31"
	cyan    style = "36"
	green   style = "1;32"
	yellow  style = "1;33"
	magenta style = "1;35"
)

// topic is the word that begins a line of narration.
type topic struct {
	label string
	style style
}

var (
	ordered   = topic{"order", cyan}
	dropped   = topic{"order", red}
	newcomer  = topic{"new", plain}
	returning = topic{"known", plain}
	merged    = topic{"merged", magenta}
	doubted   = topic{"review", yellow}
	crawling  = topic{"crawling", faint}
	verified  = topic{"verified", green}
)

// screen prints the narration. On a terminal it keeps a line of totals below it.
type screen struct {
	out      *os.File
	terminal bool
	colour   bool

	mu     sync.Mutex
	live   bool // whether the totals are shown
	counts map[topic]int
}

func newScreen(out *os.File) *screen {
	terminal := term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"
	return &screen{out: out, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == "", counts: map[topic]int{}}
}

func (s *screen) paint(how style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(how) + "m" + text + "\x1b[0m"
}

func (s *screen) note(format string, args ...any) {
	s.print(s.paint(faint, fmt.Sprintf(format, args...)))
}

// show prints the guide and, on a terminal, again for every line read from in.
func (s *screen) show(guide string, in io.Reader) {
	s.mu.Lock()
	s.live = s.terminal
	s.mu.Unlock()
	s.print(guide)
	if s.terminal {
		signal.Ignore(syscall.SIGTTIN) // In a background job, reading is to fail and not suspend the demo.
		go func() {
			for lines := bufio.NewScanner(in); lines.Scan(); {
				s.print(guide)
			}
		}()
	}
}

// tell narrates one thing that happened. Text and detail may come from any row that the user inserts.
func (s *screen) tell(about topic, text, detail string) {
	s.mu.Lock()
	s.counts[about]++
	s.mu.Unlock()
	line := fmt.Sprintf("%s  %s %s", s.paint(faint, time.Now().Format(time.TimeOnly)),
		s.paint(about.style, fmt.Sprintf("%-9s", about.label)), printable(text))
	if detail != "" {
		line += "  " + s.paint(faint, printable(detail))
	}
	s.print(line)
}

func printable(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

const (
	eraseLine = "\r\x1b[K"
	// A line that wrapped could not be erased.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

func (s *screen) print(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.live {
		fmt.Fprintln(s.out, text)
		return
	}
	totals := fmt.Sprintf("%s merged · %s verified · %s",
		s.paint(merged.style, fmt.Sprint(s.counts[merged]+s.counts[doubted])),
		s.paint(verified.style, fmt.Sprint(s.counts[verified])),
		s.paint(faint, "Enter shows the links again · Ctrl-C stops "))
	fmt.Fprint(s.out, eraseLine, text, "\n", wrapOff, totals, wrapOn)
}

// close takes the totals away.
func (s *screen) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live {
		fmt.Fprint(s.out, eraseLine)
	}
	s.live = false
}
