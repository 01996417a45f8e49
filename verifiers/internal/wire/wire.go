// Package wire reads binary structures without ever indexing past their end.
package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/attestgate/attestgate/verifiers/input"
)

// Padding returns the number of filler bytes at the end of data. A parser that
// reads records up to the filler asks once, since asking after each record
// takes quadratic time on records that look like filler.
func Padding(data []byte) int {
	end := len(data)
	for end > 0 && input.IsPadding(data[end-1:end]) {
		end--
	}
	return len(data) - end
}

// A Reader consumes bytes in order. After the first short read every call
// returns a zero value, so a parser checks Err once.
type Reader struct {
	data   []byte
	offset int
	order  binary.ByteOrder
	err    error
}

// Little returns a Reader of little-endian data.
func Little(data []byte) *Reader { return &Reader{data: data, order: binary.LittleEndian} }

// Big returns a Reader of big-endian data.
func Big(data []byte) *Reader { return &Reader{data: data, order: binary.BigEndian} }

// Bytes returns the next n bytes, or nil if there are fewer.
func (r *Reader) Bytes(n int) []byte {
	if r.err == nil && (n < 0 || n > len(r.data)-r.offset) {
		r.err = fmt.Errorf("cut short: it needs %d bytes at offset %d and has %d", n, r.offset, len(r.data)-r.offset)
	}
	if r.err != nil {
		return nil
	}
	r.offset += n
	return r.data[r.offset-n : r.offset : r.offset]
}

// U8 returns the next byte.
func (r *Reader) U8() int {
	if b := r.Bytes(1); b != nil {
		return int(b[0])
	}
	return 0
}

// U16 returns the next two bytes as an integer.
func (r *Reader) U16() int {
	if b := r.Bytes(2); b != nil {
		return int(r.order.Uint16(b))
	}
	return 0
}

// U32 returns the next four bytes as an integer.
func (r *Reader) U32() int {
	if b := r.Bytes(4); b != nil {
		return int(r.order.Uint32(b))
	}
	return 0
}

// Read returns the bytes consumed so far.
func (r *Reader) Read() []byte { return r.data[:r.offset:r.offset] }

// Rest returns the bytes not yet consumed, or nil after an error.
func (r *Reader) Rest() []byte {
	if r.err != nil {
		return nil
	}
	return r.data[r.offset:]
}

// Err returns the first error.
func (r *Reader) Err() error { return r.err }
