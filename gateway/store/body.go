package store

import (
	"errors"
	"fmt"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// A body is its format in one byte, then a Zstandard frame of a batch's records as a
// CBOR array of byte strings.
const (
	bodyFormat = 1
	maxBody    = 2 * receipt.MaxBatch * receipt.MaxRecord
)

var (
	encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		// The batch's root is a better checksum than the frame's.
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<16), zstd.WithNoEntropyCompression(true))
	})
	decoder = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBody)) })
)

func compress(records [][]byte) ([]byte, error) {
	plain, err := cbor.Marshal(records)
	e, encoderErr := encoder()
	if err := errors.Join(err, encoderErr); err != nil {
		return nil, err
	}
	return e.EncodeAll(plain, []byte{bodyFormat}), nil
}

func decompress(body []byte) (records [][]byte, err error) {
	d, err := decoder()
	if err != nil {
		return nil, err
	}
	if len(body) == 0 || body[0] != bodyFormat {
		return nil, fmt.Errorf("its records are not in format %d", bodyFormat)
	}
	plain, err := d.DecodeAll(body[1:], nil)
	if err == nil {
		err = cbor.Unmarshal(plain, &records)
	}
	if err != nil {
		return nil, fmt.Errorf("its records cannot be read: %w", err)
	}
	return records, nil
}
