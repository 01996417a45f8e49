// Package usage reads an engine's token counts from its replies, and asks for them
// where a stream would have none.
//
// A count is the engine's own figure or is absent. Nothing is ever counted here.
//
// # Trust
//
// An engine can report what it likes. Some repeat the model's name from the request,
// so that name may be the caller's text.
package usage

import (
	"cmp"
	"encoding/json"
)

// Figures are what a reply says of itself.
type Figures struct {
	Model          string
	Prompt, Output *uint64
}

// A count is absent unless it is a whole number that is not negative.
type count struct{ value *uint64 }

func (c *count) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &c.value) != nil {
		c.value = nil
	}
	return nil
}

// A reply has the members of every shape: OpenAI's chat, completions, embeddings and
// Responses, Anthropic's messages, and llama-server's own.
type reply struct {
	Model string `json:"model"`
	Usage struct {
		Prompt     count `json:"prompt_tokens"`
		Completion count `json:"completion_tokens"`
		Input      count `json:"input_tokens"`
		Output     count `json:"output_tokens"`
		// Anthropic's shape leaves these out of Input.
		CacheRead    count `json:"cache_read_input_tokens"`
		CacheCreated count `json:"cache_creation_input_tokens"`
	} `json:"usage"`
	Evaluated count `json:"tokens_evaluated"`
	Predicted count `json:"tokens_predicted"`
	// Events of Responses and of messages hold a reply.
	Response *reply `json:"response"`
	Message  *reply `json:"message"`
}

func (r *reply) figures() Figures {
	input := r.Usage.Input.value
	for _, cached := range []*uint64{r.Usage.CacheRead.value, r.Usage.CacheCreated.value} {
		if input != nil && cached != nil {
			input = new(*input + *cached)
		}
	}
	f := Figures{r.Model, cmp.Or(r.Usage.Prompt.value, input, r.Evaluated.value), cmp.Or(r.Usage.Completion.value, r.Usage.Output.value, r.Predicted.value)}
	if r.Response != nil {
		f = f.or(r.Response.figures())
	}
	if r.Message != nil {
		// It opens a stream, when nothing has been generated.
		opening := r.Message.figures()
		f = f.or(Figures{Model: opening.Model, Prompt: opening.Prompt})
	}
	return f
}

func (f Figures) or(other Figures) Figures {
	return Figures{cmp.Or(f.Model, other.Model), cmp.Or(f.Prompt, other.Prompt), cmp.Or(f.Output, other.Output)}
}

func parse(data []byte) Figures {
	var r reply
	_ = json.Unmarshal(data, &r) // bad syntax sets nothing, and a member of another type only itself
	return r.figures()
}
