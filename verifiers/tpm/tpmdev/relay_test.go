package tpmdev

import (
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-tpm/tpm2"

	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
)

// A relay serves a TPM over loopback TCP. It counts quotes, and extends PCR 10
// straight after each of the first few, as IMA may.
type relay struct {
	address       string
	quotes, moves atomic.Int32
}

func startRelay(t *testing.T, socket string) *relay {
	t.Helper()
	listener := vt.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	r := &relay{address: "tcp://" + listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if err := r.serve(t, client, socket); err != nil {
				t.Errorf("relay: %v", err)
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close() // it ends the loop
		running.Wait()
	})
	return r
}

func (r *relay) serve(t *testing.T, client net.Conn, socket string) error {
	defer client.Close()
	conn, err := Open(t.Context(), socket)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // Every answer has been passed on.
	buffer := make([]byte, maxResponse)
	for n, end := (framed{client}).Read(buffer); end == nil; n, end = (framed{client}).Read(buffer) {
		response, err := conn.tpm.Send(buffer[:n])
		if err == nil && tpm2.TPMCC(binary.BigEndian.Uint32(buffer[6:])) == tpm2.TPMCCQuote && r.quotes.Add(1) <= r.moves.Load() {
			_, err = tpm2.PCRExtend{
				PCRHandle: tpm2.AuthHandle{Handle: 10, Auth: tpm2.PasswordAuth(nil)},
				Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: make([]byte, 32)}}},
			}.Execute(conn.tpm)
		}
		if err != nil {
			return err
		}
		// Two writes, since a stream may split a response anywhere.
		if _, err := client.Write(response[:3]); err != nil {
			return err
		}
		if _, err := client.Write(response[3:]); err != nil {
			return err
		}
	}
	return nil
}
