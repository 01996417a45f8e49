package server

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
)

const (
	// heartbeat is the longest silence on an event stream.
	heartbeat = 15 * time.Second
	// readerTimeout is how long a stream waits for a reader that takes nothing.
	readerTimeout = 30 * time.Second
)

func (s *server) nodeHealth(w http.ResponseWriter, r *http.Request) {
	switch health, err := s.gateway.NodeHealth(r.PathValue("name")); {
	case err != nil:
		s.fail(w, r, err)
	case health.State.Serving():
		reply(w, http.StatusOK, "application/json", health)
	default:
		reply(w, http.StatusServiceUnavailable, "application/json", health)
	}
}

// ready answers with a pool's ready list. Its ETag depends on the list alone, so
// it holds over a restart.
func (s *server) ready(w http.ResponseWriter, r *http.Request) {
	ready, err := s.gateway.Ready(r.PathValue("name"))
	if err != nil {
		s.fail(w, r, err)
		return
	}
	sum := sha256.Sum256([]byte(strings.Join(ready.Nodes, "\n")))
	tag := fmt.Sprintf(`"%x"`, sum[:16])
	w.Header().Set("ETag", tag)
	w.Header().Set("Cache-Control", "no-cache")
	for held := range strings.SplitSeq(strings.Join(r.Header.Values("If-None-Match"), ","), ",") {
		if held = strings.TrimPrefix(strings.TrimSpace(held), "W/"); held == tag || held == "*" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
	}
	reply(w, http.StatusOK, "application/json", ready)
}

// events streams the changes of nodes' states as server-sent events. Each reader
// pulls at its own pace, so a slow one delays no one.
func (s *server) events(w http.ResponseWriter, r *http.Request) {
	done, ok := s.streams.enter(remoteHost(r))
	if !ok {
		s.fail(w, r, errTooMany())
		return
	}
	defer done()
	ctx, cancel := s.untilClosing(r.Context())
	defer cancel()
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	setDeadlines(w, time.Time{})
	control := http.NewResponseController(w)
	for last := r.Header.Get("Last-Event-ID"); r.Method != http.MethodHead; {
		changes, next := s.gateway.Changes(last)
		_ = control.SetWriteDeadline(time.Now().Add(heartbeat + readerTimeout)) // as in setDeadlines
		if writeEvents(w, changes) != nil || control.Flush() != nil {
			return
		}
		if len(changes) > 0 {
			last = changes[len(changes)-1].ID
		}
		select {
		case <-next:
		case <-time.After(heartbeat):
		case <-ctx.Done():
			return
		}
	}
}

func writeEvents(w io.Writer, changes []api.Change) error {
	if len(changes) == 0 {
		_, err := io.WriteString(w, ":\n\n")
		return err
	}
	for _, change := range changes {
		data, err := json.Marshal(change)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "id: %s\nevent: %s\ndata: %s\n\n", change.ID, change.Kind, data); err != nil {
			return err
		}
	}
	return nil
}
