package webhook

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailrace/tailrace/cdc"
)

const (
	// maxBodyBytes limits a request's body. An event that is larger goes alone.
	maxBodyBytes = humanize.MiByte
	// firstEvents limits the first request, since nothing is known yet of the endpoint's speed.
	firstEvents = 50

	bodyStart, bodyEnd = `{"events":[`, `]}`
)

// size is how large the next request may be. It follows what the endpoint has shown that it can take.
type size struct {
	events, bytes int
	// maxEvents and timeout are the sink's settings.
	maxEvents int
	timeout   time.Duration
}

func newSize(maxEvents int, timeout time.Duration) size {
	return size{events: min(firstEvents, maxEvents), bytes: maxBodyBytes, maxEvents: maxEvents, timeout: timeout}
}

// fill returns a body with as many of the events as fit, and how many that is. It takes at least one.
func (s size) fill(events []cdc.Event) (body []byte, count int) {
	length := len(bodyStart) + len(events[0].Raw) + len(bodyEnd)
	for count = 1; count < min(len(events), s.events) && length+1+len(events[count].Raw) <= s.bytes; count++ {
		length += 1 + len(events[count].Raw)
	}
	body = append(make([]byte, 0, length), bodyStart...)
	for i := range count {
		body = append(append(body, events[i].Raw...), ',')
	}
	return append(body[:len(body)-1], bodyEnd...), count
}

// afterDelivery keeps requests well within the time-out, and otherwise lets them grow.
func (s size) afterDelivery(count int, took time.Duration) size {
	switch {
	case took > s.timeout/2:
		s.events = max(count/2, 1)
	case took < s.timeout/4:
		s.events = max(s.events, min(2*count, s.maxEvents))
	}
	return s
}

// afterTimeouts is for a request that the endpoint did not answer in time.
func (s size) afterTimeouts(count int) size {
	s.events = max(count/4, 1)
	return s
}

// afterTooLarge is for a body that was answered with 413. That limit stays until the sink starts again.
func (s size) afterTooLarge(bytes int) size {
	s.bytes = bytes / 2
	return s
}
