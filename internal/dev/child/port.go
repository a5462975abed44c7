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

// reservations holds a UDP socket for each address that has been returned. It leaves the TCP port
// free, but keeps every process that calls FreeAddr from choosing it, even while its server is down.
var reservations sync.Map

// FreeAddr returns a loopback address, as host:port, on which nothing listens. It is the caller's until the process ends.
func FreeAddr() (addr string, err error) {
	for range 200 {
		addr = fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		if err = reserve(addr); err == nil {
			return addr, nil
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

func reserve(addr string) error {
	reservation, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	reservations.Store(addr, reservation)
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
