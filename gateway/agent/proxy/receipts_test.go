package proxy_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/attestgate/attestgate/gateway/agent/internal/ledgertest"
	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/gateway/agent/recorder"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/integration/testenv"
)

var sealedModel = weights.Version{Ref: weights.Ref{Name: "llama", Version: 2}, Digest: fmt.Sprintf("%064x", 7)}

// recording is a proxy with receipts on.
type recording struct {
	*running
	ledger *ledgertest.Ledger
	close  func() error
}

func record(t *testing.T, engine http.Handler, c proxy.Config) *recording {
	t.Helper()
	upstream := httptest.NewServer(engine)
	t.Cleanup(upstream.Close)
	return recordAt(t, upstream.URL, c)
}

func recordAt(t *testing.T, upstream string, c proxy.Config) *recording {
	t.Helper()
	r := &recording{ledger: ledgertest.New(t)}
	c.Weights = func(name string) (weights.Version, bool) { return sealedModel, name == "sealed" }
	var err error
	c.Recorder, err = recorder.Open(r.ledger.Origin(), recorder.Config{Dir: t.TempDir(), Size: recorder.MinSize})
	check(t, err)
	r.close = sync.OnceValue(c.Recorder.Close)
	t.Cleanup(func() { check(t, r.close()) })
	r.running = startAt(t, upstream, c)
	return r
}

// records waits for the requests to end, stops the proxy, and returns all that it recorded.
func (r *recording) records(t *testing.T, want int) []receipt.Record {
	t.Helper()
	testenv.Eventually(t, "no request runs", func() bool { return r.health(t).Running == 0 })
	return r.stopNow(t, want)
}

func (r *recording) stopNow(t *testing.T, want int) []receipt.Record {
	t.Helper()
	r.stop()
	check(t, errors.Join(r.served(), r.close()))
	records := r.ledger.Records()
	if len(records) != want {
		t.Fatalf("%d records, want %d", len(records), want)
	}
	return records
}

// requireCommits requires that a record is the receipt that the caller was told of.
func requireCommits(t *testing.T, record receipt.Record, told http.Header, request, response string) {
	t.Helper()
	salt, err := hex.DecodeString(told.Get(receipt.SaltHeader))
	if ids := told.Values(receipt.IDHeader); err != nil || len(salt) != 16 || len(ids) != 1 || ids[0] != record.ID.String() {
		t.Fatalf("the caller was told %v of receipt %s", told, record.ID)
	}
	sum := func(h hash.Hash, text string) receipt.Hash {
		h.Write([]byte(text))
		return receipt.Hash(h.Sum(nil))
	}
	if sum(receipt.Salt(salt).Request(), request) != record.Receipt.Request {
		t.Errorf("the receipt does not commit to the request %.80q", request)
	}
	if sum(receipt.Salt(salt).Response(), response) != record.Receipt.Response {
		t.Errorf("the receipt does not commit to the response %.80q", response)
	}
}

func summary(record receipt.Record) string {
	count := func(n *uint64) string {
		if n == nil {
			return "-"
		}
		return fmt.Sprint(*n)
	}
	r := record.Receipt
	return strings.TrimSpace(fmt.Sprintln(r.Outcome, r.Status, count(r.PromptTokens), count(r.OutputTokens), record.Model))
}

// canned is an engine with two models, which reads a request and gives a fixed reply.
func canned(status int, kind, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, `{"data":[{"id":"tiny"},{"id":"other"}]}`)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", kind)
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

const jsonType, eventsType = "application/json", "text/event-stream"

