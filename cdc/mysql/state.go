package mysql

import (
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// readerState is all that a reader needs to go on where another stopped. As text, it is the source's log position.
type readerState struct {
	position logPosition
	anchor   anchor
	// temporary lists, in JSON, the temporary tables that have a captured table's name. See temporaryTables.saved.
	temporary string
}

// String returns "position | anchor | temporary tables", without any empty fields at the end.
func (s *readerState) String() string {
	if s.anchor.server == "" {
		return s.position.String()
	}
	var buffer [256]byte
	text := append(append(buffer[:0], s.position.String()...), cdc.PositionDetails...)
	if text = s.anchor.appendTo(text); s.temporary != "" {
		text = append(append(text, cdc.PositionDetails...), s.temporary...)
	}
	return string(text)
}

// parseReaderState returns the state just before transaction tx or, without one, that of the log position itself.
func parseReaderState(text, tx string) (s readerState, err error) {
	position, rest, _ := strings.Cut(text, cdc.PositionDetails)
	anchor, temporary, _ := strings.Cut(rest, cdc.PositionDetails)
	if s.position, err = parseLogPosition(position, tx); err != nil {
		return s, err
	}
	if s.anchor, err = parseAnchor(anchor); err != nil {
		return s, err
	}
	s.temporary = temporary
	_, err = parseTemporaryTables(temporary)
	return s, err
}

// advance moves the state to where a scanner is. ended says that the scanner's last event ended a transaction.
func (s *readerState) advance(to *scanner, server string, ended bool) error {
	if err := s.position.advance(to.at, to.fileCreated); err != nil {
		return err
	}
	s.temporary = to.temporary.saved
	here := anchor{server: server, end: to.at, fileCreated: to.fileCreated}
	switch {
	case ended:
		here.event = digestOf(to.last)
		s.anchor = here
	case to.fileCreated == 0: // the file's first event is still to come
	case s.anchor.server != server, s.anchor.event == eventDigest{} && s.anchor.end.before(to.at):
		s.anchor = here
	}
	return nil
}
