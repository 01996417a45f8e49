package farm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// A Prompt says what the engine is to stream. Each ID gives other bytes.
type Prompt struct {
	ID     int64         `json:"id"`
	Events int           `json:"events"`
	Gap    time.Duration `json:"gap"`
	// Hold keeps all but the first event back until [Engine.Release].
	Hold bool `json:"hold"`
}

func (p Prompt) event(i int) []byte {
	return fmt.Appendf(nil, `data: {"id":"cmpl-%d","object":"text_completion","choices":[{"index":0,"text":" %x"}]}`+"\n\n", p.ID, p.ID*7919+int64(i))
}

const done = "data: [DONE]\n\n"

// An Engine stands in for an inference engine: it answers a [Prompt] with
// server-sent events, one to a flush.
type Engine struct {
	mu       sync.Mutex
	released chan struct{}
}

// NewEngine returns an Engine.
func NewEngine() *Engine { return &Engine{released: make(chan struct{})} }

// Release lets the streams that are now held go on.
func (e *Engine) Release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	close(e.released)
	e.released = make(chan struct{})
}

func (e *Engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		return // a health check
	}
	var p Prompt
	if body, err := io.ReadAll(r.Body); err != nil || json.Unmarshal(body, &p) != nil {
		http.Error(w, "that is no prompt", http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	released := e.released
	e.mu.Unlock()
	w.Header().Set("Content-Type", "text/event-stream")
	start, control := time.Now(), http.NewResponseController(w)
	for i := range p.Events {
		if _, err := w.Write(p.event(i)); err != nil || control.Flush() != nil {
			return
		}
		if p.Hold {
			select {
			case <-released:
			case <-r.Context().Done():
				return
			}
		}
		time.Sleep(time.Until(start.Add(time.Duration(i+1) * p.Gap)))
	}
	fmt.Fprint(w, done)
}

// A Refusal is a reply other than 200.
type Refusal struct {
	Status int
	Header http.Header
	Body   string
}

func (r *Refusal) Error() string { return fmt.Sprintf("HTTP %d: %.200s", r.Status, r.Body) }

// A Stream is a reply that has begun.
type Stream struct {
	Response *http.Response
	prompt   Prompt
}

// Open sends a prompt. A reply other than 200 is a [*Refusal].
func (p Prompt) Open(ctx context.Context, client *http.Client, address string) (*Stream, error) {
	body, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address+"/v1/completions", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body) // the status is the news
		return nil, &Refusal{resp.StatusCode, resp.Header, string(text)}
	}
	return &Stream{resp, p}, nil
}

// Finish reads the stream to its end, and checks it byte for byte.
func (s *Stream) Finish() error {
	defer s.Response.Body.Close()
	got, err := io.ReadAll(s.Response.Body)
	if err != nil {
		return fmt.Errorf("the stream was cut after %d bytes: %w", len(got), err)
	}
	var want []byte
	for i := range s.prompt.Events {
		want = append(want, s.prompt.event(i)...)
	}
	if want = append(want, done...); !bytes.Equal(got, want) {
		return fmt.Errorf("the stream's %d bytes are not the %d that were sent", len(got), len(want))
	}
	return nil
}
