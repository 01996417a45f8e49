package store

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/gateway/token"
)

// fill admits a node and logs three of its batches, each sent twice. The first is archived.
func fill(t *testing.T, s *Store) (ids []receipt.ID) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	thumbprint, err := token.Thumbprint(&key.PublicKey)
	check(t, err)
	n, admission := admitted(t, "a")
	admission.Attestation.SigningKey, admission.Attestation.Verdict = thumbprint, "verdict"
	check(t, s.Commit(t.Context(), Change{Nodes: []*Node{n}, Events: []Event{admission}, Secrets: []Secret{{ID: "id"}}, Keyring: []byte{0, 255}}))
	var next receipt.Header
	for hour := range 3 {
		at := noon.Add(time.Duration(hour) * time.Hour)
		var records [][]byte
		for i := range uint64(300) {
			r := receipt.Record{ID: receipt.NewID(), Sequence: next.First + i, End: at.UnixNano(), Standing: receipt.Standing{Node: "a", Model: "m@1"}, Receipt: &receipt.Receipt{}}
			data, err := r.Marshal()
			check(t, err)
			records, ids = append(records, data), append(ids, r.ID)
		}
		signed, err := receipt.Sign(key, next, "entitlement", records)
		check(t, err)
		header, _, err := signed.Open()
		contents, contentsErr := signed.Contents(header)
		b, batchErr := NewBatch(signed, header, contents)
		check(t, errors.Join(err, contentsErr, batchErr))
		b.Key, b.Node, b.At = thumbprint, "a", at
		check(t, s.Commit(t.Context(), Change{Batches: []*Batch{b, b}}))
		next = receipt.Header{Number: next.Number + 1, First: next.First + header.Count, Previous: signed.Digest()}
	}
	made, err := s.Archive(t.Context(), noon.Add(time.Minute), Event{ID: "archived", Kind: "archived"})
	check(t, err)
	equal(t, "archived batches", made.Batches, 1)
	return ids
}

// requireLog requires what fill wrote.
func requireLog(t *testing.T, s *Store, ids []receipt.ID) ledger.Checkpoint {
	t.Helper()
	log, ctx := s.Log(), t.Context()
	checked, err := log.Check(ctx, nil, nil)
	check(t, err)
	equal(t, "records and gaps", []int64{checked.Records, int64(checked.Gaps)}, []int64{900, 0})
	for want, q := range map[int]RecordQuery{1: {ID: &ids[7]}, 300: {Model: "m", Since: noon.Add(2 * time.Hour)}, 600: {Until: noon.Add(90 * time.Minute)}, 900: {Node: "a"}, 0: {Node: "\x00\xff"}} {
		page, err := log.Records(ctx, q)
		check(t, err)
		if equal(t, "records", len(page.Records), want); want > 0 {
			proof, err := log.Inclusion(ctx, page.Records[0].Index, checked.Checkpoint.Size)
			check(t, errors.Join(err, checked.Checkpoint.Includes(page.Records[0].Entry, proof)))
		}
	}
	for node, want := range map[string]int{"": 1, "a": 1, "\x00\xff'": 0} {
		runs, err := log.Runs(ctx, node)
		check(t, err)
		equal(t, "runs", len(runs), want)
	}
	return checked.Checkpoint
}

func logWorks(t *testing.T, at Location) {
	s := create(t, at)
	requireLog(t, s, fill(t, s))
	_, err := s.db.ExecContext(t.Context(), `UPDATE events SET record = record || ' ' WHERE place = 0`)
	check(t, err)
	if _, err := s.Log().Check(t.Context(), nil, nil); !errors.Is(err, ErrDamaged) {
		t.Errorf("after an edit: %v", err)
	}
}

// copyIsWhole goes from SQLite to the database, and back.
func copyIsWhole(t *testing.T, at Location) {
	first, last := create(t, onSQLite(t)), onSQLite(t)
	ids := fill(t, first)
	head, want := requireLog(t, first, ids), load(t, first)
	check(t, errors.Join(Copy(t.Context(), first.at, at), Copy(t.Context(), at, last)))
	for _, s := range []*Store{open(t, at), open(t, last)} {
		equal(t, "the checkpoint", requireLog(t, s, ids), head)
		got := load(t, s)
		equal(t, "the status", got.Standing.Status, Backup)
		got.Standing = nil
		equal(t, "the state", got, want)
		fails(t, s.Commit(t.Context(), Change{Events: []Event{{ID: "more"}}}), "it is a backup")
	}
	if Copy(t.Context(), first.at, at) == nil {
		t.Error("a copy replaced a database")
	}
}
