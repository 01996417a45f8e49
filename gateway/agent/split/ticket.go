// Package split anchors the phases of a request that runs on several nodes: from
// what the proxy sees of it, and from what engines and routers report.
//
// The phases share a secret, the [Ticket]. Records hold only its hash, so reading a
// chain's id gives no one a way into the chain.
//
// # Trust
//
// Whoever holds a ticket can add to its chain, and so can any node that holds a
// lease, under its own name. A report is the word of whoever can open the agent's
// socket. Nothing here shows that an engine used the cache that it was given.
package split

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/verifiers/input"
)

// A Ticket is the secret of one chain. As text it is hex.
type Ticket [32]byte

func newTicket() (t Ticket) {
	rand.Read(t[:])
	return t
}

func mac(key []byte, purpose string, parts ...[]byte) receipt.Hash {
	digest := certs.Digest(append([][]byte{[]byte(purpose)}, parts...)...)
	h := hmac.New(sha256.New, key)
	h.Write(digest[:])
	return receipt.Hash(h.Sum(nil))
}

// Chain returns the id of the ticket's chain.
func (t Ticket) Chain() receipt.Hash { return mac(t[:], "attestgate chain 1") }

func (t Ticket) salt(d Digest) *receipt.Hash { return new(mac(t[:], "attestgate cache 1", d)) }

func (t Ticket) hex() string { return hex.EncodeToString(t[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (t Ticket) MarshalText() ([]byte, error) { return []byte(t.hex()), nil }

// UnmarshalText refuses the zero ticket, and never repeats its input.
func (t *Ticket) UnmarshalText(text []byte) error {
	raw, err := input.Hex(string(text))
	if err != nil || len(raw) != len(t) || Ticket(raw) == (Ticket{}) {
		return errors.New("a ticket is the 64 hex digits that prefill returned")
	}
	*t = Ticket(raw)
	return nil
}

// A Digest is a hash of a KV cache, by any function on which both ends agree. As
// text it is hex.
type Digest []byte

// MarshalText implements [encoding.TextMarshaler].
func (d Digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d), nil }

// UnmarshalText accepts hex in any spelling.
func (d *Digest) UnmarshalText(text []byte) error {
	const least, most = 32, 64
	raw, err := input.Hex(string(text))
	if err != nil || len(raw) < least || len(raw) > most {
		return fmt.Errorf("a digest is %d to %d bytes in hex", least, most)
	}
	*d = raw
	return nil
}
