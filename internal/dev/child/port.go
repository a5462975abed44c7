package child

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the range that kernels give to outgoing connections, so that none of those
// takes a server's port while it restarts.
const (
	firstPort = 10000
	portCount = 22000
)

var handedOut sync.Map

// FreeAddr returns a loopback address, as host:port, on which nothing listens and which it has not
// returned before.
func FreeAddr() (string, error) {
	var lastErr error
	for range 200 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		if _, taken := handedOut.LoadOrStore(addr, true); taken {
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
