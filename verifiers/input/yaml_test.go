package input_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/input"
)

type settings struct {
	Text    string              `yaml:"text"`
	Count   int                 `yaml:"count"`
	On      bool                `yaml:"on"`
	Wait    time.Duration       `yaml:"wait"`
	Kind    verifiers.Kind      `yaml:"kind"`
	Limit   *int                `yaml:"limit"`
	List    []string            `yaml:"list"`
	ByIndex map[int]string      `yaml:"by_index"`
	Named   map[string]settings `yaml:"named"`
	Items   []settings          `yaml:"items"`
}

func TestYAMLValues(t *testing.T) {
	for source, want := range map[string]settings{
		"": {}, "# nothing\n": {}, "---\n": {}, "list:\nnamed:\n": {},
		"%YAML 1.2\n---\ntext: a\n...\n":     {Text: "a"},
		"---\n---\ntext: a\n":                {Text: "a"},
		"# title\n---\n# note\ntext: a\n---": {Text: "a"},
		"```yaml\ntext: a\n```\n":            {Text: "a"},
		`{"text": "a", "count": 2}`:          {Text: "a", Count: 2},
		"TEXT: ' a ' # note":                 {Text: "a"},
		"text: a#b":                          {Text: "a#b"},
		"text: >\n  a\n  b\n":                {Text: "a b"},
		"text: |\n  a\n  b\n":                {Text: "a\nb"},
		"text: a\n  b\n":                     {Text: "a b"},
		"text: !!str 1":                      {Text: "1"},
		"count: 010":                         {Count: 10},
		"count: 0X1f":                        {Count: 31},
		"count: '7'":                         {Count: 7},
		"on: Yes\nwait: 7d\nkind: TPM":       {On: true, Wait: 168 * time.Hour, Kind: verifiers.TPM},
		"limit: 0":                           {Limit: new(0)},
		"list: alone":                        {List: []string{"alone"}},
		"list: [545.00, 0012, 1e3, 0x0A, NO, true, 1_000, .inf, 12:30, 2027-03-01, 00000000000000000000000000000001, 'null']": {
			List: strings.Fields("545.00 0012 1e3 0x0A NO true 1_000 .inf 12:30 2027-03-01 00000000000000000000000000000001 null"),
		},
		"by_index: {04: a, 0x10: b, '7': c}":   {ByIndex: map[int]string{4: "a", 16: "b", 7: "c"}},
		"named:\n\u00a0\u00a01.10: {count: 1}": {Named: map[string]settings{"1.10": {Count: 1}}},
		"text: &t a\nlist: [*t, *t]":           {Text: "a", List: []string{"a", "a"}},
		"named: {&k a: {}}\ntext: *k":          {Text: "a", Named: map[string]settings{"a": {}}},
		"items:\n- &a {text: a, count: 1}\n- &b {text: b, on: true}\n- count: 2\n  <<: [*a, *b]": {
			Items: []settings{{Text: "a", Count: 1}, {Text: "b", On: true}, {Text: "a", Count: 2, On: true}},
		},
	} {
		var got settings
		if _, err := input.YAML([]byte(source), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v; want %+v", source, got, err, want)
		}
	}
}

