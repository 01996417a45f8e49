package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// maxBuffered is the largest body that is read before it is passed on.
	maxBuffered = 8 << 20
	bodyTimeout = 5 * time.Minute
)

func isJSON(h http.Header) bool {
	kind, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(kind), "application/json")
}

// takeBody reads a request's body, or returns nil for one that is passed on as it
// comes: a large one, or one whose sender may be waiting for the reply to begin. With
// an error, it returns the part that arrived.
//
// Either way it keeps Go's HTTP/1 server from closing the body, as it does when the
// reply starts, while the transport is still reading it. That would cut the reply.
func takeBody(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	if r.ContentLength == 0 {
		return []byte{}, nil
	}
	control := http.NewResponseController(w)
	if !isGRPC(r) && r.ContentLength <= maxBuffered && (r.ContentLength > 0 || isJSON(r.Header)) {
		_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // a writer that has no deadlines needs none
		if body, r.Body, err = readSmall(r.Body, r.ContentLength); err != nil {
			return body, err
		}
		_ = control.SetReadDeadline(time.Time{})
		r.Header.Del("Expect")
	}
	if body != nil || r.ProtoMajor != 1 {
		return body, nil
	}
	// The transport may outlive the handler, so the connection is not used again.
	w.Header().Set("Connection", "close")
	return nil, control.EnableFullDuplex()
}

// readSmall returns all of a body if it is within maxBuffered. Otherwise it returns
// nil, and a body that starts again from the beginning.
func readSmall(body io.ReadCloser, announced int64) ([]byte, io.ReadCloser, error) {
	// Memory is taken as the body arrives, not as it is announced.
	held := bytes.NewBuffer(make([]byte, 0, min(max(announced, 0), 64<<10)+bytes.MinRead))
	if _, err := held.ReadFrom(io.LimitReader(body, maxBuffered+1)); err != nil || held.Len() <= maxBuffered {
		return held.Bytes(), body, err
	}
	return nil, readCloser{io.MultiReader(held, body), body}, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// setBody gives a request a body that the transport can send again.
func setBody(r *http.Request, body []byte) {
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	if len(r.Trailer) == 0 {
		r.TransferEncoding = nil
	}
}
