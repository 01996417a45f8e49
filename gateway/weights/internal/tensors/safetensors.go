package tensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	lengthBytes   = 8
	maxEntryBytes = 4 << 10
	maxTypeBytes  = 32
)

// Safetensors reads the table of a safetensors file of the given size.
func Safetensors(r io.Reader, size int64) (Table, error) {
	var length uint64
	if size < lengthBytes {
		return Table{}, errors.New("it is too short for a header")
	}
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return Table{}, err
	}
	if length > uint64(size-lengthBytes) || length > maxHeaderBytes {
		return Table{}, fmt.Errorf("its header claims %d bytes; the file has %d, and the limit is %d", length, size, maxHeaderBytes)
	}
	var t Table
	d := json.NewDecoder(io.LimitReader(r, int64(length)))
	err := eachMember(d, maxTensors, func(name string) error {
		if name == "__metadata__" {
			return t.readMetadata(d)
		}
		return t.readEntry(d, name)
	})
	if err != nil {
		return Table{}, fmt.Errorf("its header: %w", err)
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return Table{}, errors.New("its header has more data after the JSON")
	}
	return t.finish(lengthBytes+int64(length), size)
}

// eachMember walks a JSON object, or null; read must consume each member's value.
func eachMember(d *json.Decoder, limit int, read func(name string) error) error {
	switch open, err := d.Token(); {
	case err != nil:
		return err
	case open == nil:
		return nil
	case open != json.Delim('{'):
		return errors.New("it is not a JSON object")
	}
	for n := 0; d.More(); n++ {
		token, err := d.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string) // the decoder allows no other key
		if n == limit || len(name) > maxNameBytes {
			return fmt.Errorf("it has over %d entries, or a name of over %d bytes", limit, maxNameBytes)
		}
		if err := read(name); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	_, err := d.Token()
	return err
}

func (t *Table) readMetadata(d *json.Decoder) error {
	return eachMember(d, maxValues-len(t.Metadata), func(key string) error {
		var value string
		err := d.Decode(&value)
		t.Metadata = append(t.Metadata, Value{key, showString(value)})
		return err
	})
}

func (t *Table) readEntry(d *json.Decoder, name string) error {
	var raw json.RawMessage
	if err := d.Decode(&raw); err != nil {
		return err
	}
	if len(raw) > maxEntryBytes {
		return fmt.Errorf("its entry is longer than %d bytes", maxEntryBytes)
	}
	var e struct {
		Type    string   `json:"dtype"`
		Shape   []uint64 `json:"shape"`
		Offsets []int64  `json:"data_offsets"`
	}
	if err := json.Unmarshal(raw, &e); err != nil {
		return err
	}
	notInType := func(c rune) bool { return c <= ' ' || c > '~' }
	switch {
	case e.Type == "" || len(e.Type) > maxTypeBytes || strings.ContainsFunc(e.Type, notInType):
		return errors.New("it has no valid dtype")
	case len(e.Shape) > maxDimensions:
		return fmt.Errorf("it has more than %d dimensions", maxDimensions)
	case len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0]:
		return errors.New("its data_offsets are not a start and an end")
	}
	t.Tensors = append(t.Tensors, Tensor{name, e.Type, e.Shape, e.Offsets[0], e.Offsets[1] - e.Offsets[0]})
	return nil
}
