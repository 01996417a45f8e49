package usage

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Ask returns a request that asks for usage at the end of its stream, if it is for
// streamed completions and does not ask already. Its other bytes stay as they are.
//
// It does not ask where a [Stream] could not undo the effect: with several choices,
// and with running totals that asking would turn on.
func Ask(path string, body []byte) (changed []byte, asked bool) {
	if !strings.HasSuffix(strings.TrimRight(path, "/"), "/completions") || !bytes.Contains(body, []byte(`"stream"`)) {
		return body, false
	}
	request, ok := parseObject(body)
	if !ok || string(request.get("stream")) != "true" || severalChoices(request) {
		return body, false
	}
	given := request.get("stream_options")
	if given == nil {
		given = []byte("{}")
	}
	options, ok := parseObject(given)
	if !ok || !isOff(options.get("include_usage")) || !isOff(options.get("continuous_usage_stats")) {
		return body, false
	}
	return request.with("stream_options", options.with("include_usage", []byte("true"))), true
}

func isOff(value []byte) bool { return value == nil || string(value) == "false" }

func severalChoices(request object) bool {
	if n := request.get("n"); n != nil && string(n) != "1" {
		return true
	}
	// A list of numbers is one prompt, in tokens.
	prompt := request.get("prompt")
	if !bytes.HasPrefix(prompt, []byte("[")) || !bytes.ContainsAny(prompt[1:], `"[`) {
		return false
	}
	var prompts []length
	return json.Unmarshal(prompt, &prompts) != nil || len(prompts) > 1
}
