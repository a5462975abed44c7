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

// refusalDelay is how long the proxy holds a connection that it will close. Some clients, such as the
// nodes of a NATS cluster, reconnect at once and would otherwise spin.
const refusalDelay = 100 * time.Millisecond

// Proxy forwards loopback TCP connections to one server, and breaks them on demand.
type Proxy struct {
	Addr string // host:port of the proxy
	URL  string // the server's URL with the proxy's address in it

	mu       sync.Mutex
	target   string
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

// Redirect sends new connections to the server at another host:port. The open ones stay with the old server, as after a change in DNS.
func (p *Proxy) Redirect(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Cut closes the open connections, and drops any data that Stall has held back. New connections succeed.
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
	if !p.register(client) {
		time.Sleep(refusalDelay)
		return
	}
	defer p.unregister(client)
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		time.Sleep(refusalDelay)
		return
	}
	if !p.register(server) {
		server.Close()
		return
	}
	defer p.unregister(server)
	go p.forward(server, client)
	p.forward(client, server)
}

func (p *Proxy) forward(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		p.waitWhileStalled()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

func (p *Proxy) waitWhileStalled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.stalled {
		p.resumed.Wait()
	}
}

// register records a connection so that Cut can close it. It returns false while the proxy is refusing.
func (p *Proxy) register(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refusing {
		p.conns[conn] = struct{}{}
	}
	return !p.refusing
}

func (p *Proxy) unregister(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}
