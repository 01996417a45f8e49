// Package tensorstest writes small safetensors and GGUF files for tests.
package tensorstest

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// A Tensor has a safetensors Type or a GGUF Number.
type Tensor struct {
	Name, Type string
	Number     uint32
	Shape      []uint64
	Data       string
}

// U32 encodes a number as both formats do.
func U32(n uint32) string { return string(binary.LittleEndian.AppendUint32(nil, n)) }

// U64 encodes a number as both formats do.
func U64(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }

// Counted puts its length before a GGUF string or a safetensors header.
func Counted(s string) string { return U64(uint64(len(s))) + s }

// Safetensors returns a file whose metadata is the given JSON.
func Safetensors(metadata string, tensors ...Tensor) string {
	header, data := `{"__metadata__":`+metadata, ""
	for _, t := range tensors {
		shape := strings.ReplaceAll(fmt.Sprint(t.Shape), " ", ",")
		header += fmt.Sprintf(`,%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, t.Name, t.Type, shape, len(data), len(data)+len(t.Data))
		data += t.Data
	}
	return Counted(header+"}  ") + data
}

// Value encodes one item of GGUF metadata.
func Value(key string, kind uint32, encoded string) string { return Counted(key) + U32(kind) + encoded }

// GGUF returns a file of version 3.
func GGUF(values []string, tensors ...Tensor) string {
	pad := func(s string) string { return s + strings.Repeat("\x00", -len(s)&31) }
	header, data := "GGUF"+U32(3)+U64(uint64(len(tensors)))+U64(uint64(len(values)))+strings.Join(values, ""), ""
	for _, t := range tensors {
		header += Counted(t.Name) + U32(uint32(len(t.Shape)))
		for _, n := range t.Shape {
			header += U64(n)
		}
		header += U32(t.Number) + U64(uint64(len(data)))
		data += pad(t.Data)
	}
	return pad(header) + data
}
