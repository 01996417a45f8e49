package tensors

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
)

// GGUFMagic begins every GGUF file.
const GGUFMagic = "GGUF"

const (
	defaultAlignment = 32
	maxArrayDepth    = 4

	kindUint32 = 4
	kindString = 8
	kindArray  = 9
)

// kinds are GGUF's types of metadata, by number. Strings and arrays have no width.
var kinds = [...]struct {
	name  string
	width int
}{
	{"uint8", 1}, {"int8", 1}, {"uint16", 2}, {"int16", 2}, {"uint32", 4}, {"int32", 4}, {"float32", 4},
	{"bool", 1}, {"string", 0}, {"array", 0}, {"uint64", 8}, {"int64", 8}, {"float64", 8},
}

// GGUF reads the table of a little-endian GGUF file, of version 2 or 3 and of
// the given size. A tensor of an unknown type is taken to run up to the next.
func GGUF(r io.Reader, size int64) (Table, error) {
	h := &header{r: bufio.NewReader(r), limit: uint64(min(size, maxHeaderBytes)), alignment: defaultAlignment}
	if string(h.take(4)) != GGUFMagic && h.err == nil {
		return Table{}, errors.New("it does not begin with " + GGUFMagic)
	}
	if version := h.number(4); version != 2 && version != 3 {
		h.fail("it has version %d, and only the little-endian versions 2 and 3 are read", version)
	}
	tensors, values := h.number(8), h.number(8)
	if tensors > maxTensors || values > maxValues {
		h.fail("it claims %d tensors and %d values, and the limits are %d and %d", tensors, values, maxTensors, maxValues)
	}
	var t Table
	for ; values > 0 && h.err == nil; values-- {
		t.Metadata = append(t.Metadata, h.value())
	}
	for ; tensors > 0 && h.err == nil; tensors-- {
		t.Tensors = append(t.Tensors, h.tensor())
	}
	if h.err != nil {
		return Table{}, h.err
	}
	start := int64((h.at + h.alignment - 1) / h.alignment * h.alignment)
	t.sort()
	next := size - start
	for i := len(t.Tensors) - 1; i >= 0; i-- {
		tensor := &t.Tensors[i]
		if tensor.Size == unknownSize {
			tensor.Size = next - tensor.Offset
		}
		next = tensor.Offset
	}
	return t.finish(start, size)
}

// A header reads fields in order. After its first error, it yields zeros.
type header struct {
	r         *bufio.Reader
	at, limit uint64
	alignment uint64
	tee       io.Writer // if set, it gets what is read
	err       error
}

func (h *header) fail(format string, args ...any) {
	if h.err == nil {
		h.err = fmt.Errorf(format, args...)
	}
}

// has reports whether the header can hold count more items of a width.
func (h *header) has(count uint64, width int) bool {
	if count > (h.limit-h.at)/uint64(width) {
		h.fail("its header is cut short at byte %d, or is longer than %d bytes", h.at, maxHeaderBytes)
	}
	return h.err == nil
}

// take returns at most a buffer of bytes, valid until the next read.
func (h *header) take(n uint64) []byte {
	if !h.has(n, 1) {
		return nil
	}
	b, err := h.r.Peek(int(n))
	if err == nil && h.tee != nil {
		_, err = h.tee.Write(b)
	}
	if err == nil {
		_, err = h.r.Discard(len(b))
	}
	h.at, h.err = h.at+n, err
	return b
}

func (h *header) skip(count uint64, width int) {
	if !h.has(count, width) {
		return
	}
	for end := h.at + count*uint64(width); h.at < end && h.err == nil; {
		h.take(min(end-h.at, uint64(h.r.Size())))
	}
}

func (h *header) number(width int) uint64 {
	var b [8]byte
	copy(b[:], h.take(uint64(width)))
	return binary.LittleEndian.Uint64(b[:])
}

func (h *header) name() string {
	n := h.number(8)
	if n > maxNameBytes {
		h.fail("a name at byte %d is longer than %d bytes", h.at, maxNameBytes)
	}
	return string(h.take(n))
}

func (h *header) kind() uint64 {
	kind := h.number(4)
	if kind >= uint64(len(kinds)) {
		h.fail("a value at byte %d has the unknown type %d", h.at, kind)
		return 0
	}
	return kind
}

// digest returns the SHA-256 of what read consumes.
func (h *header) digest(read func()) []byte {
	sum := sha256.New()
	h.tee = sum
	read()
	h.tee = nil
	return sum.Sum(nil)
}

func (h *header) value() Value {
	v := Value{Key: h.name()}
	switch kind := h.kind(); kind {
	case kindString:
		if n := h.number(8); n <= maxShownBytes {
			v.Text = showString(string(h.take(n)))
		} else {
			v.Text = fmt.Sprintf("string of %d bytes, SHA-256 %x", n, h.digest(func() { h.skip(n, 1) }))
		}
	case kindArray:
		kind, count := h.kind(), h.number(8)
		v.Text = fmt.Sprintf("array of %d %s, SHA-256 %x", count, kinds[kind].name, h.digest(func() { h.skipItems(kind, count, 1) }))
	default:
		raw := h.number(kinds[kind].width)
		v.Text = showNumber(kinds[kind].name, kinds[kind].width, raw)
		if v.Key == "general.alignment" {
			if h.alignment = raw; kind != kindUint32 || bits.OnesCount64(raw) != 1 {
				h.fail("its alignment, %s, is not a uint32 and a power of two", v.Text)
			}
		}
	}
	return v
}

func (h *header) skipItems(kind, count uint64, depth int) {
	if width := kinds[kind].width; width > 0 {
		h.skip(count, width)
		return
	}
	if depth > maxArrayDepth {
		h.fail("arrays at byte %d nest more than %d deep", h.at, maxArrayDepth)
	}
	for ; count > 0 && h.err == nil; count-- {
		if kind == kindString {
			h.skip(h.number(8), 1)
		} else {
			h.skipItems(h.kind(), h.number(8), depth+1)
		}
	}
}

func showNumber(kind string, width int, raw uint64) string {
	switch kind {
	case "int8", "int16", "int32", "int64":
		shift := 64 - 8*width
		return fmt.Sprintf("%s %d", kind, int64(raw<<shift)>>shift)
	case "float32":
		return fmt.Sprintf("%s %v", kind, math.Float32frombits(uint32(raw)))
	case "float64":
		return fmt.Sprintf("%s %v", kind, math.Float64frombits(raw))
	case "bool":
		return fmt.Sprint(raw != 0)
	default:
		return fmt.Sprintf("%s %d", kind, raw)
	}
}

func (h *header) tensor() Tensor {
	t := Tensor{Name: h.name()}
	dimensions := h.number(4)
	if dimensions > maxDimensions {
		h.fail("tensor %q has more than %d dimensions", t.Name, maxDimensions)
	}
	for ; dimensions > 0 && h.err == nil; dimensions-- {
		t.Shape = append(t.Shape, h.number(8))
	}
	var err error
	if t.Type, t.Size, err = measure(h.number(4), t.Shape); err != nil {
		h.fail("tensor %q: %w", t.Name, err)
	}
	t.Offset = int64(h.number(8))
	return t
}
