package testenv

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
)

// NodeModule returns the path of node, which must be able to load an npm package.
func NodeModule(t testing.TB, name string) string {
	t.Helper()
	node := Program(t, "node")
	if exec.CommandContext(t.Context(), node, "-e", "require(process.argv[1])", name).Run() != nil {
		missing(t, "this test needs the npm package %s in $NODE_PATH", name)
	}
	return node
}

// gguf builds the parts of a GGUF file, version 3.
type gguf struct {
	metadata, index, data []byte
	keys, tensors         uint64
}

// The types of metadata.
const ggufUint32, ggufInt32, ggufFloat32, ggufString, ggufArray = 4, 5, 6, 8, 9

var le = binary.LittleEndian

func ggufText(to []byte, s string) []byte { return append(le.AppendUint64(to, uint64(len(s))), s...) }

func ggufList(kind uint32, length int, items []byte) []byte {
	return append(le.AppendUint64(le.AppendUint32(nil, kind), uint64(length)), items...)
}

func (g *gguf) set(key string, kind uint32, value []byte) {
	g.metadata = append(le.AppendUint32(ggufText(g.metadata, key), kind), value...)
	g.keys++
}

// tensor adds a matrix of 32-bit floats, or with no rows a vector. Its rows must
// fill whole blocks of 32 bytes.
func (g *gguf) tensor(name string, columns, rows int, value func(row, column int) float64) {
	g.index = ggufText(g.index, name+".weight")
	if rows == 0 {
		g.index = le.AppendUint64(le.AppendUint32(g.index, 1), uint64(columns))
	} else {
		g.index = le.AppendUint64(le.AppendUint64(le.AppendUint32(g.index, 2), uint64(columns)), uint64(rows))
	}
	g.index = le.AppendUint64(le.AppendUint32(g.index, 0), uint64(len(g.data)))
	for i := range columns * max(rows, 1) {
		g.data = le.AppendUint32(g.data, math.Float32bits(float32(value(i/columns, i%columns))))
	}
	g.tensors++
}

// WriteTinyModel writes a one-layer Llama with random weights that llama-server can
// run. At temperature 0 it writes single letters until max_tokens.
func WriteTinyModel(t testing.TB, path string, seed uint64) {
	t.Helper()
	const width, firstWord, vocabulary = 64, 3 + 256, 3 + 256 + 26
	const normal, unknown, control, rawByte = 1, 2, 3, 6
	g := &gguf{}
	g.set("general.architecture", ggufString, ggufText(nil, "llama"))
	g.set("tokenizer.ggml.model", ggufString, ggufText(nil, "llama"))
	g.set("tokenizer.chat_template", ggufString, ggufText(nil, "{% for message in messages %}{{ message.content }} {% endfor %}"))
	g.set("llama.attention.layer_norm_rms_epsilon", ggufFloat32, le.AppendUint32(nil, math.Float32bits(1e-6)))
	for _, size := range []struct {
		key   string
		value uint32
	}{{"context_length", 4096}, {"embedding_length", width}, {"feed_forward_length", width}, {"block_count", 1}, {"attention.head_count", 1}} {
		g.set("llama."+size.key, ggufUint32, le.AppendUint32(nil, size.value))
	}
	var texts, kinds []byte
	add := func(text string, kind uint32) { texts, kinds = ggufText(texts, text), le.AppendUint32(kinds, kind) }
	add("<unk>", unknown)
	add("<s>", control)
	add("</s>", control)
	for b := range 256 {
		add(fmt.Sprintf("<0x%02X>", b), rawByte)
	}
	for letter := 'a'; letter <= 'z'; letter++ {
		add("▁"+string(letter), normal)
	}
	g.set("tokenizer.ggml.tokens", ggufArray, ggufList(ggufString, vocabulary, texts))
	g.set("tokenizer.ggml.token_type", ggufArray, ggufList(ggufInt32, vocabulary, kinds))

	random := rand.New(rand.NewPCG(seed, 0))
	noise := func(int, int) float64 { return random.NormFloat64() / 4 }
	g.tensor("token_embd", width, vocabulary, noise)
	// Letters come in pairs of opposite sign, so one always scores above the zero of
	// every other token.
	g.tensor("output", width, vocabulary, func(token, column int) float64 {
		if letter := token - firstWord; letter >= 0 && column == letter/2 {
			return float64(1 - 2*(letter%2))
		}
		return 0
	})
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		g.tensor(name, width, 0, func(int, int) float64 { return 1 })
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		g.tensor("blk.0."+name, width, width, noise)
	}

	file := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte("GGUF"), 3), g.tensors), g.keys)
	file = append(append(file, g.metadata...), g.index...)
	file = append(append(file, make([]byte, -len(file)&31)...), g.data...)
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
}
