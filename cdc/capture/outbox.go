package capture

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// gatherTime is the longest that a message waits for others.
	gatherTime = 2 * time.Millisecond
	// busyAfter is the number of messages within gatherTime from which they wait.
	busyAfter = 64
	// gatherBytes is the most that is gathered.
	gatherBytes = 256 << 10
)

// outgoing is a message, and the stream sequence that it is meant to follow.
type outgoing struct {
	nats.Msg
	follows uint64
}

// outbox publishes messages in order: each at once while there are few, and in bursts while there are many.
// NATS's client writes whatever it has without delay, and waking the server for a handful of messages costs more than storing them.
type outbox struct {
	// publish sends a burst, which may be of one message, and keeps nothing of it.
	publish func([]outgoing)

	mu sync.Mutex
	// recent counts the messages since the timer was started, and is zero while it is stopped.
	recent  int
	waiting []outgoing
	// bodies holds the data of the waiting messages.
	bodies []byte
}

// put publishes a message now or soon. It keeps nothing of the message's data.
func (o *outbox) put(msg outgoing) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.recent++; o.recent == 1 {
		time.AfterFunc(gatherTime, o.tick)
	}
	if o.recent <= busyAfter || len(o.bodies)+len(msg.Data) > gatherBytes {
		o.waiting = append(o.waiting, msg)
		o.publishWaiting()
		return
	}
	o.bodies = append(o.bodies, msg.Data...)
	msg.Data = o.bodies[len(o.bodies)-len(msg.Data):]
	o.waiting = append(o.waiting, msg)
}

func (o *outbox) tick() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.publishWaiting()
	if o.recent > 2*busyAfter {
		o.recent = busyAfter
		time.AfterFunc(gatherTime, o.tick)
	} else {
		o.recent = 0
	}
}

// flush publishes the messages that wait.
func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.publishWaiting()
}

func (o *outbox) publishWaiting() {
	o.publish(o.waiting)
	clear(o.waiting)
	o.waiting, o.bodies = o.waiting[:0], o.bodies[:0]
}
