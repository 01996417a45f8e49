package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const content = "0123456789abcdefghijklmnopqrstuvwxyz"

// pipes joins a real client and server in memory, where time can be virtual.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if c, ok := <-p; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}
func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.UnixAddr{} }

// fetchFrom downloads content from a server that answers each request with the
// next reply, and then keeps to the last. It returns the ranges that were asked.
func fetchFrom(t *testing.T, source string, authorize func(*http.Request) error, replies ...http.HandlerFunc) ([]string, error) {
	var mu sync.Mutex
	var ranges []string
	listener := make(pipes)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		ranges = append(ranges, strings.TrimPrefix(r.Header.Get("Range"), "bytes="))
		reply := replies[min(len(ranges), len(replies))-1]
		mu.Unlock()
		reply(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()
	client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}}
	defer client.CloseIdleConnections()
	s, err := New(source, client, authorize)
	if err != nil {
		t.Fatal(err)
	}
	r, err := s.Open(t.Context(), "a+b", int64(len(content)))
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	got, err := io.ReadAll(r)
	if err == nil && string(got) != content {
		t.Errorf("downloaded %q", got)
	}
	mu.Lock()
	defer mu.Unlock()
	return ranges, err
}

func whole(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
}

// sends ignores Range, names no length, and then does something more.
func sends(body string, then ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, body)
		_ = http.NewResponseController(w).Flush()
		for _, next := range then {
			next(w, r)
		}
	}
}

func cut(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func stall(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func status(code int, header, value, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(header, value)
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func TestDownload(t *testing.T) {
	type replies = []http.HandlerFunc
	ten := sends(content[:10], cut)
	part := func(span, body string) http.HandlerFunc { return status(206, "Content-Range", "bytes "+span, body) }
	trickle := func(w http.ResponseWriter, r *http.Request) {
		for _, c := range content {
			sends(string(c))(w, r)
			time.Sleep(stallLimit - time.Second)
		}
	}
	var byteByByte replies
	for i := range content {
		byteByByte = append(byteByByte, sends(content[:i+1], cut))
	}
	for name, c := range map[string]struct {
		replies
		ranges, err string
		atLeast     time.Duration
	}{
		"cut":             {replies: replies{ten, whole}, ranges: ",10-"},
		"cut often":       {replies: byteByByte},
		"stalled body":    {replies: replies{sends(content[:10], stall), whole}, ranges: ",10-", atLeast: stallLimit},
		"stalled headers": {replies: replies{stall, whole}, ranges: ",", atLeast: stallLimit},
		"slow but alive":  {replies: replies{trickle, status(403, "A", "", "")}},
		"range ignored":   {replies: replies{ten, sends(content[:5], cut), sends(content)}, ranges: ",10-,10-"},
		"early range":     {replies: replies{ten, part("4-35/*", content[4:])}, ranges: ",10-"},
		"short ranges":    {replies: replies{part("0-9/36", content[:10]), whole}, ranges: ",10-"},
		"busy":            {replies: replies{status(503, "Retry-After", "20", ""), whole}, ranges: ",", atLeast: 20 * time.Second},
		"late range":      {replies: replies{ten, part("11-35/36", content[11:])}, ranges: ",10-", err: "sent the range"},
		"replaced":        {replies: replies{ten, part("10-35/99", content[10:])}, ranges: ",10-", err: "has 99 bytes"},
		"shrunk":          {replies: replies{ten, status(416, "A", "", "")}, ranges: ",10-", err: "truncated"},
		"short":           {replies: replies{sends(content[:10])}, err: "after 10 bytes: it is truncated"},
		"long":            {replies: replies{sends(content + "!")}, err: "more than 36 bytes"},
		"always stalled":  {replies: replies{stall}, ranges: ",,,,,,", err: "sent nothing for 30s"},
		"always down":     {replies: replies{status(500, "A", "", "")}, ranges: ",,,,,,", err: "after 7 tries: the server answered 500"},
		"missing":         {replies: replies{http.NotFound, whole}, err: "404"},
		"redirect loop":   {replies: replies{status(302, "Location", "/", "")}, err: "redirected 10 times"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				ranges, err := fetchFrom(t, "http://127.0.0.1", nil, c.replies...)
				if (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
					t.Errorf("got the error %v, want %q", err, c.err)
				}
				if got := strings.Join(ranges, ","); c.ranges != "" && got != c.ranges {
					t.Errorf("asked for the ranges %q, want %q", got, c.ranges)
				}
				if waited := time.Since(start); waited < c.atLeast {
					t.Errorf("waited %v of virtual time, want %v", waited, c.atLeast)
				}
			})
		})
	}
}

func TestCredentialsStayWithTheOrigin(t *testing.T) {
	for _, other := range []string{"http://127.0.0.1:81", "http://127.0.0.2"} {
		synctest.Test(t, func(t *testing.T) {
			var seen []string
			hop := func(next http.HandlerFunc) http.HandlerFunc {
				return func(w http.ResponseWriter, r *http.Request) {
					seen = append(seen, r.RequestURI+" "+r.Header.Get("Authorization")+r.Header.Get("Dpop")+r.Referer())
					next(w, r)
				}
			}
			to := func(url string) http.HandlerFunc { return hop(status(302, "Location", url, "")) }
			authorize := func(r *http.Request) error {
				r.Header.Set("Authorization", "token")
				r.Header.Set("Dpop", r.URL.Path)
				return nil
			}
			_, err := fetchFrom(t, "http://127.0.0.1/m?sig=1", authorize, to("http://127.0.0.1:80/same"), to(other+"/other"), to("http://127.0.0.1/back"), hop(whole))
			if want := []string{"/m/a%2Bb?sig=1 token/m/a+b", "/same token/same", "/other ", "/back "}; err != nil || !slices.Equal(seen, want) {
				t.Errorf("the servers saw %q (error %v), want %q", seen, err, want)
			}
		})
	}
}

func TestAuthorizeErrorIsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		denied, calls := errors.New("denied"), 0
		ranges, err := fetchFrom(t, "http://127.0.0.1", func(*http.Request) error { calls++; return denied }, whole)
		if !errors.Is(err, denied) || calls != 1 || len(ranges) > 0 {
			t.Errorf("got %v after %d calls and %d requests", err, calls, len(ranges))
		}
	})
}

func TestBadSource(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.HandlerFunc(whole))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	for source, want := range map[string]string{
		"": "is empty", "s3://bucket/m": "type s3", "https:///m": "no host", "http://[?secret": "not a valid URL",
		untrusted.URL + "?secret": "certificate",
	} {
		s, err := New(source, nil, nil)
		if err == nil {
			_, err = ReadAll(t.Context(), s, "a", 100)
			s.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "tries") {
			t.Errorf("%q: got the error %v, want one with %q at once and without the query", source, err, want)
		}
	}
}
