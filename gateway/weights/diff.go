package weights

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Differences are what sets two models apart. Each list is sorted by name.
type Differences struct {
	Tensors []Difference `json:"tensors"`
	// Metadata is from the headers of the files that hold tensors.
	Metadata []Difference `json:"metadata"`
	// Files are those that hold no tensors.
	Files []Difference `json:"files"`
}

// Same reports whether nothing differs.
func (d Differences) Same() bool { return len(d.Tensors)+len(d.Metadata)+len(d.Files) == 0 }

// A Difference is one tensor, item of metadata or file that differs.
type Difference struct {
	// Name begins with the subfolder, if any, as in "unet/conv_in.weight".
	// Where files in one folder repeat a tensor's name, it begins with the
	// file's, as in "model.fp16.safetensors:lm_head.weight". It comes from the
	// model, and may hold any characters.
	Name string `json:"name"`
	// Change is ShapeChanged if both shape and type differ.
	Change Change `json:"change"`
	// A and B describe each side for people, as in "BF16 [4096 4096]". One is
	// empty if the thing was added or removed.
	A string `json:"a,omitempty"`
	B string `json:"b,omitempty"`
	// Bytes counts the bytes that differ, if a tensor or file kept its size.
	Bytes int64 `json:"bytes,omitempty"`
}

// Diff compares two plaintext models, each a folder or one safetensors or GGUF
// file. How tensors are spread over files, and the indexes that record it, make
// no difference.
func Diff(ctx context.Context, a, b string) (Differences, error) {
	before, err := readContents(ctx, a)
	if err != nil {
		return Differences{}, err
	}
	after, err := readContents(ctx, b)
	if err != nil {
		return Differences{}, err
	}
	s := scopes{}
	for crowded := true; crowded; {
		crowded = s.widen(before) || s.widen(after)
	}
	for _, c := range []*contents{before, after} {
		for name := range c.others {
			if isShardIndex(name) && before.onlySharding(name) && after.onlySharding(name) {
				delete(before.others, name)
				delete(after.others, name)
			}
		}
	}

	var d Differences
	if d.Tensors, err = diffItems(ctx, before.tensorItems(s), after.tensorItems(s)); err != nil {
		return Differences{}, err
	}
	if d.Metadata, err = diffItems(ctx, before.metadataItems(s), after.metadataItems(s)); err != nil {
		return Differences{}, err
	}
	if d.Files, err = diffItems(ctx, before.fileItems(), after.fileItems()); err != nil {
		return Differences{}, err
	}
	return d, nil
}

// An item is a tensor, a value or a file, in the one form that Diff compares.
type item struct {
	text        string
	kind, shape string // of a tensor
	// The item's bytes, if it has any, are in file.
	file         *plainFile
	offset, size int64
}

type items map[itemKey]item

// An itemKey names an item across a whole model.
type itemKey struct{ prefix, name string }

func diffItems(ctx context.Context, before, after items) ([]Difference, error) {
	type pair struct {
		Difference
		a, b item
	}
	found, alike := []Difference{}, []pair(nil)
	for key, b := range after {
		if _, ok := before[key]; !ok {
			found = append(found, Difference{Name: key.prefix + key.name, Change: Added, B: b.text})
		}
	}
	for key, a := range before {
		b, ok := after[key]
		d := Difference{Name: key.prefix + key.name, Change: Changed, A: a.text, B: b.text}
		switch {
		case !ok:
			d.Change = Removed
		case a.shape != b.shape:
			d.Change = ShapeChanged
		case a.kind != b.kind:
			d.Change = TypeChanged
		case a.text == b.text && a.size == b.size:
			if a.size > 0 {
				alike = append(alike, pair{d, a, b})
			}
			continue
		}
		found = append(found, d)
	}
	// Reading in the order of the files is kinder to a disk.
	slices.SortFunc(alike, func(x, y pair) int {
		return cmp.Or(cmp.Compare(x.a.file.name, y.a.file.name), cmp.Compare(x.a.offset, y.a.offset))
	})
	err := each(ctx, len(alike), streams(), func(ctx context.Context, i int) (err error) {
		alike[i].Bytes, err = countDiffering(ctx, alike[i].a, alike[i].b)
		return err
	})
	for _, p := range alike {
		if p.Bytes > 0 {
			found = append(found, p.Difference)
		}
	}
	slices.SortFunc(found, func(x, y Difference) int { return cmp.Compare(x.Name, y.Name) })
	return found, err
}

// countDiffering compares the bytes of two items of one size.
func countDiffering(ctx context.Context, a, b item) (count int64, _ error) {
	fileA, err := a.file.open()
	if err != nil {
		return 0, err
	}
	defer fileA.Close()
	fileB, err := b.file.open()
	if err != nil {
		return 0, err
	}
	defer fileB.Close()
	bufA, bufB := newChunk(), newChunk()
	defer chunks.Put(bufA)
	defer chunks.Put(bufB)
	for at := int64(0); at < a.size; at += chunkBytes {
		n := min(chunkBytes, a.size-at)
		x, y := bufA[:n], bufB[:n]
		if err := cmp.Or(ctx.Err(), a.readAt(fileA, x, at), b.readAt(fileB, y, at)); err != nil {
			return 0, err
		}
		if bytes.Equal(x, y) {
			continue
		}
		for i := range x {
			if x[i] != y[i] {
				count++
			}
		}
	}
	return count, nil
}

func (it item) readAt(file io.ReaderAt, b []byte, at int64) error {
	_, err := file.ReadAt(b, it.offset+at)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", it.file.path, errSourceChanged)
	}
	return err
}
