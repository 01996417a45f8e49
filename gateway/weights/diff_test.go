package weights_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/weights"
	tt "github.com/attestgate/attestgate/gateway/weights/internal/tensors/tensorstest"
)

func u8(name, data string) tt.Tensor {
	return tt.Tensor{Name: name, Type: "U8", Number: 24, Shape: []uint64{uint64(len(data))}, Data: data}
}

func safetensors(tensors ...tt.Tensor) string { return tt.Safetensors(`{"format":"pt"}`, tensors...) }

func wantDiff(t *testing.T, a, b string, want ...string) weights.Differences {
	t.Helper()
	d, err := weights.Diff(t.Context(), a, b)
	must(t, err)
	var got []string
	for i, list := range [][]weights.Difference{d.Tensors, d.Metadata, d.Files} {
		for _, x := range list {
			got = append(got, fmt.Sprintf("%s %s %s %d", []string{"tensor", "value", "file"}[i], x.Name, x.Change, x.Bytes))
		}
	}
	if !slices.Equal(got, want) || d.Same() != (len(want) == 0) {
		t.Fatalf("got the differences %q, want %q", got, want)
	}
	return d
}

func TestDiffSafetensors(t *testing.T) {
	big, retyped, reshaped := strings.Repeat("a", 2*segment), u8("type", "ab"), u8("shape", "ab")
	a := tree{
		"model.safetensors": safetensors(u8("same", big), u8("bytes", big+"aa"), u8("gone", "a"), retyped, reshaped),
		"config.json":       "{ }", "same": "a", "gone": "", "grown": "a",
	}
	retyped.Type, reshaped.Shape = "I8", []uint64{1, 2}
	b := tree{
		shard1:        tt.Safetensors(`{"format":"np","note":"x"}`, u8("new", "a"), u8("bytes", "b"+big+"b"), retyped),
		shard2:        safetensors(reshaped, u8("same", big)),
		"config.json": "[ ]", "same": "a", "new": "", "grown": "ab",
	}
	d := wantDiff(t, a.write(t), b.write(t),
		"tensor bytes changed 2", "tensor gone removed 0", "tensor new added 0", "tensor shape shape_changed 0", "tensor type type_changed 0",
		"value format changed 0", "value note added 0",
		"file config.json changed 2", "file gone removed 0", "file grown changed 0", "file new added 0")
	if got := d.Tensors[3]; got.A != "U8 [2]" || got.B != "U8 [1 2]" {
		t.Errorf("the shapes are %q and %q", got.A, got.B)
	}
}

func TestDiffIgnoresSharding(t *testing.T) {
	x, y := u8("a", "12"), u8("b", "34")
	whole, index := tree{"model.safetensors": safetensors(x, y)}.write(t), "model.safetensors.index.json"
	split := tree{shard1: safetensors(x), shard2: safetensors(y), index: model()[index]}.write(t)
	wantDiff(t, whole, split)
	wantDiff(t, whole+"/model.safetensors", split)

	// An index that misleads the engine is more than sharding.
	tree{index: strings.Replace(model()[index], shard2, shard1, 1)}.writeTo(t, split)
	wantDiff(t, whole, split, "file "+index+" added 0")
}

func TestDiffTellsRepeatedNamesApart(t *testing.T) {
	old, changed := safetensors(u8("w", "a")), safetensors(u8("w", "b"))
	a := tree{
		"unet/m.safetensors": old, "vae/m.safetensors": old, "m.safetensors": old, "m.fp16.safetensors": old,
		"ranks/" + shard1: old, "ranks/" + shard2: old,
	}
	b := tree{
		"unet/m.safetensors": old, "vae/other.safetensors": changed, "m-00001-of-00001.safetensors": old, "m.fp16.safetensors": changed,
		"ranks/" + shard1: old, "ranks/" + shard2: changed,
	}
	wantDiff(t, a.write(t), b.write(t), "tensor m.fp16.safetensors:w changed 1", "tensor ranks/"+shard2+":w changed 1", "tensor vae/w changed 1")
}

func TestDiffGGUF(t *testing.T) {
	tokens := func(last string) string {
		return tt.Value("tokens", 9, tt.U32(8)+tt.U64(2)+tt.Counted("a")+tt.Counted(last))
	}
	part := func(n string) string { return tt.Value("split.no", 2, n+"\x00") }
	half := tt.Tensor{Name: "ffn", Number: 1, Shape: []uint64{32}, Data: noise(1, 64)}
	quantised := tt.Tensor{Name: "ffn", Number: 8, Shape: []uint64{32}, Data: noise(1, 34)}
	dir := tree{
		"a.gguf":                      tt.GGUF([]string{tokens("b")}, u8("norm", "abc"), half),
		"no-extension":                tt.GGUF([]string{tokens("c")}, quantised, u8("norm", "abd")),
		"split/a-00001-of-00002.gguf": tt.GGUF([]string{tokens("b"), part("\x00")}, half),
		"split/a-00002-of-00002.gguf": tt.GGUF([]string{part("\x01")}, u8("norm", "abc")),
	}.write(t)
	wantDiff(t, dir+"/a.gguf", dir+"/split")
	d := wantDiff(t, dir+"/a.gguf", dir+"/no-extension", "tensor ffn type_changed 0", "tensor norm changed 1", "value tokens changed 0")
	if got := d.Tensors[0]; got.A != "F16 [32]" || got.B != "Q8_0 [32]" {
		t.Errorf("the types are %q and %q", got.A, got.B)
	}
}

func TestDiffNamesBadFile(t *testing.T) {
	good := safetensors(u8("w", "abc"))
	dir := tree{
		"good.safetensors": good, "cut/m.safetensors": good[:len(good)-1], "text.gguf": "text",
		"lfs/m.safetensors": "version https://git-lfs.github.com/spec/v1\n",
	}.write(t)
	for name, want := range map[string]string{"cut": "truncated", "text.gguf": "as GGUF", "lfs": "LFS pointer", "absent": "no such file"} {
		_, err := weights.Diff(t.Context(), dir+"/good.safetensors", dir+"/"+name)
		wantError(t, err, dir+"/"+name, want)
	}
}
