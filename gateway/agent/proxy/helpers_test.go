package proxy_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/integration/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A node is an agent whose standing the test sets.
type node struct {
	keys        *keys.Keys
	status      atomic.Pointer[agent.Status]
	certificate atomic.Pointer[tls.Certificate]
	streams     context.Context
	cut         context.CancelFunc
}

func newNode(t *testing.T) *node {
	t.Helper()
	k, err := keys.Generate(nil, time.Now())
	check(t, err)
	n := &node{keys: k}
	n.streams, n.cut = context.WithCancel(context.WithoutCancel(t.Context()))
	n.set(api.Admitted, "")
	n.renew(t)
	return n
}

func (n *node) Status() agent.Status          { return *n.status.Load() }
func (n *node) Certificate() *tls.Certificate { return n.certificate.Load() }
func (n *node) Streams() context.Context      { return n.streams }

func (n *node) set(state api.State, reason api.Code) {
	n.status.Store(&agent.Status{Node: "gpu-1", State: state, Reason: reason})
}

func (n *node) renew(t *testing.T) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	id := keys.Identity{URI: &url.URL{Scheme: "spiffe", Host: "example"}, Hosts: []string{"gpu-1"}}
	der, err := n.keys.Lease(id, &key.PublicKey, time.Now(), time.Now().Add(time.Hour))
	check(t, err)
	n.certificate.Store(&tls.Certificate{Certificate: der, PrivateKey: key})
}

// A stepper is an engine that streams what the test sends it.
type stepper struct {
	events chan string
	hungUp chan struct{}
}

func newStepper() stepper { return stepper{make(chan string), make(chan struct{}, 8)} }

func (s stepper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil || r.Method == http.MethodGet {
		return
	}
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case event, more := <-s.events:
			if !more {
				return
			}
			fmt.Fprint(w, event)
		case <-r.Context().Done():
			s.hungUp <- struct{}{}
			return
		}
	}
}

// running is a proxy that serves until the test ends.
type running struct {
	node                    *node
	address, url, healthURL string
	stop                    context.CancelFunc
	served                  func() error
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	return l
}

func start(t *testing.T, engine http.Handler, c proxy.Config) *running {
	t.Helper()
	upstream := httptest.NewServer(engine)
	t.Cleanup(upstream.Close)
	return startAt(t, upstream.URL, c)
}

func startAt(t *testing.T, upstream string, c proxy.Config) *running {
	t.Helper()
	l, health := listen(t), listen(t)
	r := &running{node: newNode(t), address: l.Addr().String(), healthURL: "http://" + health.Addr().String() + proxy.HealthPath}
	if r.url = "https://" + r.address; c.Plain {
		r.url = "http://" + r.address
	}
	c.Upstream = upstream
	p, err := proxy.New(r.node, c)
	check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- p.Serve(ctx, l, health) }()
	r.stop, r.served = stop, sync.OnceValue(func() error { return <-served })
	t.Cleanup(func() { check(t, r.served()) })
	testenv.Eventually(t, "the proxy is ready", func() bool { return r.health(t).Ready })
	return r
}

func (r *running) tls() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(r.node.keys.NodeCAs()[0])
	return &tls.Config{RootCAs: roots, ServerName: "gpu-1"}
}

func (r *running) client(major int) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: r.tls(), ForceAttemptHTTP2: major == 2, DisableCompression: true}}
}

func (r *running) request(t *testing.T, path string, body []byte) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.url+path, bytes.NewReader(body))
	check(t, err)
	return req
}

type reply struct {
	status int
	header http.Header
}

func (r *running) send(t *testing.T, req *http.Request) (reply, string) {
	t.Helper()
	client := r.client(1)
	defer client.CloseIdleConnections()
	resp, err := client.Do(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return reply{resp.StatusCode, resp.Header}, string(body)
}

func (r *running) health(t *testing.T) (h proxy.Health) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.healthURL, nil)
	check(t, err)
	resp, body := r.send(t, req)
	if check(t, json.Unmarshal([]byte(body), &h)); h.Ready != (resp.status == http.StatusOK) {
		t.Errorf("the health route answers HTTP %d with %s", resp.status, body)
	}
	return h
}

type stream struct {
	*http.Response
	lines *bufio.Reader
}

func (r *running) open(t *testing.T, client *http.Client) stream {
	t.Helper()
	resp, err := client.Do(r.request(t, "/v1/completions", []byte("{}"))) //nolint:bodyclose // The end of the test does.
	check(t, err)
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("HTTP %d", resp.StatusCode)
	}
	return stream{resp, bufio.NewReader(resp.Body)}
}

func (s stream) expect(t *testing.T, want string) {
	t.Helper()
	if got, err := s.lines.ReadString('\n'); got != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}
