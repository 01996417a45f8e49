// Package eventlog parses and replays TCG event logs, as TPM firmware and TDX
// (the CCEL) write them.
//
// Replay is per register, because honest machines often leave one register
// unexplained, which go-eventlog treats as a failure of the whole log.
//
// # Trust
//
// A log is unsigned. Replay proves only the digests, their register and their
// order. Event types are never believed, and data only if it hashes to its
// digest.
package eventlog

import (
	"bytes"
	"crypto"
	_ "crypto/sha256" // the banks that Replay supports
	_ "crypto/sha512"
	"errors"
	"fmt"

	"github.com/attestgate/attestgate/verifiers/input"
	"github.com/attestgate/attestgate/verifiers/internal/wire"
)

// MaxEvents is the most events in one log.
const MaxEvents = 20_000

const noAction = 3

// A Bank is the TPM's id of a hash algorithm.
type Bank uint16

// The banks in use.
const (
	SHA1   Bank = 0x04
	SHA256 Bank = 0x0b
	SHA384 Bank = 0x0c
	SHA512 Bank = 0x0d
	SM3    Bank = 0x12
)

// Hash returns the bank's hash function, or 0 if Go has none.
func (b Bank) Hash() crypto.Hash {
	switch b {
	case SHA1:
		return crypto.SHA1
	case SHA256:
		return crypto.SHA256
	case SHA384:
		return crypto.SHA384
	case SHA512:
		return crypto.SHA512
	default:
		return 0
	}
}

// Size returns the size of the bank's values, or 0 for an unknown bank.
func (b Bank) Size() int {
	if b == SM3 {
		return 32
	}
	if b.Hash() == 0 {
		return 0
	}
	return b.Hash().Size()
}

// An entry is an event as the log claims it, with its digest in one bank.
type entry struct {
	index, kind  int
	digest, data []byte
}

// first reads the first event, which is in the SHA-1 format in every log.
func first(r *wire.Reader) entry {
	e := entry{index: r.U32(), kind: r.U32()}
	r.Bytes(SHA1.Size())
	e.data = r.Bytes(r.U32())
	return e
}

var specID = []byte("Spec ID Event03\x00")

// Recognise reports whether data starts like an event log, and if so whether
// it is a CCEL: a log of SHA-384 alone that has nothing in register 0.
func Recognise(data []byte) (isLog, isCCEL bool) {
	r := wire.Little(data)
	head := first(r)
	if r.Err() != nil || head.index > 23 {
		return false, false
	}
	if head.kind == noAction && bytes.HasPrefix(head.data, specID) {
		sizes, _ := digestSizes(head.data)
		return true, len(sizes) == 1 && sizes[SHA384] > 0 && wire.Little(r.Rest()).U32() != 0
	}
	// A SHA-1 log has no header; it starts with the firmware measuring itself.
	next := first(r)
	knownType := func(kind int) bool { return kind > 0 && kind <= 0x12 || kind>>8 == 0x800000 }
	return r.Err() == nil && head.index == 0 && next.index <= 23 && knownType(head.kind) && knownType(next.kind), false
}

func digestSizes(header []byte) (map[Bank]int, error) {
	r := wire.Little(header)
	r.Bytes(len(specID) + 8)
	sizes := map[Bank]int{}
	for n := r.U32(); n > 0 && r.Err() == nil; n-- {
		bank := Bank(r.U16())
		sizes[bank] = r.U16()
	}
	return sizes, r.Err()
}

// parse returns the log's events with their digests in one bank. After an
// error it still returns the events before the damage.
func parse(data []byte, bank Bank) ([]entry, error) {
	r := wire.Little(data)
	head := first(r)
	if r.Err() != nil || head.kind != noAction || !bytes.HasPrefix(head.data, specID) {
		return nil, errors.New("it has no Spec ID header, so it is damaged or holds SHA-1 digests alone")
	}
	sizes, err := digestSizes(head.data)
	if err != nil {
		return nil, fmt.Errorf("its header is %w", err)
	}
	if sizes[bank] != bank.Size() {
		return nil, fmt.Errorf("it has no %s digests", bank.Hash())
	}
	var entries []entry
	for padding := wire.Padding(data); len(r.Rest()) > padding; {
		if len(entries) == MaxEvents {
			return nil, fmt.Errorf("the event log is %w of %d events", input.ErrTooLarge, MaxEvents)
		}
		e := entry{index: r.U32(), kind: r.U32()}
		for n := r.U32(); n > 0 && r.Err() == nil; n-- {
			algorithm := Bank(r.U16())
			size, declared := sizes[algorithm]
			if !declared {
				return entries, fmt.Errorf("event %d uses hash %#x, which the header does not declare", len(entries)+1, algorithm)
			}
			if digest := r.Bytes(size); algorithm == bank {
				e.digest = digest
			}
		}
		e.data = r.Bytes(r.U32())
		if r.Err() != nil {
			return entries, fmt.Errorf("event %d is %w", len(entries)+1, r.Err())
		}
		entries = append(entries, e)
	}
	return entries, nil
}