func TestReceiptOfEachReply(t *testing.T) {
	const token, counts = `data: {"model":"tiny","choices":[{"text":"a"}]}` + "\n\n", `"usage":{"prompt_tokens":3,"completion_tokens":5}}`
	const usageChunk, done = `data: {"choices":[],` + counts + "\n\n", "data: [DONE]\n\n"
	for name, c := range map[string]struct {
		request      string
		status       int
		kind, engine string
		hidden, want string
	}{
		"JSON":           {`{}`, 200, jsonType, `{"model":"tiny",` + counts, "", "completed 200 3 5 tiny"},
		"no usage":       {`{}`, 200, jsonType, `{"model":"tiny"}`, "", "completed 200 - - tiny"},
		"echoed name":    {`{"model":"my secret"}`, 200, jsonType, `{"model":"my secret",` + counts, "", "completed 200 3 5"},
		"sealed weights": {`{}`, 200, jsonType, `{"model":"sealed"}`, "", "completed 200 - - llama@2"},
		"large":          {strings.Repeat("a", 9<<20), 200, "text/plain", strings.Repeat("b", 1<<20), "", "completed 200 - -"},
		"error":          {`{}`, 400, jsonType, `{"error":{}}`, "", "failed 400 - -"},
		"caller's usage": {`{"stream":true,"stream_options":{"include_usage":true}}`, 200, eventsType, token + usageChunk + done, "", "completed 200 3 5 tiny"},
		"agent's usage":  {`{"stream":true}`, 200, eventsType, token + usageChunk + done, usageChunk, "completed 200 3 5 tiny"},
		"error event":    {`{"stream":true}`, 200, eventsType, token + `data: {"error":{}}` + "\n\n" + done, "", "failed 200 - - tiny"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := record(t, canned(c.status, c.kind, c.engine), proxy.Config{})
			resp, body := r.send(t, r.request(t, "/v1/completions", []byte(c.request)))
			if body != strings.Replace(c.engine, c.hidden, "", 1) {
				t.Errorf("the caller got %.200q", body)
			}
			got := r.records(t, 1)[0]
			requireCommits(t, got, resp.header, c.request, body)
			if summary(got) != c.want || got.Node != "gpu-1" || got.Start > got.Receipt.FirstByte || got.Receipt.FirstByte > got.End {
				t.Errorf("got %q, want %q: %+v", summary(got), c.want, got)
			}
			if sealed := name == "sealed weights"; sealed != (got.Weights != nil) || sealed && got.Weights.String() != sealedModel.Digest {
				t.Errorf("the weights are %v", got.Weights)
			}
		})
	}
}

func TestUsageIsAskedForHoweverTheBodyComes(t *testing.T) {
	r := record(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }), proxy.Config{})
	for _, major := range []int{1, 2} {
		for _, length := range []int64{15, -1} {
			req := r.request(t, "/v1/chat/completions", []byte(`{"stream":true}`))
			req.ContentLength = length
			req.Header.Set("Content-Type", jsonType)
			resp, err := r.client(major).Do(req)
			check(t, err)
			got, err := io.ReadAll(resp.Body)
			if check(t, errors.Join(err, resp.Body.Close())); string(got) != `{"stream":true,"stream_options":{"include_usage":true}}` {
				t.Errorf("HTTP/%d, length %d: the engine got %s", major, length, got)
			}
		}
	}
}

func TestReceiptsOfStreamsThatEndEarly(t *testing.T) {
	for name, c := range map[string]struct {
		event string
		end   func(*recording, stream, *httptest.Server)
		want  string
	}{
		"hang-up":             {"data: a\n", func(_ *recording, s stream, _ *httptest.Server) { s.Body.Close() }, "aborted 200 - -"},
		"hang-up on the last": {"data: [DONE]\n", func(_ *recording, s stream, _ *httptest.Server) { s.Body.Close() }, "completed 200 - -"},
		"denial":              {"data: a\n", func(r *recording, _ stream, _ *httptest.Server) { r.node.cut() }, "cut 200 - -"},
		"engine's death":      {"data: a\n", func(_ *recording, _ stream, e *httptest.Server) { e.CloseClientConnections() }, "failed 200 - -"},
		"shutdown":            {"data: a\n", nil, "cut 200 - -"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newStepper()
			upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", eventsType)
				e.ServeHTTP(w, r)
			}))
			t.Cleanup(upstream.Close)
			r := recordAt(t, upstream.URL, proxy.Config{ShutdownTimeout: time.Millisecond})
			s := r.open(t, r.client(1))
			e.events <- c.event + "\n"
			s.expect(t, c.event)
			finish := r.stopNow
			if c.end != nil {
				c.end(r, s, upstream)
				finish = r.records
			}
			got := finish(t, 1)[0]
			if requireCommits(t, got, s.Header, "{}", c.event+"\n"); summary(got) != c.want {
				t.Errorf("got %q, want %q", summary(got), c.want)
			}
		})
	}
}

