package usage

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func (f Figures) String() string {
	text := f.Model
	for _, n := range []*uint64{f.Prompt, f.Output} {
		if n == nil {
			text += " -"
		} else {
			text += fmt.Sprint(" ", *n)
		}
	}
	return strings.TrimSpace(text)
}

func scan(data []byte, step int) Figures {
	var d Document
	for part := range slices.Chunk(data, step) {
		d.Scan(part)
	}
	return d.Figures()
}

var documents = []struct{ name, reply, want string }{
	{"chat", `{"model":"m","choices":[{"message":{"content":"hi"}}],"usage":{"prompt_tokens":3,"completion_tokens":0}}`, "m 3 0"},
	{"embeddings", `{"data":[` + strings.Repeat(`{"embedding":[0.5,1]},`, 9000) + `{}], "model": "e", "usage": {"prompt_tokens": 8, "total_tokens": 8}}`, "e 8 -"},
	{"responses", `{"usage":{"input_tokens":4,"output_tokens":6},"output":"` + strings.Repeat(`\"}`, 3000) + `"}`, "4 6"},
	{"messages", `{"usage":{"input_tokens":1,"cache_read_input_tokens":18,"output_tokens":2}}`, "19 2"},
	{"llama-server", `{"model":"m","tokens_predicted":1,"tokens_evaluated":3}`, "m 3 1"},
	{"usage in the text", `{"text":"\"usage\":{\"prompt_tokens\":9}","choices":[{"usage":{"prompt_tokens":9}}]}`, "- -"},
	{"not counts", `{"model":7,"usage":{"prompt_tokens":-1,"completion_tokens":"5"}}`, "- -"},
	{"null", `{"usage":{"prompt_tokens":2,"completion_tokens":null}}`, "2 -"},
	{"cut short", `{"usage":{"prompt_tokens":2},"choices":[`, "- -"},
}

func TestDocuments(t *testing.T) {
	for _, c := range documents {
		for _, step := range []int{1, 1 << 20} {
			if got := scan([]byte(c.reply), step).String(); got != c.want {
				t.Errorf("%s: got %q, want %q", c.name, got, c.want)
			}
		}
	}
}

func FuzzDocument(f *testing.F) {
	for _, c := range documents {
		f.Add([]byte(c.reply[:min(len(c.reply), 200)]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got := scan(data, 3)
		if _, ok := parseObject(data); ok && len(data) < maxMember && got.String() != parse(data).String() {
			t.Errorf("scanning gives %v, and parsing %v", got, parse(data))
		}
	})
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func pass(s *Stream, data []byte, step int) (out []byte) {
	for part := range slices.Chunk(data, step) {
		out = append(out, s.Pass(part)...)
	}
	return append(out, s.End()...)
}

const (
	token  = `{"model":"m","choices":[{"text":"\"usage\":{","finish_reason":null}],"usage":null}`
	finish = `{"choices":[{"finish_reason":"stop"}]`
	counts = `"usage":{"prompt_tokens":3,"completion_tokens":5}`
	last   = `{"choices":[],` + counts
)

// In each, asked is what an engine sends when asked for usage, and unasked what it
// sends otherwise, if that differs.
var streams = []struct{ name, asked, unasked, want string }{
	{"SGLang", events(token, finish+`}`, last+`}`, "[DONE]"), events(token, finish+`}`, "[DONE]"), "m 3 5"},
	{"SGLang's extras", events(token, finish+`}`, `{"choices":[],"sglext":{}}`, last+`}`), events(token, finish+`}`, `{"choices":[],"sglext":{}}`), "m 3 5"},
	{"vLLM", events(token, finish+`}`, last+`,"system_fingerprint":"v"}`, "[DONE]"), events(token, finish+`,"system_fingerprint":"v"}`, "[DONE]"), "m 3 5"},
	{"vLLM's running totals", events(`{"choices":[{}],"usage":{"completion_tokens":1}}`, last+`}`, "[DONE]"), "", "3 5"},
	{"llama-server's chat", events(token, finish+`}`, last+`,"timings":{"a":1}}`, "[DONE]"), events(token, finish+`,"timings":{"a":1}}`, "[DONE]"), "m 3 5"},
	{"llama-server's completions", events(token, finish+`,`+counts+`}`, "[DONE]"), "", "m 3 5"},
	{"llama-server's own", events(`{"tokens_predicted":1,"tokens_evaluated":3}`, `{"model":"m","tokens_predicted":2,"tokens_evaluated":3}`), "", "m 3 2"},
	{"responses", "event: response.completed\n" + events(`{"response":{"model":"m","usage":{"input_tokens":4,"output_tokens":1}}}`), "", "m 4 1"},
	{"messages", events(`{"message":{"usage":{"input_tokens":4,"output_tokens":0}}}`, `{"usage":{"output_tokens":9}}`), "", "4 9"},
	{"messages cut short", events(`{"message":{"usage":{"input_tokens":4,"output_tokens":0}}}`), "", "4 -"},
	{"an engine that ignores it", ": ping\n\n" + events(token, finish+`}`), "", "m - -"},
	{"cut short", events(token) + `data: {"choices":[],"usage":{"prompt_tokens":3`, "", "m - -"},
	{"spaces", `data:{"choices": [ ], "usage": {"prompt_tokens": 1}}` + "\n\n" + events("[DONE]"), events("[DONE]"), "1 -"},
}

func TestStreams(t *testing.T) {
	for _, c := range streams {
		for _, newline := range []string{"\n", "\r\n"} {
			for _, step := range []int{1, 7, 1 << 20} {
				for _, hide := range []bool{false, true} {
					s, want := &Stream{Hide: hide}, c.asked
					if hide && c.unasked != "" {
						want = c.unasked
					}
					got := pass(s, []byte(strings.ReplaceAll(c.asked, "\n", newline)), step)
					if string(got) != strings.ReplaceAll(want, "\n", newline) || s.Figures().String() != c.want {
						t.Fatalf("%s, hide %v, step %d: %v from %q", c.name, hide, step, s.Figures(), got)
					}
				}
			}
		}
	}
}

func TestTokensAreNeitherHeldNorParsed(t *testing.T) {
	s, event := &Stream{Hide: true}, []byte(events(token))
	s.Pass(event)
	if allocations := testing.AllocsPerRun(100, func() {
		if got := s.Pass(event); !bytes.Equal(got, event) {
			t.Fatalf("got %q", got)
		}
	}); allocations > 0 {
		t.Errorf("a token costs %v allocations", allocations)
	}
}

func TestHugeEventPasses(t *testing.T) {
	s, huge := &Stream{Hide: true}, events(strings.Repeat("a", maxEvent+100_000))
	if got := pass(s, []byte(huge+events(last+`}`)), 16<<10); string(got) != huge || s.Figures().String() != "3 5" {
		t.Errorf("%d bytes of %d, and %v", len(got), len(huge), s.Figures())
	}
}

func FuzzStream(f *testing.F) {
	for _, c := range streams {
		f.Add([]byte(c.asked), uint8(5))
	}
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		whole, parts := &Stream{Hide: true}, &Stream{Hide: true}
		got := pass(whole, data, len(data)+1)
		if !bytes.Equal(got, pass(parts, data, int(step)+1)) || whole.Figures().String() != parts.Figures().String() {
			t.Error("the result depends on how the bytes arrive")
		}
		if !bytes.Contains(data, []byte(`"choices"`)) && whole.Chunk() == nil && !bytes.Equal(got, data) || !bytes.Equal(pass(&Stream{}, data, int(step)+1), data) {
			t.Error("a stream with nothing to hide was changed")
		}
	})
}

