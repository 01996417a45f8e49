package receipt

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/attestgate/attestgate/verifiers/input"
)

const (
	format = 1
	// MaxBatch is the most records in a batch.
	MaxBatch = 1024
	// maxHeader and maxEntitlement bound the other parts of one.
	maxHeader, maxEntitlement = 512, 8 << 10
	// signingLabel keeps a batch's signature apart from all else that its key signs.
	signingLabel = "attestgate batch 1\n"
)

// A Header is what a batch's signature covers. The batches of one run of an agent
// form a chain.
type Header struct {
	Format int `json:"format" cbor:"1,keyasint"`
	// Run counts the agent's starts under this key, and Number the batches of the
	// run, both from 0.
	Run    uint64 `json:"run" cbor:"2,keyasint"`
	Number uint64 `json:"number" cbor:"3,keyasint"`
	// Previous is the [Signed.Digest] of the batch before, and zero in the first.
	Previous Hash `json:"previous" cbor:"4,keyasint"`
	// First is the sequence number of its first record, and Root the RFC 6962 hash
	// of its Count records.
	First uint64 `json:"first" cbor:"5,keyasint"`
	Count uint64 `json:"count" cbor:"6,keyasint"`
	Root  Hash   `json:"root" cbor:"7,keyasint"`
	// SignedAt is on the node's clock, in nanoseconds since 1970.
	SignedAt int64 `json:"signed_at_ns" cbor:"8,keyasint"`
	// Entitlement is the SHA-256 of the JWT that the node last held.
	Entitlement Hash `json:"entitlement_digest" cbor:"9,keyasint"`
	// Lost counts the records just before First that could not be kept.
	Lost uint64 `json:"lost,omitempty" cbor:"10,keyasint,omitempty"`
	// Closing is set in the last batch of a run that ended in good order.
	Closing bool `json:"closing,omitempty" cbor:"11,keyasint,omitempty"`
}

// Signed is a batch less its records.
type Signed struct {
	// Header is a [Header] in CBOR.
	Header []byte `json:"header" cbor:"1,keyasint"`
	// Signature is ECDSA, in ASN.1, of the [Signed.Digest].
	Signature []byte `json:"signature" cbor:"2,keyasint"`
	// Key is the node's signing key, as an uncompressed point of P-256.
	Key         []byte `json:"key" cbor:"3,keyasint"`
	Entitlement string `json:"entitlement" cbor:"4,keyasint"`
}

// A Batch is records under one signature.
type Batch struct {
	Signed
	// Records are as [Record.Marshal] wrote them.
	Records [][]byte `json:"records" cbor:"5,keyasint"`
}

// Digest identifies a batch, whatever its signature's encoding.
func (s Signed) Digest() Hash {
	return sha256.Sum256(slices.Concat([]byte(signingLabel), s.Key, s.Header))
}

// Sign returns a batch of records. It fills in the header's format, count, root and
// entitlement.
func Sign(key *ecdsa.PrivateKey, h Header, entitlement string, records [][]byte) (b Batch, err error) {
	h.Format, h.Count, h.Entitlement = format, uint64(len(records)), sha256.Sum256([]byte(entitlement))
	b.Entitlement, b.Records = entitlement, records
	var errs [3]error
	h.Root, errs[0] = b.root()
	b.Header, errs[1] = cbor.Marshal(h)
	b.Key, errs[2] = key.PublicKey.Bytes()
	if err := errors.Join(errs[:]...); err != nil {
		return b, err
	}
	digest := b.Digest()
	b.Signature, err = ecdsa.SignASN1(rand.Reader, key, digest[:])
	return b, err
}

