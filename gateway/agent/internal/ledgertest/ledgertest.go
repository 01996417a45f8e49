// Package ledgertest stands in for a gateway's ledger in the tests of the agent's
// packages.
package ledgertest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/attestgate/attestgate/gateway/agent/recorder"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// A Batch is one that was checked and taken.
type Batch struct {
	receipt.Signed
	Opened  receipt.Header
	Records []receipt.Record
}

// A Ledger checks each batch and takes it once. It is safe for concurrent use.
type Ledger struct {
	// Down fails uploads. Mute takes them, and then fails all the same.
	Down, Mute atomic.Bool
	// Entitlement is the one that its origins hold. It refuses batches under "forged".
	Entitlement atomic.Pointer[string]

	t       testing.TB
	mu      sync.Mutex
	batches []Batch
}

// New returns an empty ledger.
func New(t testing.TB) *Ledger {
	l := &Ledger{t: t}
	l.Entitlement.Store(new("first"))
	return l
}

// Origin returns a node with a new key, which sends to the ledger.
func (l *Ledger) Origin() recorder.Origin {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		l.t.Fatal(err)
	}
	return recorder.Origin{Key: key, Begin: func() error { return nil }, Upload: l.upload, Terms: func() recorder.Terms {
		return recorder.Terms{Standing: receipt.Standing{Node: "gpu-1", Jurisdiction: "EU", State: "admitted"}, Entitlement: *l.Entitlement.Load()}
	}}
}

func (l *Ledger) upload(_ context.Context, upload api.Upload) (*api.Uploaded, error) {
	if body, err := json.Marshal(upload); err != nil || len(body) > api.MaxBody || len(upload.Batches) > api.MaxUpload {
		l.t.Errorf("an upload has %d batches in %d bytes: %v", len(upload.Batches), len(body), err)
	}
	if l.Down.Load() {
		return nil, errors.New("the gateway is down")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	reply := &api.Uploaded{}
	for i, b := range upload.Batches {
		header, _, err := b.Open()
		records, contentsErr := b.Contents(header)
		if err != nil || contentsErr != nil || b.Entitlement == "forged" {
			reply.Refused = append(reply.Refused, api.RefusedBatch{Index: i, Code: api.BadRequest})
		} else if digest := b.Digest(); !slices.ContainsFunc(l.batches, func(held Batch) bool { return held.Digest() == digest }) {
			l.batches = append(l.batches, Batch{b.Signed, header, records})
		}
	}
	if l.Mute.Load() {
		return nil, errors.New("the answer was lost")
	}
	return reply, nil
}

// Batches returns those taken, in the order of their arrival.
func (l *Ledger) Batches() []Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.batches)
}

// Records returns the records of [Ledger.Batches].
func (l *Ledger) Records() (records []receipt.Record) {
	for _, b := range l.Batches() {
		records = append(records, b.Records...)
	}
	return records
}
