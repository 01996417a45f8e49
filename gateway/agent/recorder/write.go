package recorder

import (
	"context"
	"errors"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

const (
	// writeEvery leaves the disk 100 ms of the 250 that a crash may lose.
	writeEvery = 150 * time.Millisecond
	// stallAfter is when a write that has not returned counts as failing. It is long,
	// since loading weights can hold up a healthy disk for seconds.
	stallAfter = 5 * time.Second
	// maxWrite is the most records in one write. A batch of them fits an upload.
	maxWrite = 512
)

// A chain is the batches of this run. Only the writer uses it.
type chain struct {
	begun bool
	// next is the header of the next batch, as far as earlier ones decide it.
	next receipt.Header
	// taken are the groups that have left the ring but are not on disk, and signed
	// their batches. A write that fails is tried again with the same signatures.
	taken  []group
	signed []receipt.Batch
}

func (r *Recorder) writeNow() {
	select {
	case r.hurry <- struct{}{}:
	default:
	}
}

func (r *Recorder) keepWriting(ctx context.Context) {
	tick := time.NewTicker(writeEvery)
	defer tick.Stop()
	for {
		r.mu.Lock()
		r.writingSince = time.Now()
		r.mu.Unlock()
		err := r.signWaiting()
		if err == nil {
			err = r.write()
		}
		r.noteDisk(err)
		select {
		case <-tick.C:
		case <-r.hurry:
		case <-ctx.Done():
			return
		}
	}
}

func (r *Recorder) noteDisk(err error) {
	r.mu.Lock()
	was := r.broken
	r.broken, r.writingSince = err != nil, time.Time{}
	r.mu.Unlock()
	if err != nil && !was {
		r.log.Error("writing receipts failed, so they wait in memory", "error", err)
	} else if err == nil && was {
		r.log.Info("receipts are being written again")
	}
}

// signWaiting signs what is in the ring, unless earlier batches are still unwritten.
// A run begins with a batch as soon as the node is entitled, even an empty one, so
// that it shows however early it crashes. A gap gets one as soon as there is room.
func (r *Recorder) signWaiting() error {
	if len(r.chain.signed) > 0 {
		return nil
	}
	if len(r.ring) > 0 {
		return r.signRing()
	}
	r.mu.Lock()
	gap := r.unsigned > 0 && r.full(1) == nil
	r.mu.Unlock()
	if entitlement := r.origin.Terms().Entitlement; gap || !r.chain.begun && entitlement != "" {
		return r.sign(entitlement, nil, false)
	}
	return nil
}

func (r *Recorder) begin() (err error) {
	if !r.chain.begun {
		err = r.origin.Begin()
		r.chain.begun = err == nil
	}
	return err
}

// signRing takes one write's worth from the ring, and signs a batch for each
// entitlement in it.
func (r *Recorder) signRing() error {
	if err := r.begin(); err != nil {
		return err
	}
	var entitlements []string
	records := map[string][]receipt.Record{}
	for count := 0; len(r.ring) > 0 && count <= maxWrite-MaxGroup; {
		g := <-r.ring
		if records[g.entitlement] == nil {
			entitlements = append(entitlements, g.entitlement)
		}
		records[g.entitlement] = append(records[g.entitlement], g.records...)
		r.chain.taken, count = append(r.chain.taken, g), count+len(g.records)
	}
	if len(r.ring) > 0 {
		r.writeNow()
	}
	var errs []error
	for _, entitlement := range entitlements {
		errs = append(errs, r.sign(entitlement, records[entitlement], false))
	}
	return errors.Join(errs...)
}

// sign adds a batch to the chain.
func (r *Recorder) sign(entitlement string, records []receipt.Record, closing bool) error {
	if err := r.begin(); err != nil {
		return err
	}
	h := r.chain.next
	r.mu.Lock()
	h.Lost = r.unsigned
	r.mu.Unlock()
	h.First, h.SignedAt, h.Closing = h.First+h.Lost, time.Now().UnixNano(), closing
	encoded := make([][]byte, 0, len(records))
	for _, record := range records {
		record.Sequence = h.First + uint64(len(encoded))
		if data, err := record.Marshal(); err == nil {
			encoded = append(encoded, data)
		} else {
			r.log.Error("a record cannot be encoded, and is counted as lost", "id", record.ID, "error", err)
		}
	}
	batch, err := receipt.Sign(r.origin.Key, h, entitlement, encoded)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.lose(len(records))
		return err
	}
	r.unsigned -= h.Lost
	r.lose(len(records) - len(encoded))
	r.chain.signed = append(r.chain.signed, batch)
	r.chain.next = receipt.Header{Run: h.Run, Number: h.Number + 1, Previous: batch.Digest(), First: h.First + uint64(len(encoded))}
	return nil
}

// write puts the signed batches in the spool, and frees the room that they held.
func (r *Recorder) write() error {
	if len(r.chain.signed) == 0 {
		return nil
	}
	entries := make([][]byte, len(r.chain.signed))
	for i, batch := range r.chain.signed {
		var err error
		if entries[i], err = cbor.Marshal(batch); err != nil {
			return err
		}
	}
	if err := r.spool.Append(entries); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.chain.taken {
		if r.groups, r.records = r.groups-1, r.records-g.room; g.durable != nil {
			close(g.durable)
		}
	}
	r.chain.taken, r.chain.signed = nil, nil
	return nil
}

// finish empties the ring and closes the chain. It returns the batches that the disk
// would not take.
func (r *Recorder) finish() (unwritten []receipt.Batch, err error) {
	for len(r.ring) > 0 {
		if err := r.signRing(); err != nil {
			return nil, err
		}
		_ = r.write() // the last write takes whatever this one leaves
	}
	if entitlement := r.origin.Terms().Entitlement; r.chain.begun || entitlement != "" {
		if err := r.sign(entitlement, nil, true); err != nil {
			return nil, err
		}
	}
	err = r.write()
	return r.chain.signed, err
}
