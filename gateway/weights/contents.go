package weights

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/gateway/weights/internal/tensors"
)

// maxModelEntries bounds the tensors and metadata of one model that Diff holds.
const maxModelEntries = 1 << 21

// contents are a model's files, split into those with tensors and the rest.
type contents struct {
	shards []shard
	others map[string]plainFile
}

// A shard is one safetensors or GGUF file.
type shard struct {
	plainFile
	tensors.Table
}

func readContents(ctx context.Context, source string) (*contents, error) {
	l, err := scan(ctx, source)
	if err != nil {
		return nil, err
	}
	c, entries := &contents{others: map[string]plainFile{}}, 0
	for _, f := range l.files {
		if ext := path.Ext(f.name); ext != ".safetensors" && ext != ".gguf" && len(l.folders) > 0 {
			c.others[f.name] = f
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		table, err := readTable(f)
		if err != nil {
			return nil, err
		}
		if entries += len(table.Tensors) + len(table.Metadata); entries > maxModelEntries {
			return nil, fmt.Errorf("%s has more than %d tensors and items of metadata", source, maxModelEntries)
		}
		c.shards = append(c.shards, shard{f, table})
	}
	return c, nil
}

func readTable(f plainFile) (tensors.Table, error) {
	head, err := f.head()
	if err != nil {
		return tensors.Table{}, err
	}
	parse, kind := tensors.Safetensors, "safetensors"
	if strings.HasPrefix(head, tensors.GGUFMagic) || path.Ext(f.name) == ".gguf" {
		parse, kind = tensors.GGUF, "GGUF"
	}
	file, err := f.open()
	if err != nil {
		return tensors.Table{}, err
	}
	defer file.Close()
	table, err := parse(file, f.size)
	if err != nil {
		return tensors.Table{}, fmt.Errorf("%s cannot be read as %s: %w", f.path, kind, err)
	}
	return table, nil
}

// onlySharding reports whether a file is absent, or is an index that says just
// what the shards themselves say.
func (c *contents) onlySharding(name string) bool {
	f, ok := c.others[name]
	if !ok {
		return true
	}
	index, err := readShardIndex(f)
	if err != nil {
		return false
	}
	named, listed := map[string]bool{}, 0
	for _, file := range index {
		named[file] = true
	}
	for _, s := range c.shards {
		if !named[s.name] {
			continue
		}
		if slices.ContainsFunc(s.Tensors, func(t tensors.Tensor) bool { return index[t.Name] != s.name }) {
			return false
		}
		listed += len(s.Tensors)
	}
	return listed > 0 && listed == len(index)
}

// A scope is how much of a file's name goes into the names of its tensors.
type scope int

const (
	byFolder scope = iota
	bySeries       // model-00001-of-00002.gguf counts as model.gguf
	byFile
)

func (s scope) prefix(file string) string {
	if s == byFolder {
		dir, _ := path.Split(file)
		return dir
	}
	if part := shardName.FindStringSubmatch(file); part != nil && s == bySeries {
		file = part[1] + part[4]
	}
	return file + ":"
}

// scopes holds, for each folder, the least scope that tells its tensors apart.
type scopes map[string]scope

func (s scopes) prefix(file string) string { return s[path.Dir(file)].prefix(file) }

// widen raises the scope of each folder in which two tensors share a name, and
// reports whether there was one.
func (s scopes) widen(c *contents) bool {
	seen, crowded := map[itemKey]bool{}, map[string]bool{}
	for _, shard := range c.shards {
		prefix, dir := s.prefix(shard.name), path.Dir(shard.name)
		for _, t := range shard.Tensors {
			key := itemKey{prefix, t.Name}
			if seen[key] && s[dir] < byFile {
				crowded[dir] = true
			}
			seen[key] = true
		}
	}
	for dir := range crowded {
		s[dir]++
	}
	return len(crowded) > 0
}

func (c *contents) tensorItems(s scopes) items {
	all := items{}
	for i, shard := range c.shards {
		prefix := s.prefix(shard.name)
		for _, t := range shard.Tensors {
			shape := fmt.Sprint(t.Shape)
			all[itemKey{prefix, t.Name}] = item{t.Type + " " + shape, t.Type, shape, &c.shards[i].plainFile, t.Offset, t.Size}
		}
	}
	return all
}

// metadataItems gives each key its distinct values over all shards.
func (c *contents) metadataItems(s scopes) items {
	values := map[itemKey][]string{}
	for _, shard := range c.shards {
		prefix := s.prefix(shard.name)
		for _, v := range shard.Metadata {
			if v.Key != "split.no" && v.Key != "split.count" && v.Key != "split.tensors.count" {
				key := itemKey{prefix, v.Key}
				values[key] = append(values[key], v.Text)
			}
		}
	}
	all := items{}
	for key, texts := range values {
		slices.Sort(texts)
		all[key] = item{text: strings.Join(slices.Compact(texts), ", ")}
	}
	return all
}

func (c *contents) fileItems() items {
	all := items{}
	for name, f := range c.others {
		all[itemKey{name: name}] = item{text: fmt.Sprintf("%d bytes", f.size), file: &f, size: f.size}
	}
	return all
}