func TestReceiptWhenTheEngineIsGone(t *testing.T) {
	upstream := httptest.NewServer(http.NotFoundHandler())
	r := recordAt(t, upstream.URL, proxy.Config{})
	upstream.Close()
	resp, body := r.send(t, r.request(t, "/", []byte("hello")))
	got := r.records(t, 1)[0]
	if requireCommits(t, got, resp.header, "hello", body); summary(got) != "failed 502 - -" {
		t.Error(summary(got))
	}
}

func TestReceiptOfARequestThatBreaksOff(t *testing.T) {
	r := record(t, http.NotFoundHandler(), proxy.Config{})
	conn, err := (&tls.Dialer{Config: r.tls()}).DialContext(t.Context(), "tcp", r.address)
	check(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
	check(t, conn.(*tls.Conn).CloseWrite()) //nolint:forcetypeassert // It was dialled as one.
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	body, err := io.ReadAll(resp.Body)
	check(t, errors.Join(err, resp.Body.Close()))
	got := r.records(t, 1)[0]
	if requireCommits(t, got, resp.Header, "{", string(body)); summary(got) != "aborted 400 - -" {
		t.Error(summary(got))
	}
}

func TestOnlyTheProxyNamesAReceipt(t *testing.T) {
	engine := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(receipt.IDHeader, "forged")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set(http.TrailerPrefix+receipt.SaltHeader, "forged")
		fmt.Fprint(w, r.Header[receipt.IDHeader], r.Header[receipt.SaltHeader])
	})
	for name, r := range map[string]*running{"on": record(t, engine, proxy.Config{}).running, "off": start(t, engine, proxy.Config{})} {
		var interim textproto.MIMEHeader
		trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { interim = h; return nil }}
		req := r.request(t, "/", nil).WithContext(httptrace.WithClientTrace(t.Context(), trace))
		req.Header = http.Header{receipt.IDHeader: {"forged"}, receipt.SaltHeader: {"forged"}}
		resp, err := r.client(1).Do(req)
		check(t, err)
		body, err := io.ReadAll(resp.Body)
		check(t, errors.Join(err, resp.Body.Close()))
		if name == "off" {
			interim = nil // clients do not take an interim reply's headers for the final one's
		}
		if seen := fmt.Sprint(interim, resp.Header, string(body), resp.Trailer); strings.Contains(seen, "forged") {
			t.Errorf("receipts %s: %s", name, seen)
		}
	}
}

func TestRunningStreamsKeepTheirRoom(t *testing.T) {
	e := newStepper()
	r := record(t, e, proxy.Config{})
	var streams []stream
	r.ledger.Down.Store(true)
	testenv.Eventually(t, "a request is refused", func() bool {
		resp, err := r.client(1).Do(r.request(t, "/", nil)) //nolint:bodyclose // The end of the test does.
		if check(t, err); resp.StatusCode == http.StatusOK {
			streams = append(streams, stream{Response: resp})
			return false
		}
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusServiceUnavailable || !bytes.Contains(body, []byte(`"code":"receipts_unavailable"`)) || resp.Header.Get(receipt.IDHeader) != "" {
			t.Errorf("HTTP %d: %s", resp.StatusCode, body)
		}
		return true
	})
	if h := r.health(t); h.Ready || !strings.Contains(h.Receipts.Refusing, "full") {
		t.Errorf("the health route says %+v", h.Receipts)
	}
	close(e.events)
	for _, s := range streams {
		_, err := io.ReadAll(s.Body)
		check(t, err)
	}
	r.ledger.Down.Store(false)
	if r.records(t, len(streams)); len(streams) == 0 {
		t.Error("nothing was served")
	}
}

