package weights

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/attestgate/attestgate/gateway/weights/internal/stage"
)

// format is the version of the manifest and of the sealed folder.
const format = 1

// Limits on a manifest.
const (
	maxFiles        = 10_000
	maxNameBytes    = 1024
	maxPartBytes    = 240 // leaves room for sealedSuffix in a file name
	maxTotalBytes   = 1 << 46
	maxManifestJSON = 2 << 20
)

// A Manifest lists a model's files.
type Manifest struct {
	Format int    `json:"format"`
	Files  []File `json:"files"`
}

// A File is one plaintext file of a model.
type File struct {
	// Name is the path within the model's folder, with forward slashes.
	Name string `json:"name"`
	Size int64  `json:"size"`
	// SHA256 is in lower-case hex.
	SHA256 string `json:"sha256"`
}

// Digest returns the model's identity: the SHA-256 of the manifest's canonical
// encoding, in hex. It does not depend on the order of the files, and means
// something only for a manifest that passes [Manifest.Check].
func (m Manifest) Digest() string {
	h := sha256.New()
	fmt.Fprintf(h, "attestgate manifest %d\n", m.Format)
	for _, f := range slices.SortedFunc(slices.Values(m.Files), func(a, b File) int { return cmp.Compare(a.Name, b.Name) }) {
		fmt.Fprintf(h, "%s %d %s\n", f.SHA256, f.Size, f.Name)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Check refuses a manifest that cannot be laid out within one folder, or that
// is past the format's limits.
func (m Manifest) Check() error {
	switch {
	case m.Format != format:
		return fmt.Errorf("the manifest has format %d, and this release reads format %d", m.Format, format)
	case len(m.Files) == 0:
		return errors.New("the manifest lists no files")
	case len(m.Files) > maxFiles:
		return fmt.Errorf("the manifest lists %d files, and the limit is %d", len(m.Files), maxFiles)
	}
	var total int64
	for _, f := range m.Files {
		if err := f.check(); err != nil {
			return fmt.Errorf("file %.300q: %w", f.Name, err)
		}
		if f.Size > maxTotalBytes-total {
			return fmt.Errorf("file %q: it takes the model past the limit of %s", f.Name, byteCount(maxTotalBytes))
		}
		total += f.Size
	}
	encoded, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if len(encoded) > maxManifestJSON {
		return fmt.Errorf("the manifest is %d bytes of JSON, and the limit is %d", len(encoded), maxManifestJSON)
	}
	return m.checkLayout()
}

func (f File) check() error {
	switch {
	case len(f.Name) > maxNameBytes:
		return fmt.Errorf("its name is longer than %d bytes", maxNameBytes)
	case !utf8.ValidString(f.Name) || strings.ContainsFunc(f.Name, unicode.IsControl) || strings.Contains(f.Name, `\`):
		return errors.New("its name must be UTF-8, with no control character or backslash")
	case path.IsAbs(f.Name) || slices.Contains(strings.Split(f.Name, "/"), ".."):
		return errors.New("its path leaves the folder")
	case !fs.ValidPath(f.Name) || f.Name == ".":
		return errors.New(`its path has a part that is empty or "."`)
	case f.Size < 0:
		return errors.New("its size is negative")
	case len(f.SHA256) != 2*sha256.Size || strings.Trim(f.SHA256, "0123456789abcdef") != "":
		return errors.New("its SHA-256 is not 64 lower-case hex digits")
	}
	for part := range strings.SplitSeq(f.Name, "/") {
		if len(part) > maxPartBytes {
			return fmt.Errorf("a part of its path is longer than %d bytes", maxPartBytes)
		}
		if strings.HasSuffix(part, stage.Partial) {
			return fmt.Errorf("a name that ends in %s is reserved for unfinished work", stage.Partial)
		}
	}
	return nil
}

// checkLayout finds names that collide, in the opened folder or the sealed one.
func (m Manifest) checkLayout() error {
	files := make(map[string]bool, len(m.Files))
	for _, f := range m.Files {
		if files[f.Name] {
			return fmt.Errorf("file %q: it is listed twice", f.Name)
		}
		files[f.Name] = true
	}
	for _, f := range m.Files {
		for i, c := range f.Name {
			if c != '/' {
				continue
			}
			dir := f.Name[:i]
			if files[dir] {
				return fmt.Errorf("file %q: it is also the folder of %q", dir, f.Name)
			}
			if plain, ok := strings.CutSuffix(dir, sealedSuffix); ok && files[plain] || dir == indexName {
				return fmt.Errorf("file %q: its folder %q has the name of a file in the sealed folder", f.Name, dir)
			}
		}
	}
	return nil
}

func (m Manifest) size() (total int64) {
	for _, f := range m.Files {
		total += f.Size
	}
	return total
}

// largestFirst orders work so that no large file is left to run alone at the end.
func (m Manifest) largestFirst() []File {
	return slices.SortedStableFunc(slices.Values(m.Files), func(a, b File) int { return cmp.Compare(b.Size, a.Size) })
}
