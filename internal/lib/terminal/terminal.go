// Package terminal colours text for a terminal, and keeps text from elsewhere from controlling one.
package terminal

import (
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Is reports whether a file is a terminal that understands escape sequences.
func Is(file *os.File) bool { return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" }

// Printable turns control characters, line breaks included, into spaces.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Color is an ANSI graphic rendition.
type Color string

// The colours.
const (
	Normal  Color = "0"
	Bold    Color = "1"
	Dim     Color = "2"
	Red     Color = "1;31"
	Green   Color = "32"
	Yellow  Color = "33"
	Magenta Color = "1;35"
	Cyan    Color = "36"
)

// Style says whether colours are used.
type Style bool

// Plain is for pipes, and Colored for terminals.
const (
	Plain   Style = false
	Colored Style = true
)

// StyleOf returns the style that suits a file. It obeys NO_COLOR.
func StyleOf(file *os.File) Style { return Style(Is(file) && os.Getenv("NO_COLOR") == "") }

// Paint returns Printable text in a colour.
func (s Style) Paint(color Color, text string) string {
	if s == Plain || color == Normal {
		return Printable(text)
	}
	return "\x1b[" + string(color) + "m" + Printable(text) + "\x1b[0m"
}
