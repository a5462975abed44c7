package child

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// These ports are below the range that the kernel uses for outgoing connections. Otherwise such a
// connection could take a server's port while the server restarts.
const (
	firstPort = 10000
	portCount = 22000
)

var returnedAddrs sync.Map

// FreeAddr returns a loopback address, as host:port, on which nothing listens.
// It never returns the same address twice.
func FreeAddr() (string, error) {
	var lastErr error
	for range 200 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		if _, taken := returnedAddrs.LoadOrStore(addr, true); taken {
			continue
		}
		listener, err := net.Listen("tcp", addr)
		if err == nil {
			return addr, listener.Close()
		}
		lastErr = err
	}
	return "", fmt.Errorf("find a free port: %w", lastErr)
}
