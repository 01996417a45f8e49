// Package tensors reads the tables of safetensors and GGUF files.
//
// Every tensor of a table lies within the file, overlaps no other and has a
// name of its own. Tensor data is never read.
//
// # Trust
//
// A file may be hostile. Memory follows the bytes that it really has, up to the
// limits below, and never a count that it claims.
package tensors

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
)

// Limits on one file.
const (
	maxHeaderBytes = 100_000_000 // safetensors' own limit
	maxTensors     = 1 << 19
	maxValues      = 1 << 16
	maxNameBytes   = 1 << 10
	maxDimensions  = 16
	// maxShownBytes is the longest string that a Value repeats.
	maxShownBytes = 80
)

// A Table is the header of one file.
type Table struct {
	Tensors  []Tensor // in the order of their data
	Metadata []Value
}

// A Tensor says where in the file its bytes are.
type Tensor struct {
	Name, Type string
	// Shape is in the order that the file gives.
	Shape        []uint64
	Offset, Size int64
}

// A Value is one item of metadata. Text is short and printable, and is equal
// only for equal values.
type Value struct{ Key, Text string }

func showString(s string) string {
	if len(s) <= maxShownBytes {
		return strconv.Quote(s)
	}
	return fmt.Sprintf("string of %d bytes, SHA-256 %x", len(s), sha256.Sum256([]byte(s)))
}

func (t *Table) sort() {
	slices.SortStableFunc(t.Tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size))
	})
}

// finish turns offsets within the data into offsets within the file, and
// establishes the package's promise.
func (t *Table) finish(dataStart, fileSize int64) (Table, error) {
	t.sort()
	names, end, room := map[string]bool{}, int64(0), fileSize-dataStart
	for i, tensor := range t.Tensors {
		switch {
		case names[tensor.Name]:
			return Table{}, fmt.Errorf("tensor %q is listed twice", tensor.Name)
		case tensor.Offset < 0 || tensor.Size < 0 || tensor.Offset > room || tensor.Size > room-tensor.Offset:
			return Table{}, fmt.Errorf("tensor %q does not lie within the file, which may be truncated", tensor.Name)
		case tensor.Size > 0 && tensor.Offset < end:
			return Table{}, fmt.Errorf("tensor %q overlaps another", tensor.Name)
		}
		names[tensor.Name], end = true, max(end, tensor.Offset+tensor.Size)
		t.Tensors[i].Offset += dataStart
	}
	clear(names)
	for _, v := range t.Metadata {
		if names[v.Key] {
			return Table{}, fmt.Errorf("metadata %q is listed twice", v.Key)
		}
		names[v.Key] = true
	}
	return *t, nil
}
