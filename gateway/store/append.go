package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/attestgate/attestgate/gateway/ledger"
)

// next returns the place of the next leaf. The first call takes the log's lock, and
// checks the stored tree against the stored checkpoint, so that the gateway never
// signs a history that someone without its key has rewritten.
func (w *writer) next(ctx context.Context) int64 {
	if w.tree == nil && w.err == nil {
		var signed string
		var status Status
		w.err = w.tx.QueryRowContext(ctx, `UPDATE log_head SET checkpoint = checkpoint RETURNING checkpoint, status`).Scan(&signed, &status)
		if w.err = cmp.Or(w.err, status.Err()); w.err == nil {
			w.tree, w.err = treeOf(ctx, w.tx, w.signer.Newest(), signed)
		}
	}
	if w.err != nil {
		return 0
	}
	return w.tree.Size()
}

func treeOf(ctx context.Context, q querier, key ledger.Key, signed string) (*ledger.Tree, error) {
	head, err := key.Open(signed)
	if err != nil {
		return nil, damaged(err)
	}
	tree, err := readTree(ctx, q, head.Size)
	if err == nil && tree.Root() != head.Root {
		err = damaged(fmt.Errorf("its %d entries are not those of its checkpoint", head.Size))
	}
	return tree, err
}

// append adds a leaf at the place that next returned.
func (w *writer) append(ctx context.Context, leaf ledger.Leaf) {
	place := w.next(ctx)
	if w.err != nil {
		return
	}
	var data []byte
	data, w.err = leaf.Seal()
	w.exec(ctx, `INSERT INTO leaves VALUES ($1, $2, $3)`, place, data, w.tree.Append(ledger.LeafHash(data)))
}

// seal signs what the transaction has appended.
func (w *writer) seal(ctx context.Context) {
	if w.tree != nil && w.err == nil {
		var signed string
		signed, w.err = cmp.Or(w.successor, w.signer).Sign(w.tree)
		w.exec(ctx, `UPDATE log_head SET checkpoint = $1`, signed)
	}
}

func (w *writer) blobs(ctx context.Context, blobs ledger.Blobs) {
	for digest, data := range blobs {
		w.exec(ctx, `INSERT INTO blobs VALUES ($1, $2) ON CONFLICT DO NOTHING`, digest, data)
	}
}

// event appends an event, unless one with its id is in the log. What it refers to
// goes into blobs.
func (w *writer) event(ctx context.Context, e Event, blobs ledger.Blobs) {
	if e.Attestation != nil {
		a := *e.Attestation
		a.Digest = blobs.Add([]byte(encode(w, a.Evidence)))
		if a.Query.Trail != nil {
			a.Basis = ledger.NewBasis(a.Query, a.Trust, blobs)
		}
		e.Attestation = &a
	}
	record := encode(w, e)
	added := w.exec(ctx, `INSERT INTO events VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (id) DO NOTHING`,
		w.next(ctx), e.ID, e.Kind, e.Node, e.admittedKey(), e.modelName(), record)
	if added > 0 {
		w.append(ctx, ledger.Leaf{Kind: e.Kind, At: nanos(e.At), Node: e.Node, Jurisdiction: e.Jurisdiction, Digest: ledger.EventDigest([]byte(record))})
	}
}
