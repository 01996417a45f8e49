package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the range that systems give to outgoing connections and
// to listeners on port 0, so that neither takes one while its server restarts.
const firstPort, ports = 12000, 20000

// given holds the addresses handed out, whose servers may not be listening yet.
var given sync.Map

// FreeAddress returns a loopback address, such as 127.0.0.1:20417, on which
// nothing listens. It never returns the same one twice.
func FreeAddress(ctx context.Context) (address string, err error) {
	for range 100 {
		address = fmt.Sprint("127.0.0.1:", firstPort+rand.IntN(ports))
		if _, taken := given.LoadOrStore(address, true); taken {
			continue
		}
		var l net.Listener
		if l, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err == nil {
			return address, l.Close()
		}
	}
	return "", fmt.Errorf("no free loopback port in 100 tries; the last error: %v", err) //nolint:errorlint // It may be nil.
}
