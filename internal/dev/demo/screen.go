package demo

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/tailrace/tailrace/internal/lib/terminal"
)

// topic is the word that begins a line of narration.
type topic struct {
	label string
	color terminal.Color
}

var (
	ordered   = topic{"order", terminal.Cyan}
	dropped   = topic{"order", terminal.Red}
	newcomer  = topic{"new", terminal.Normal}
	returning = topic{"known", terminal.Normal}
	merged    = topic{"merged", terminal.Magenta}
	doubted   = topic{"review", terminal.Yellow}
	crawling  = topic{"crawling", terminal.Dim}
	verified  = topic{"verified", terminal.Green}
	posted    = topic{"crm", terminal.Magenta}
)

// screen prints the narration. On a terminal it keeps a line of totals below it.
type screen struct {
	terminal.Style
	out *os.File

	mu     sync.Mutex
	live   bool // whether the totals are shown
	counts map[topic]int
}

func newScreen(out *os.File) *screen {
	return &screen{Style: terminal.StyleOf(out), out: out, counts: map[topic]int{}}
}

func (s *screen) note(format string, args ...any) {
	s.print(s.Paint(terminal.Dim, fmt.Sprintf(format, args...)))
}

// show prints the guide and, on a terminal, again for every line read from in.
func (s *screen) show(guide string, in io.Reader) {
	s.mu.Lock()
	s.live = terminal.Is(s.out)
	s.mu.Unlock()
	s.print(guide)
	if terminal.Is(s.out) {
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
	line := fmt.Sprintf("%s  %s %s", s.Paint(terminal.Dim, time.Now().Format(time.TimeOnly)),
		s.Paint(about.color, fmt.Sprintf("%-9s", about.label)), terminal.Printable(text))
	if detail != "" {
		line += "  " + s.Paint(terminal.Dim, detail)
	}
	s.print(line)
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
		s.Paint(merged.color, fmt.Sprint(s.counts[merged]+s.counts[doubted])),
		s.Paint(verified.color, fmt.Sprint(s.counts[verified])),
		s.Paint(terminal.Dim, "Enter shows the links again · Ctrl-C stops "))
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
