package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// EventConflict is the kind of event that records a second batch for one place.
const EventConflict = "batch_conflict"

// A Batch is a verified batch on its way into the log.
type Batch struct {
	// The caller sets these. Key is the signing key's thumbprint.
	Key, Node, Jurisdiction string
	At                      time.Time
	Late                    bool
	// Conflict is set by a Commit that found another batch in its place.
	Conflict bool

	signed receipt.Signed
	header receipt.Header
	body   []byte
	index  index
}

// NewBatch does the work of storing a batch that needs no lock. It takes what
// [receipt.Signed.Open] and [receipt.Batch.Contents] returned.
func NewBatch(b receipt.Batch, h receipt.Header, records []receipt.Record) (*Batch, error) {
	// The database's numbers are signed, and sums of these must fit too.
	if max(h.Run, h.Number, h.First, h.Lost) >= 1<<62 {
		return nil, errors.New("a batch's numbers must be below 2^62")
	}
	body, err := compress(b.Records)
	return &Batch{signed: b.Signed, header: h, body: body, index: newIndex(records)}, err
}

// Records returns the number of records in the batch.
func (b *Batch) Records() int { return int(b.header.Count) }

// A runID is a run of the key with an id in the table of signers.
type runID struct{ signer, run int64 }

// batches appends those that are not in the log yet.
func (w *writer) batches(ctx context.Context, batches []*Batch, blobs ledger.Blobs) {
	signers, hours := map[string]int64{}, hourRanges{}
	// Neighbours are joined here first, since an upload holds several of one run.
	type fresh struct {
		id runID
		ledger.Stretch
	}
	var stretches []fresh
	var lookups [][]any
	for _, b := range batches {
		place, h := w.next(ctx), b.header
		if _, ok := signers[b.Key]; !ok {
			signers[b.Key] = w.signerID(ctx, b, place)
		}
		id := runID{signers[b.Key], int64(h.Run)}
		added := w.exec(ctx, `INSERT INTO batches VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (signer, run, number) DO NOTHING`,
			place, id.signer, id.run, int64(h.Number), b.signed.Header, b.signed.Signature, b.index.earliest, b.index.latest)
		if added == 0 {
			w.compare(ctx, b, id, blobs)
			continue
		}
		w.append(ctx, ledger.Leaf{Kind: ledger.Receipts, At: nanos(b.At), Node: b.Node, Jurisdiction: b.Jurisdiction, Digest: ledger.BatchDigest(b.signed), Late: b.Late})
		w.exec(ctx, `INSERT INTO bodies VALUES ($1, $2)`, place, b.body)
		for _, term := range b.index.terms {
			lookups = append(lookups, []any{[]byte(term), place})
		}
		blobs[h.Entitlement.String()] = []byte(b.signed.Entitlement)
		hours.add(b.index.hours, place)
		stretch := ledger.NewStretch(b.signed, h)
		if last := len(stretches) - 1; last >= 0 && stretches[last].id == id {
			if joined, ok := stretches[last].Join(stretch); ok {
				stretches[last].Stretch = joined
				continue
			}
		}
		stretches = append(stretches, fresh{id, stretch})
	}
	w.insert(ctx, "lookups", lookups, "")
	for _, s := range stretches {
		w.stretch(ctx, s.id, s.Stretch)
	}
	for hour, r := range hours {
		w.exec(ctx, `INSERT INTO hours VALUES ($1, $2, $3) ON CONFLICT (hour) DO UPDATE SET last_place = $3`, hour, r.first, r.last)
	}
}

func (w *writer) signerID(ctx context.Context, b *Batch, place int64) (id int64) {
	if w.row(ctx, `SELECT id FROM signers WHERE thumbprint = $1`, []any{b.Key}, &id) {
		return id
	}
	w.exec(ctx, `INSERT INTO signers VALUES ($1, $2, $3, $4)`, place, b.Key, b.signed.Key, b.Node)
	return place
}

// compare deals with a batch whose place is taken: by itself, or by another, which
// is recorded once.
func (w *writer) compare(ctx context.Context, b *Batch, id runID, blobs ledger.Blobs) {
	var place int64
	var header []byte
	found := w.row(ctx, `SELECT place, header FROM batches WHERE signer = $1 AND run = $2 AND number = $3`, []any{id.signer, id.run, int64(b.header.Number)}, &place, &header)
	if b.Conflict = found && !bytes.Equal(header, b.signed.Header); b.Conflict {
		w.event(ctx, Event{
			ID: fmt.Sprint(EventConflict, " ", b.signed.Digest()), At: b.At, Kind: EventConflict, Node: b.Node, Jurisdiction: b.Jurisdiction, Subject: b.Key,
			Conflict: &Conflict{Holder: place, Batch: b.signed},
		}, blobs)
	}
}

// stretch adds new batches to the stored stretch that they follow, or starts one.
func (w *writer) stretch(ctx context.Context, id runID, s ledger.Stretch) {
	const where = ` WHERE signer = $1 AND run = $2 AND last_number = $3`
	key := []any{id.signer, id.run, int64(s.First) - 1}
	var record []byte
	if w.row(ctx, `SELECT record FROM stretches`+where, key, &record) {
		var before ledger.Stretch
		before, w.err = decode[ledger.Stretch](0, record)
		if joined, ok := before.Join(s); ok {
			w.exec(ctx, `UPDATE stretches SET last_number = $4, record = $5`+where, append(key, int64(s.Last), encode(w, joined))...)
			return
		}
	}
	w.exec(ctx, `INSERT INTO stretches VALUES ($1, $2, $3, $4)`, id.signer, id.run, int64(s.Last), encode(w, s))
}