const asking = `"stream_options":{"include_usage":true}`

var requests = []struct{ body, want string }{
	{`{"stream":true}`, `{"stream":true,` + asking + `}`},
	{"{ \"seed\" : 18446744073709551615, \"p\":\"<\\u00e9>\",\n\"stream\" : true\n}\n", "{ \"seed\" : 18446744073709551615, \"p\":\"<\\u00e9>\",\n\"stream\" : true," + asking + "\n}\n"},
	{`{"stream_options":null,"stream":true,"n":1,"prompt":[1,2]}`, `{` + asking + `,"stream":true,"n":1,"prompt":[1,2]}`},
	{`{"stream":true,"stream_options": {"a":1,"include_usage":false} }`, `{"stream":true,"stream_options": {"a":1,"include_usage":true} }`},
	{`{"stream":true,` + asking + `}`, ""},
	{`{"stream":true,"stream_options":{"continuous_usage_stats":true}}`, ""},
	{`{"stream":true,"stream_options":7}`, ""},
	{`{"stream":true,"n":2}`, ""},
	{`{"stream":true,"prompt":["a","b"]}`, ""},
	{`{"stream":true,"stream":false}`, ""},
	{`{"Stream":true,"a":{"stream":true}}`, ""},
	{`{"stream":true} x`, ""},
	{`{"stream":true`, ""},
}

func TestAsk(t *testing.T) {
	for _, c := range requests {
		got, asked := Ask("/v1/chat/completions", []byte(c.body))
		if asked != (c.want != "") || asked && string(got) != c.want || !asked && string(got) != c.body {
			t.Errorf("%s became %s, asked %v", c.body, got, asked)
		}
	}
	if _, asked := Ask("/v1/responses", []byte(requests[0].body)); asked {
		t.Error("the Responses API has no such option")
	}
}

func FuzzAsk(f *testing.F) {
	for _, c := range requests {
		f.Add([]byte(c.body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, asked := Ask("/v1/completions", body)
		if !asked {
			if !bytes.Equal(got, body) {
				t.Errorf("it became %s", got)
			}
			return
		}
		var before, after, options map[string]json.RawMessage
		if json.Unmarshal(body, &before) != nil || json.Unmarshal(got, &after) != nil || json.Unmarshal(after["stream_options"], &options) != nil {
			t.Fatalf("it became %s", got)
		}
		if before["stream_options"] = after["stream_options"]; !reflect.DeepEqual(before, after) || string(options["include_usage"]) != "true" {
			t.Errorf("it became %s", got)
		}
	})
}
