package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/verifiers"
)

// ErrSpent means that a change's challenge was used before.
var ErrSpent = errors.New("the challenge was used before")

// A Change is written whole or not at all.
type Change struct {
	Nodes []*Node
	// Attested are nodes of which only EvidenceAt has changed.
	Attested []*Node
	Removed  []string
	Secrets  []Secret
	Models   []*Model
	// Policy, if not empty, becomes the policy in force.
	Policy string
	// Keyring, if set, replaces the sealed keys. Signer is the ledger's key in it, which
	// signs from this change on.
	Keyring []byte
	Signer  *ledger.Signer
	// Standing, if set, replaces the database's.
	Standing *Standing
	// Spent makes the change fail with [ErrSpent] if it was spent before.
	Spent  *Challenge
	Events []Event
	// Batches are added to the log after the events, unless they are in it.
	Batches []*Batch
	// Now is the time by which spent challenges are forgotten.
	Now time.Time
	// Turn, if set, is the one in which the change was decided. Commit ends it.
	Turn  *Turn
	Notes []Note
}

// Digest returns the digest by which evidence is stored.
func Digest(e *verifiers.Evidence) (string, error) {
	data, err := json.Marshal(e)
	return ledger.BlobDigest(data), err
}

// Commit makes a change durable. After an error it may or may not have landed.
func (s *Store) Commit(ctx context.Context, c Change) (err error) {
	var w *writer
	if c.Turn != nil {
		w = c.Turn.w
		w.signer = s.signer.Load() // the turn's news may have brought another
	} else if w, err = s.begin(ctx); err != nil {
		return err
	}
	if s.Shared() {
		w.publish(ctx, c)
	}
	w.change(ctx, c)
	return w.commit(ctx)
}

func (w *writer) change(ctx context.Context, c Change) {
	if c.Spent != nil {
		w.exec(ctx, `DELETE FROM spent_challenges WHERE expires_at < $1`, nanos(c.Now))
		added := w.exec(ctx, `INSERT INTO spent_challenges VALUES ($1, $2) ON CONFLICT DO NOTHING`, c.Spent.ID, nanos(c.Spent.ExpiresAt))
		if w.err == nil && added == 0 {
			w.err = ErrSpent
		}
	}
	for _, n := range c.Nodes {
		w.exec(ctx, `INSERT INTO nodes VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET evidence_at = $2, record = $3`,
			n.Name, nanos(n.EvidenceAt), encode(w, n))
	}
	for _, n := range c.Attested {
		w.exec(ctx, `UPDATE nodes SET evidence_at = $2 WHERE name = $1`, n.Name, nanos(n.EvidenceAt))
	}
	for _, name := range c.Removed {
		w.exec(ctx, `DELETE FROM nodes WHERE name = $1`, name)
	}
	for _, secret := range c.Secrets {
		w.exec(ctx, `INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = $2`, secret.ID, encode(w, secret))
	}
	for _, m := range c.Models {
		w.exec(ctx, `INSERT INTO models VALUES ($1, $2, $3) ON CONFLICT (name, version) DO UPDATE SET record = $3`, m.Name, m.Ref.Version, encode(w, m))
	}
	if c.Keyring != nil {
		w.exec(ctx, `INSERT INTO keyring VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET sealed = $1`, c.Keyring)
		w.successor = c.Signer
	}
	if c.Standing != nil {
		w.exec(ctx, `UPDATE log_head SET status = $1, status_at = $2`, string(c.Standing.Status), nanos(c.Standing.Since))
	}
	blobs := ledger.Blobs{}
	if c.Policy != "" {
		blobs.Add([]byte(c.Policy))
		w.exec(ctx, `INSERT INTO policies VALUES ((SELECT coalesce(max(sequence), 0) + 1 FROM policies), $1)`, c.Policy)
	}
	for _, e := range c.Events {
		w.event(ctx, e, blobs)
	}
	w.batches(ctx, c.Batches, blobs)
	w.blobs(ctx, blobs)
}
