package tensors_test

import (
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/weights/internal/tensors"
	tt "github.com/attestgate/attestgate/gateway/weights/internal/tensors/tensorstest"
)

type parser func(io.Reader, int64) (tensors.Table, error)

func (p parser) parse(file string) (tensors.Table, error) {
	return p(strings.NewReader(file), int64(len(file)))
}

var sample = []tt.Tensor{
	{Name: "norm", Type: "F32", Number: 0, Shape: []uint64{2}, Data: "abcdefgh"},
	{Name: "future", Type: "type_900", Number: 900, Shape: []uint64{5}, Data: strings.Repeat("f", 32)},
	{Name: "quantised", Type: "Q8_0", Number: 8, Shape: []uint64{32, 2}, Data: strings.Repeat("q", 68)},
}

var goodSafetensors = tt.Safetensors(`{"format":"pt"}`, sample...)

var goodGGUF = tt.GGUF([]string{
	tt.Value("name", 8, tt.Counted("tiny")),
	tt.Value("negative", 3, "\xfe\xff"),
	tt.Value("half", 6, tt.U32(0x3f000000)),
	tt.Value("flag", 7, "\x01"),
	tt.Value("long", 8, tt.Counted(strings.Repeat("x", 5000))),
	tt.Value("nested", 9, tt.U32(9)+tt.U64(1)+tt.U32(8)+tt.U64(2)+tt.Counted("a")+tt.Counted("b")),
}, sample...)

func TestTables(t *testing.T) {
	for _, c := range []struct {
		parser
		file   string
		values []string
	}{
		{tensors.Safetensors, goodSafetensors, []string{`"pt"`}},
		{tensors.GGUF, goodGGUF, []string{`"tiny"`, "int16 -2", "float32 0.5", "true", "string of 5000 bytes", "array of 1 array"}},
	} {
		table, err := c.parse(c.file)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.EqualFunc(table.Tensors, sample, func(got tensors.Tensor, want tt.Tensor) bool {
			return got.Name == want.Name && strings.ReplaceAll(got.Type, " ", "_") == want.Type &&
				slices.Equal(got.Shape, want.Shape) && c.file[got.Offset:][:got.Size] == want.Data
		}) {
			t.Errorf("got the tensors %v, want %v", table.Tensors, sample)
		}
		if !slices.EqualFunc(table.Metadata, c.values, func(got tensors.Value, want string) bool { return strings.HasPrefix(got.Text, want) }) {
			t.Errorf("got the metadata %v, want %v", table.Metadata, c.values)
		}
	}
}

func entry(name, offsets string) string {
	return `"` + name + `":{"dtype":"U8","shape":[2],"data_offsets":` + offsets + `}`
}

// These map part of an error to a file that must get it.
var badSafetensors = map[string]string{
	"too short":         "abc",
	"claims":            tt.U64(1<<63) + "{}",
	"not a JSON object": tt.Counted("[]"),
	"more data":         tt.Counted("{}{}"),
	"truncated":         goodSafetensors[:len(goodSafetensors)-1],
	"twice":             tt.Counted("{"+entry("a", "[0,2]")+","+entry("a", "[2,4]")+"}") + "abcd",
	"overlaps":          tt.Counted("{"+entry("a", "[0,2]")+","+entry("b", "[1,3]")+"}") + "abcd",
	"start and an end":  tt.Counted("{"+entry("a", "[2,0]")+"}") + "ab",
	"dtype":             tt.Counted(`{"a":{}}`),
	"dimensions":        tt.Safetensors("null", tt.Tensor{Type: "U8", Shape: make([]uint64, 17)}),
	"entry is longer":   tt.Safetensors("null", tt.Tensor{Type: "U8", Shape: make([]uint64, 3000)}),
	"a name of over":    tt.Counted("{" + entry(strings.Repeat("a", 1025), "[0,0]") + "}"),
}

var badGGUF = map[string]string{
	"does not begin":  "GGML" + goodGGUF[4:],
	"version 1":       "GGUF" + tt.U32(1),
	"claims":          "GGUF" + tt.U32(3) + tt.U64(1<<60) + tt.U64(0),
	"cut short":       tt.GGUF([]string{tt.Value("a", 9, tt.U32(10)+tt.U64(1<<61))}),
	"truncated":       goodGGUF[:len(goodGGUF)-40],
	"unknown type 13": tt.GGUF([]string{tt.Value("a", 13, "")}),
	"nest":            tt.GGUF([]string{tt.Value("a", 9, strings.Repeat(tt.U32(9)+tt.U64(1), 9))}),
	"alignment":       tt.GGUF([]string{tt.Value("general.alignment", 4, tt.U32(0))}),
	"a name":          tt.GGUF([]string{tt.U64(1 << 40)}),
	`"a" is listed`:   tt.GGUF([]string{tt.Value("a", 0, "1"), tt.Value("a", 0, "2")}),
	"too large":       tt.GGUF(nil, tt.Tensor{Shape: []uint64{1 << 40, 1 << 40}}),
	"whole blocks":    tt.GGUF(nil, tt.Tensor{Number: 8, Shape: []uint64{31}}),
	"dimensions":      tt.GGUF(nil, tt.Tensor{Shape: make([]uint64, 17)}),
}

func TestBadFiles(t *testing.T) {
	check := func(p parser, cases map[string]string) {
		for want, file := range cases {
			if _, err := p.parse(file); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got the error %v, want one with %q", err, want)
			}
		}
	}
	check(tensors.Safetensors, badSafetensors)
	check(tensors.GGUF, badGGUF)
}

func fuzz(f *testing.F, p parser, good string, bad map[string]string) {
	f.Add(good)
	for file := range maps.Values(bad) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		table, err := p.parse(file)
		if err != nil {
			return
		}
		names, end := map[string]bool{}, int64(0)
		for _, x := range table.Tensors {
			if names[x.Name] || x.Size < 0 || x.Size > 0 && x.Offset < end || x.Size > int64(len(file))-x.Offset {
				t.Fatalf("accepted %+v after byte %d, in a file of %d", x, end, len(file))
			}
			names[x.Name], end = true, max(end, x.Offset+x.Size)
		}
	})
}

func FuzzSafetensors(f *testing.F) { fuzz(f, tensors.Safetensors, goodSafetensors, badSafetensors) }

func FuzzGGUF(f *testing.F) { fuzz(f, tensors.GGUF, goodGGUF, badGGUF) }
