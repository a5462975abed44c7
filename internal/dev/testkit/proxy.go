package testkit

import (
	"io"
	"net"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// refusalDelay paces clients, such as NATS's routes, that dial again at once if their connection was accepted.
const refusalDelay = 100 * time.Millisecond

// Proxy forwards loopback TCP connections to one server, and breaks them on demand.
type Proxy struct {
	Addr string // host:port of the proxy
	URL  string // the server's URL, leading through the proxy

	target string

	mu       sync.Mutex
	resumed  *sync.Cond
	stalled  bool
	refusing bool
	conns    map[net.Conn]struct{}
}

// NewProxy puts a proxy in front of the server at a URL, such as a DB's or a NATS's.
func NewProxy(t testing.TB, serverURL string) *Proxy {
	t.Helper()
	u, err := url.Parse(serverURL)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)

	p := &Proxy{Addr: listener.Addr().String(), target: u.Host, conns: map[net.Conn]struct{}{}}
	p.resumed = sync.NewCond(&p.mu)
	u.Host = p.Addr
	p.URL = u.String()

	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		p.Cut()
		p.Resume()
	})
	return p
}

// Cut closes the open connections, and drops what Stall has held back. New ones succeed.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		conn.Close()
	}
}

// Refuse closes the open connections, and every new one until Resume.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	p.refusing = true
	p.mu.Unlock()
	p.Cut()
}

// Stall holds all traffic back until Resume, like a network that drops packets: neither end learns
// that the other has hung up.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = true
}

// Resume ends Stall and Refuse.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled, p.refusing = false, false
	p.resumed.Broadcast()
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	if !p.admit(client) {
		time.Sleep(refusalDelay)
		return
	}
	defer p.forget(client)
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		time.Sleep(refusalDelay)
		return
	}
	if !p.admit(server) {
		server.Close()
		return
	}
	defer p.forget(server)
	go p.forward(server, client)
	p.forward(client, server)
}

func (p *Proxy) forward(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		p.waitOutStall()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

func (p *Proxy) waitOutStall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.stalled {
		p.resumed.Wait()
	}
}

func (p *Proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refusing {
		p.conns[conn] = struct{}{}
	}
	return !p.refusing
}

func (p *Proxy) forget(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}