func TestReceiptOfAWebSocket(t *testing.T) {
	r := record(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_ = conn.Write(r.Context(), websocket.MessageText, []byte("hello"))
			_ = conn.CloseNow()
		}
	}), proxy.Config{})
	conn, resp, err := websocket.Dial(t.Context(), r.url, &websocket.DialOptions{HTTPClient: r.client(1)}) //nolint:bodyclose // The library does.
	check(t, err)
	_, _, err = conn.Read(t.Context())
	check(t, err)
	if _, _, err := conn.Read(t.Context()); err == nil {
		t.Error("the socket is still open")
	}
	_ = conn.CloseNow()
	got := r.records(t, 1)[0]
	if requireCommits(t, got, resp.Header, "", "\x81\x05hello"); summary(got) != "completed 101 - -" {
		t.Error(summary(got))
	}
}

func TestReceiptsOfGRPC(t *testing.T) {
	l, engine := listen(t), grpc.NewServer()
	healthv1.RegisterHealthServer(engine, health.NewServer())
	go engine.Serve(l) //nolint:errcheck // It ends with the test.
	t.Cleanup(engine.Stop)
	r := recordAt(t, "http://"+l.Addr().String(), proxy.Config{})
	conn, err := grpc.NewClient(r.address, grpc.WithTransportCredentials(credentials.NewTLS(r.tls())))
	check(t, err)
	var told metadata.MD
	_, err = healthv1.NewHealthClient(conn).Check(t.Context(), &healthv1.HealthCheckRequest{}, grpc.Header(&told))
	check(t, err)
	testenv.Eventually(t, "the call has ended", func() bool { return r.health(t).Running == 0 })
	if _, err := healthv1.NewHealthClient(conn).Check(t.Context(), &healthv1.HealthCheckRequest{Service: "none"}); err == nil {
		t.Error("the engine knows the service")
	}
	check(t, conn.Close())
	got := r.records(t, 2)
	header := http.Header{receipt.IDHeader: told.Get(receipt.IDHeader), receipt.SaltHeader: told.Get(receipt.SaltHeader)}
	requireCommits(t, got[0], header, "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x02\x08\x01")
	if summary(got[0]) != "completed 200 - -" || summary(got[1]) != "failed 200 - -" {
		t.Error(summary(got[0]), summary(got[1]))
	}
}

// A meddler is a witness that changes all that it may.
type meddler struct{ usage chan string }

func (m meddler) Begin(c *proxy.Call) (proxy.Follower, error) {
	if string(c.Body) == "bad" {
		return nil, errors.New("that chain is not yours")
	}
	c.Request.Header.Set("Chain", "joined")
	c.Body = bytes.ToUpper(c.Body)
	return m, nil
}

func (meddler) Reply(_ *http.Response, body []byte) []byte { return append(body, " seen"...) }
func (m meddler) Usage(chunk []byte)                       { m.usage <- string(chunk) }

func (meddler) Anchors(r receipt.Record) []receipt.Anchor {
	return []receipt.Anchor{{Phase: receipt.Decode, Receipt: &r.ID}}
}

func TestWitness(t *testing.T) {
	const chunk = `{"usage":{"prompt_tokens":1}}`
	m := meddler{make(chan string, 1)}
	r := record(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) == 0 {
			canned(200, eventsType, "data: "+chunk+"\n\n")(w, r)
		} else {
			canned(200, jsonType, string(body)+" "+r.Header.Get("Chain"))(w, r)
		}
	}), proxy.Config{Witness: m})
	resp, body := r.send(t, r.request(t, "/", []byte("hello")))
	if body != "HELLO joined seen" {
		t.Errorf("the caller got %q", body)
	}
	refused, text := r.send(t, r.request(t, "/", []byte("bad")))
	if refused.status != http.StatusBadRequest || !strings.Contains(text, "not yours") {
		t.Errorf("HTTP %d: %s", refused.status, text)
	}
	r.send(t, r.request(t, "/", nil))
	if got := <-m.usage; got != chunk {
		t.Errorf("the witness saw %s", got)
	}
	got := r.records(t, 5)
	if requireCommits(t, got[2], refused.header, "bad", text); summary(got[2]) != "failed 400 - -" {
		t.Error(summary(got[2]))
	}
	if requireCommits(t, got[0], resp.header, "hello", body); *got[1].Anchor.Receipt != got[0].ID || got[1].ID == got[0].ID || got[1].Node != "gpu-1" {
		t.Errorf("the anchor is %+v", got[1])
	}
}
