package socket_test

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/attestgate/attestgate/gateway/agent/proxy/internal/socket"
)

func pair(t *testing.T) (dialled, accepted net.Conn, stop func(), err error) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer l.Close()
	if dialled, err = socket.Dialer(new(net.Dialer))(t.Context(), "tcp", l.Addr().String()); err == nil {
		accepted, err = socket.Listener(l).Accept()
	}
	return dialled, accepted, func() { dialled.Close(); accepted.Close() }, err
}

func TestBehavesAsAnyConnection(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) { return pair(t) })
}

func TestErrorsNameTheirCause(t *testing.T) {
	a, b, stop, err := pair(t)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	if _, err := a.Write([]byte("unread")); err != nil {
		t.Fatal(err)
	} else if _, err := b.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	b.Close() // with bytes unread, which resets the connection
	if _, err := a.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("reading after a reset: %v", err)
	}
	if _, err := a.Write([]byte("more")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("writing after a reset: %v", err)
	}
	if _, err := b.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("reading after Close: %v", err)
	}
}
