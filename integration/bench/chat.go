package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// engineVariable makes this program the proxy benchmark's engine, at an address.
	engineVariable = "BENCH_ENGINE_ADDRESS"
	chatTokens     = 100
	tokenGap       = 10 * time.Millisecond
	promptTokens   = 256

	chunkStart = `data: {"id":"chatcmpl-7f3c2a9e5b1d4c68a0e2f4b6d8c1a3e5","object":"chat.completion.chunk","created":1767225600,"model":"bench","choices":[`
	lastEvent  = "data: [DONE]\n\n"
)

// A chatRequest is as much of OpenAI's as the engine reads.
type chatRequest struct {
	Seed    int64 `json:"seed"`
	Options struct {
		Usage bool `json:"include_usage"`
	} `json:"stream_options"`
}

// appendToken appends the event of one token. Each seed gives other text.
func appendToken(event []byte, seed int64, i int) []byte {
	event = append(event, chunkStart+`{"index":0,"delta":{"content":" `...)
	event = append(strconv.AppendInt(event, seed*7919+int64(i), 36), `"},"logprobs":null,"finish_reason":`...)
	if i == chatTokens-1 {
		return append(event, `"length"}]}`+"\n\n"...)
	}
	return append(event, "null}]}\n\n"...)
}

// serveChat stands in for an engine, with vLLM's chunks and a flush for each.
func serveChat(address string) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":[{"id":"bench"}]}`) })
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var req chatRequest
		if body, err := io.ReadAll(r.Body); err != nil || json.Unmarshal(body, &req) != nil {
			http.Error(w, "that is no request for a chat", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		start, control := time.Now(), http.NewResponseController(w)
		var event []byte
		for i := range chatTokens {
			time.Sleep(time.Until(start.Add(time.Duration(i) * tokenGap)))
			event = appendToken(event[:0], req.Seed, i)
			if _, err := w.Write(event); err != nil || control.Flush() != nil {
				return
			}
		}
		if req.Options.Usage {
			fmt.Fprintf(w, chunkStart+`],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`+"\n\n", promptTokens, chatTokens)
			_ = control.Flush() // the caller notices what is missing
		}
		fmt.Fprint(w, lastEvent)
	})
	return (&http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

// A chat is a stream that arrived whole.
type chat struct {
	firstToken time.Duration
	response   *http.Response
}

// streamChat checks a stream byte for byte, and counts its tokens as they come. It does
// not ask for usage, so an agent has to, and has to take the answer out again.
func streamChat(ctx context.Context, client *http.Client, address string, seed int64, tokens *atomic.Int64) (c chat, err error) {
	body := fmt.Sprintf(`{"model":"bench","stream":true,"seed":%d,"messages":[{"role":"user","content":%q}]}`, seed, strings.Repeat(" why", promptTokens))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return c, err
	}
	req.Header.Set("Content-Type", "application/json")
	start := time.Now()
	response, err := client.Do(req)
	if err != nil {
		return c, err
	}
	defer response.Body.Close()
	c.response = response
	events := bufio.NewReader(c.response.Body)
	want, got := make([]byte, 0, 512), make([]byte, 512)
	for i := range chatTokens {
		want = appendToken(want[:0], seed, i)
		if n, err := io.ReadFull(events, got[:len(want)]); !bytes.Equal(got[:n], want) {
			return c, errors.Join(fmt.Errorf("HTTP %d, and in place of token %d: %q", c.response.StatusCode, i, got[:n]), err)
		}
		if tokens.Add(1); i == 0 {
			c.firstToken = time.Since(start)
		}
	}
	if rest, err := io.ReadAll(events); err != nil || string(rest) != lastEvent {
		return c, errors.Join(fmt.Errorf("a stream ended with %q", rest), err)
	}
	return c, nil
}