func TestYAMLKeepsDefaultsAndPositions(t *testing.T) {
	for name, data := range encodings("# Zürich\nnamed:\n  eu:\n    list:\n      - a\n") {
		got := settings{Count: 5}
		positions, err := input.YAML([]byte(data), &got)
		if err != nil || !reflect.DeepEqual(got, settings{Count: 5, Named: map[string]settings{"eu": {List: []string{"a"}}}}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		for path, want := range map[string]string{"named.eu.list.0": "line 5, column 9", "named.eu.absent": "line 3, column 3", "absent": "line 1, column 1"} {
			if got := positions.Mistake(path, "bad").String(); got != want+": "+path+": bad" {
				t.Errorf("%s: got %q, want it at %s", name, got, want)
			}
		}
	}
}

func TestYAMLMistakes(t *testing.T) {
	bomb := "items:\n- &a0 {list: [a, a, a]}\n"
	for i := range 9 {
		bomb += fmt.Sprintf("- &a%d {items: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	var keys strings.Builder
	for i := range 10_001 {
		fmt.Fprintf(&keys, "%d: a,\n", i)
	}
	for _, test := range []struct{ source, at, cause string }{
		{"text: a\ntxet: b", "2:1", `unknown key "txet"; the keys here are text, count`},
		{"```\ntxet: b\n```", "2:1", "unknown key"},
		{"text: a\ntext: b", "2:1", "text"},
		{"text: a\nTEXT: b", "2:1", "text is given twice"},
		{"by_index: {4: a, 04: b}", "1:18", "by_index.4 is given twice"},
		{"by_index: {x: a}", "1:12", "want a whole number"},
		{"count: -1", "1:8", "zero or more"},
		{"count: 1.0", "1:8", "whole number"},
		{"count: 1,000", "1:8", "whole number"},
		{"count: 99999999999999999999", "1:8", "whole number"},
		{"on: maybe", "1:5", "true or false"},
		{"wait: 90", "1:7", "with a unit"},
		{"kind: sgx", "1:7", "unknown kind"},
		{"text:\ncount: 1", "1:", "text has no value"},
		{"kind: null", "1:7", "kind has no value"},
		{"limit: ~", "1:8", "limit has no value"},
		{"list:\n  - a\n  -\n", "3:", "list.1 has no value"},
		{"text: !!str\n", "1:", "text"},
		{"text: &a\n", "1:", ""},
		{"text: [a]", "1:7", "want a single value"},
		{"named: [a]", "1:8", "named must hold keys and values"},
		{"words", "1:1", "the top level must hold"},
		{"text: *nothing", "1:7", `no anchor is named "nothing"`},
		{"list: [&a x, &a y]", "1:14", "defined twice"},
		{"<<: 1", "1:5", "must hold keys and values"},
		{"text: 'a", "1:7", "single-quoted"},
		{"list: [a, b", "1:7", "]"},
		{"named:\n\teu: {}", "2:1", "indent with spaces"},
		{"text: a\n---\ntext: b", "3:", "more than one"},
		{"text: a\n---\n---\ntext: b", "4:", "more than one"},
		{"text: a\n...\ntext: b", "3:", "more than one"},
		{"text: a\n---\n# note\n---\ntext: b", "5:", "more than one"},
		{"\x01\x02", "1:1", "not text"},
		{"#" + strings.Repeat("a", input.MaxYAML), "1:1", "over the limit of 1 MiB"},
		{"list: " + strings.Repeat("[", 5000), "1:", "over the limit of 32 levels"},
		{strings.Repeat("- ", 5000), "1:", "over the limit of 32 levels"},
		{keys.String(), "10001:", "over the limit of 10000 entries"},
		{bomb, "", "aliases are expanded"},
		{"items: &a [{items: *a}]", "1:", "aliases are expanded"},
		{"named: &a {<<: *a}", "1:", "aliases are expanded"},
	} {
		_, err := input.YAML([]byte(test.source), &settings{})
		mistakes, _ := errors.AsType[input.Mistakes](err)
		if len(mistakes) != 1 || !strings.HasPrefix(fmt.Sprintf("%d:%d", mistakes[0].Line, mistakes[0].Column), test.at) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("%.60q: got %.300v; want one mistake at %s with %q", test.source, err, test.at, test.cause)
		}
	}
}

func TestYAMLListsMistakesUpToALimit(t *testing.T) {
	for given, want := range map[int]int{3: 3, 80: 50} {
		_, err := input.YAML([]byte("items:\n"+strings.Repeat("- count: x\n", given)), &settings{})
		if mistakes, _ := errors.AsType[input.Mistakes](err); len(mistakes) != want || mistakes[want-1].Line != want+1 {
			t.Errorf("of %d mistakes, want the first %d, got %v", given, want, err)
		}
	}
}

func FuzzYAML(f *testing.F) {
	for _, seed := range []string{
		"text: a\ncount: 0x1f\nlist: [a, 'b']\n", "items:\n- &a {on: yes}\n- <<: *a\n  wait: 1d\n", "text: |\n  a\n---\n", "? text\n: !!str a", "named: {a: {by_index: {1: ~}}}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		positions, err := input.YAML(data, &settings{})
		mistakes, _ := errors.AsType[input.Mistakes](err)
		if (positions == nil) != (len(mistakes) > 0) {
			t.Fatalf("want positions or mistakes, got %v and %v", positions, err)
		}
		for _, m := range mistakes {
			if m.Line < 1 || m.Column < 1 || m.Message == "" {
				t.Fatalf("a mistake lacks its place or cause: %+v", m)
			}
		}
	})
}
