package weights

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/gateway/weights/internal/tensors"
)

const (
	lfsPointer         = "version https://git-lfs.github.com/spec/"
	maxLFSPointerBytes = 1 << 10
	maxShardIndexBytes = 128 << 20
)

// shardName splits a name such as model-00001-of-00008.safetensors.
var shardName = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5,6})(\.\w+)$`)

// checkComplete refuses what is plainly not a whole model. It is far cheaper to
// learn that here than from an engine on a node.
func (l *listing) checkComplete() error {
	for _, f := range l.files {
		head, err := f.head()
		if err != nil {
			return err
		}
		if len(l.folders) == 0 && !strings.HasPrefix(head, tensors.GGUFMagic) {
			return fmt.Errorf("%s is not a GGUF file; to seal another kind of model, name its folder", f.path)
		}
		if err := l.checkShards(f); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
	}
	inFolder := func(dir string) bool {
		return slices.ContainsFunc(l.files, func(f plainFile) bool { return strings.HasPrefix(f.name, dir) })
	}
	if inFolder("blobs/") && inFolder("snapshots/") {
		return errors.New("the source is a repository in Hugging Face's cache; name one of the folders under its snapshots")
	}
	return nil
}

// head returns the first bytes of a file, and refuses a Git LFS pointer.
func (f plainFile) head() (string, error) {
	data, err := f.read(int64(len(lfsPointer)))
	if err == nil && f.size < maxLFSPointerBytes && string(data) == lfsPointer {
		err = fmt.Errorf("%s is a Git LFS pointer, not the file itself; run `git lfs pull`, or remove it", f.path)
	}
	return string(data), err
}

func (f plainFile) read(limit int64) ([]byte, error) {
	file, err := f.open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// checkShards looks for the files that an index, or a part of a split GGUF, names.
func (l *listing) checkShards(f plainFile) error {
	if part := shardName.FindStringSubmatch(f.name); part != nil && part[4] == ".gguf" {
		count, err := strconv.Atoi(part[3])
		if err != nil {
			return err
		}
		for i := 1; i <= count; i++ {
			name := fmt.Sprintf("%s-%05d-of-%s.gguf", part[1], i, part[3])
			if _, ok := l.find(name); !ok {
				return fmt.Errorf("it is part of a split GGUF, and %q is missing; seal a folder with every part", name)
			}
		}
	}
	if !isShardIndex(f.name) {
		return nil
	}
	shards, err := readShardIndex(f)
	if err != nil {
		return err
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(shards))) {
		if _, ok := l.find(shard); !ok {
			return fmt.Errorf("it names the shard %.300q, which is missing", shard)
		}
	}
	return nil
}

// isShardIndex also matches a variant, such as model.safetensors.index.fp16.json.
func isShardIndex(name string) bool {
	return strings.Contains(path.Base(name), ".safetensors.index.") && path.Ext(name) == ".json"
}

// A shardIndex gives, for each tensor, the name in the model of the file that holds it.
type shardIndex map[string]string

func readShardIndex(f plainFile) (shardIndex, error) {
	if f.size > maxShardIndexBytes {
		return nil, fmt.Errorf("it is larger than %s, the limit for an index of shards", byteCount(maxShardIndexBytes))
	}
	data, err := f.read(maxShardIndexBytes)
	if err != nil {
		return nil, err
	}
	var content struct {
		Shards shardIndex `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &content); err != nil {
		return nil, fmt.Errorf("it is not an index of shards: %w", err)
	}
	for tensor, shard := range content.Shards {
		content.Shards[tensor] = path.Join(path.Dir(f.name), shard)
	}
	return content.Shards, nil
}
