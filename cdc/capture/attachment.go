package capture

import (
	"errors"
	"sync"
)

// Attachment lets a Source notice that its address has come to lead to another server, while its Reader is still connected
// to the old one. That happens when a DNS name or a proxy is switched to a restored copy or a promoted replica, and the old
// server stays up. The Reader would see nothing wrong, but Source.Check connects anew each time.
//
// A server is named by any text that differs between two running servers. The zero value is ready for use.
type Attachment struct {
	mu     sync.Mutex
	server string
	moved  bool
}

var errMoved = errors.New("the source's address now leads to another server than the one that is being read")

// Set names the server of the Reader that has just been opened, or with "" says that it is closed.
func (a *Attachment) Set(server string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.server, a.moved = server, false
}

// Open reports whether there is a Reader.
func (a *Attachment) Open() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.server != ""
}

// Confirm is for Source.Check. It fails if a Reader is open on another server than the one that a new connection has reached.
func (a *Attachment) Confirm(reached string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.server == "" || a.server == reached {
		return nil
	}
	a.moved = true
	return errMoved
}

// Err is for Reader.Inspect. It fails once Confirm has, so that capture connects again, and proves that the new server continues the stream.
func (a *Attachment) Err() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.moved {
		return errMoved
	}
	return nil
}
