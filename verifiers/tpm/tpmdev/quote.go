package tpmdev

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/google/go-tpm/tpm2"

	"github.com/attestgate/attestgate/verifiers"
)

const (
	pcrCount = 24
	// maxQuotes bounds the attempts on a machine whose PCRs keep moving.
	maxQuotes = 8
)

func selection(indexes []uint) tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(indexes...)}}}
}

// Quote quotes every SHA-256 PCR with ak, and adds the event log at logPath if
// there is one. A quote holds only a digest of the PCRs, so if one moves between
// the quote and the reading of its value, Quote quotes again.
func (c *Conn) Quote(ak Key, nonce []byte, logPath string) (verifiers.TPMEvidence, error) {
	all := make([]uint, pcrCount)
	for i := range all {
		all[i] = uint(i)
	}
	for range maxQuotes {
		quote, err := tpm2.Quote{
			SignHandle: ak.handle, QualifyingData: tpm2.TPM2BData{Buffer: nonce},
			InScheme: tpm2.TPMTSigScheme{Scheme: tpm2.TPMAlgNull}, PCRSelect: selection(all),
		}.Execute(c.tpm)
		if errors.Is(err, tpm2.TPMRCSize) {
			return verifiers.TPMEvidence{}, fmt.Errorf("the TPM does not take a nonce of %d bytes; use 32", len(nonce))
		} else if err != nil {
			return verifiers.TPMEvidence{}, fmt.Errorf("quoting: %w", err)
		}
		values, digest, err := c.readPCRs(all)
		if err != nil {
			return verifiers.TPMEvidence{}, err
		}
		// The digest is the last field of what the TPM signed.
		if !bytes.HasSuffix(quote.Quoted.Bytes(), digest) {
			continue
		}
		piece := verifiers.TPMEvidence{Quote: quote.Quoted.Bytes(), Signature: tpm2.Marshal(quote.Signature), PCRs: values, AK: ak.public.Bytes()}
		if piece.EventLog, err = os.ReadFile(logPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return piece, fmt.Errorf("the event log: %w", err)
		}
		return piece, nil
	}
	return verifiers.TPMEvidence{}, fmt.Errorf("the PCRs changed during each of %d quotes", maxQuotes)
}

// readPCRs returns the values and their digest. A TPM returns at most eight at
// a time.
func (c *Conn) readPCRs(indexes []uint) ([]verifiers.PCRValue, []byte, error) {
	var values []verifiers.PCRValue
	h := sha256.New()
	for chunk := range slices.Chunk(indexes, 8) {
		read, err := tpm2.PCRRead{PCRSelectionIn: selection(chunk)}.Execute(c.tpm)
		if err != nil {
			return nil, nil, fmt.Errorf("reading PCRs: %w", err)
		}
		if len(read.PCRValues.Digests) != len(chunk) {
			return nil, nil, errors.New("the TPM's SHA-256 bank is not active; turn it on in the firmware's settings")
		}
		for i, digest := range read.PCRValues.Digests {
			values = append(values, verifiers.PCRValue{Bank: uint16(tpm2.TPMAlgSHA256), Index: int(chunk[i]), Value: digest.Buffer})
			h.Write(digest.Buffer)
		}
	}
	return values, h.Sum(nil), nil
}

// ReadPCR returns one PCR of the SHA-256 bank.
func (c *Conn) ReadPCR(index uint) ([]byte, error) {
	values, _, err := c.readPCRs([]uint{index})
	if err != nil {
		return nil, err
	}
	return values[0].Value, nil
}

// ExtendPCR extends one PCR of the SHA-256 bank, which nothing but a reboot undoes.
func (c *Conn) ExtendPCR(index uint, digest [sha256.Size]byte) error {
	_, err := tpm2.PCRExtend{
		PCRHandle: tpm2.AuthHandle{Handle: tpm2.TPMHandle(index), Auth: tpm2.PasswordAuth(nil)},
		Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest[:]}}},
	}.Execute(c.tpm)
	if err != nil {
		return fmt.Errorf("extending PCR %d: %w", index, err)
	}
	return nil
}
