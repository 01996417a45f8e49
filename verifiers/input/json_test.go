package input_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verifiers/input"
)

func TestJSON(t *testing.T) {
	type document struct {
		A string
		B json.RawMessage
	}
	nested := func(depth int) string {
		return `{"b":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	lists := func(n int) string { return `{"b":[` + strings.Repeat("[],", n-2) + "0]}" }
	for _, test := range []struct{ data, a, cause string }{
		{data: `{"a": "x"}` + "\r\n\x00\xff", a: "x"},
		{data: "{\"a\": \"wrap\r\nped\"}", a: "wrapped"},
		{data: "{\"a\": \"one\\\r\nntwo\\\n\"\"}", a: "one\ntwo\""}, // wrapped inside an escape
		{data: `{"a": "\"` + strings.Repeat("[", 99) + `\\"}`, a: `"` + strings.Repeat("[", 99) + `\`},
		{data: nested(input.MaxDepth)},
		{data: nested(input.MaxDepth + 1), cause: "over the limit of 32 levels"},
		{data: lists(input.MaxContainers)},
		{data: lists(input.MaxContainers + 1), cause: "over the limit of 10000 lists"},
		{data: "", cause: "empty"},
		{data: `{"a": "x`, cause: "cut short"},
		{data: `{"a": 1}`, cause: `number does not fit field`},
		{data: `[]`, cause: "array does not fit the top level"},
		{data: `{} {}`, cause: "more data"},
		{data: `{"a": "x",}`, cause: "invalid character '}'"},
	} {
		var got document
		err := input.JSON([]byte(test.data), &got)
		if wantError(t, err, test.cause); err == nil && got.A != test.a {
			t.Errorf("%q: got %q, want %q", test.data, got.A, test.a)
		}
	}
	wantError(t, input.JSON([]byte(`{"c": 1}`), &document{}), "")
	wantError(t, input.StrictJSON([]byte(`{"c": 1}`), &document{}), `unknown field "c"`)
}

// FuzzJSON holds the reader to the standard library's on valid JSON.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`{"a": ["\"[", 1, null]}`, "\"a\nb\\\n\"\"", "]]][[[", `"\`, strings.Repeat("[", 40)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, want any
		err := input.JSON(data, &got)
		if json.Unmarshal(data, &want) == nil && !errors.Is(err, input.ErrTooLarge) && (err != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}