// Open checks the signature, and returns the header and the key that signed it.
// Whether that key was attested, and the entitlement is the gateway's, is for the
// caller to check.
func (s Signed) Open() (h Header, key *ecdsa.PublicKey, err error) {
	if len(s.Header) > maxHeader || len(s.Entitlement) > maxEntitlement {
		return h, nil, fmt.Errorf("a batch's header or entitlement is %w on its size", input.ErrTooLarge)
	}
	if key, err = ecdsa.ParseUncompressedPublicKey(elliptic.P256(), s.Key); err != nil {
		return h, nil, errors.New("a batch's key is not a P-256 key")
	}
	if digest := s.Digest(); !ecdsa.VerifyASN1(key, digest[:], s.Signature) {
		return h, nil, errors.New("a batch's signature does not verify")
	}
	switch err := decode(s.Header, &h); {
	case err != nil:
		return h, nil, fmt.Errorf("a batch's header is damaged: %w", err)
	case h.Format != format:
		return h, nil, fmt.Errorf("a batch has format %d, and this release reads %d", h.Format, format)
	case h.Count > MaxBatch:
		return h, nil, fmt.Errorf("a batch is %w of %d records", input.ErrTooLarge, MaxBatch)
	case h.Entitlement != sha256.Sum256([]byte(s.Entitlement)):
		return h, nil, errors.New("a batch's entitlement is not the one that was signed")
	}
	return h, key, nil
}

// EntitlementDigest returns the header's word on its entitlement, so that one which
// is kept apart can be found. It authenticates nothing.
func (s Signed) EntitlementDigest() (Hash, error) {
	var h Header
	err := decode(s.Header, &h)
	return h.Entitlement, err
}

// Contents checks that a batch's records are those of its opened header, and
// returns them.
func (b Batch) Contents(h Header) ([]Record, error) {
	if uint64(len(b.Records)) != h.Count {
		return nil, fmt.Errorf("a batch has %d records, and %d were signed", len(b.Records), h.Count)
	}
	if root, err := b.root(); err != nil || root != h.Root {
		return nil, errors.New("a batch's records are not those that were signed")
	}
	records := make([]Record, len(b.Records))
	for i, data := range b.Records {
		var err error
		if records[i], err = h.record(data, i); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (h Header) record(data []byte, index int) (Record, error) {
	r, err := Parse(data)
	if want := h.First + uint64(index); err == nil && r.Sequence != want {
		err = fmt.Errorf("a record has sequence number %d in the place of %d", r.Sequence, want)
	}
	return r, err
}

// An Inclusion is one record with the proof that it is in a batch. Of the others
// it shows only hashes.
type Inclusion struct {
	Record []byte `json:"record"`
	Index  int    `json:"index"`
	Path   []Hash `json:"path"`
}

// Prove returns the inclusion of one of the batch's records.
func (b Batch) Prove(index int) (Inclusion, error) {
	hashes, err := b.tree()
	if err != nil {
		return Inclusion{}, err
	}
	proof, err := tlog.ProveRecord(int64(len(b.Records)), int64(index), hashes)
	if err != nil {
		return Inclusion{}, err
	}
	in := Inclusion{Record: b.Records[index], Index: index, Path: []Hash{}}
	for _, h := range proof {
		in.Path = append(in.Path, Hash(h))
	}
	return in, nil
}

// Open checks an inclusion against an opened header, and returns its record.
func (in Inclusion) Open(h Header) (Record, error) {
	var proof tlog.RecordProof
	for _, step := range in.Path {
		proof = append(proof, tlog.Hash(step))
	}
	if tlog.CheckRecord(proof, int64(h.Count), tlog.Hash(h.Root), int64(in.Index), tlog.RecordHash(in.Record)) != nil {
		return Record{}, errors.New("the record is not in its batch")
	}
	return h.record(in.Record, in.Index)
}

// stored holds a tree's hashes in the order that package tlog stores them.
type stored []tlog.Hash

func (s stored) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		hashes[i] = s[index]
	}
	return hashes, nil
}

func (b Batch) tree() (hashes stored, err error) {
	for i, record := range b.Records {
		added, err := tlog.StoredHashes(int64(i), record, hashes)
		if err != nil {
			return nil, err
		}
		hashes = append(hashes, added...)
	}
	return hashes, nil
}

func (b Batch) root() (Hash, error) {
	hashes, err := b.tree()
	if err != nil {
		return Hash{}, err
	}
	root, err := tlog.TreeHash(int64(len(b.Records)), hashes)
	return Hash(root), err
}
