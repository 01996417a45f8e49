package proxy_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/testenv"
)

func TestEventsPassOneByOne(t *testing.T) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP/", major), func(t *testing.T) {
			e := newStepper()
			r := start(t, e, proxy.Config{})
			s := r.open(t, r.client(major))
			if s.ProtoMajor != major {
				t.Errorf("the reply is in %s", s.Proto)
			}
			// The engine sends nothing more until each event has arrived.
			for i := range 5 {
				e.events <- fmt.Sprint("data: ", i, "\n")
				s.expect(t, fmt.Sprint("data: ", i, "\n"))
			}
			check(t, s.Body.Close())
			<-e.hungUp
		})
	}
}

func TestRequestArrivesAsSent(t *testing.T) {
	r := start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, " ", r.RequestURI, " ", r.Header.Get("Authorization"), " ", r.Header["X-Forwarded-For"], r.Header["Accept-Encoding"])
	}), proxy.Config{})
	req := r.request(t, "/v1/a%2Fb//c?q=1;2&r=%zz", nil)
	req.Host, req.Header = "llm.example", http.Header{"Authorization": {"Bearer k"}, "X-Forwarded-For": {"192.0.2.1"}}
	if _, got := r.send(t, req); got != "llm.example /v1/a%2Fb//c?q=1;2&r=%zz Bearer k [192.0.2.1, 127.0.0.1] []" {
		t.Errorf("the engine saw %s", got)
	}
}

// An engine that answers before it has read the whole body is where Go's own
// reverse proxy cuts streams.
func TestEarlyRepliesAreNotCut(t *testing.T) {
	r := start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		if errors.Join(control.EnableFullDuplex(), control.Flush()) == nil {
			h := sha256.New()
			_, err := io.Copy(h, r.Body)
			fmt.Fprintf(w, "%x %v", h.Sum(nil), err)
		}
	}), proxy.Config{Plain: true})
	client := r.client(1)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range 600 {
		body := bytes.Repeat([]byte{byte(i)}, 1+i*300)
		if i == 0 {
			body = make([]byte, 9<<20)
		}
		req := r.request(t, "/", body)
		if i%3 == 1 {
			req.ContentLength = -1
		}
		group.Go(func() error {
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if got, err := io.ReadAll(resp.Body); string(got) != fmt.Sprintf("%x <nil>", sha256.Sum256(body)) {
				return errors.Join(fmt.Errorf("request %d got %q", i, got), err)
			}
			return nil
		})
	}
	check(t, group.Wait())
}

func TestRefusalIsShapedLikeOpenAIs(t *testing.T) {
	r := start(t, http.NotFoundHandler(), proxy.Config{})
	for _, state := range []api.State{api.Pending, api.Draining, api.Expired, api.Denied} {
		r.node.set(state, "some_reason")
		resp, body := r.send(t, r.request(t, "/v1/chat/completions", []byte("{}")))
		var reply struct {
			Error struct{ Message, Type, Code string }
		}
		check(t, json.Unmarshal([]byte(body), &reply))
		if resp.status != http.StatusServiceUnavailable || resp.header.Get("Retry-After") == "" || reply.Error.Code != "some_reason" ||
			reply.Error.Type == "" || !strings.Contains(reply.Error.Message, string(state)) || r.health(t).Ready {
			t.Errorf("%s: HTTP %d, %v, %s", state, resp.status, resp.header, body)
		}
	}
	r.node.set(api.Degraded, api.EvidenceOverdue)
	if resp, _ := r.send(t, r.request(t, "/", nil)); resp.status != http.StatusNotFound || !r.health(t).Ready {
		t.Errorf("a degraded node answers HTTP %d, want the engine's 404", resp.status)
	}
}

func TestOnlyACutEndsAStream(t *testing.T) {
	e := newStepper()
	r := start(t, e, proxy.Config{})
	s := r.open(t, r.client(1))
	for _, state := range []api.State{api.Draining, api.Expired, api.Denied} {
		r.node.set(state, "")
		r.node.renew(t)
		e.events <- "more\n"
		s.expect(t, "more\n")
	}
	r.node.cut()
	if _, err := io.ReadAll(s.lines); err == nil {
		t.Error("a stream that was cut looks complete")
	}
	<-e.hungUp
}

func TestObserveRefusesNothing(t *testing.T) {
	e := newStepper()
	r := start(t, e, proxy.Config{Observe: true})
	r.node.set(api.Denied, "measurement_mismatch")
	r.node.cut()
	s := r.open(t, r.client(1))
	e.events <- "data\n"
	s.expect(t, "data\n")
	if h := r.health(t); s.Header.Get("Attestgate-Would-Refuse") != "measurement_mismatch" || !h.Ready || h.WouldRefuse != 1 || h.State != api.Denied {
		t.Errorf("headers %v, health %+v", s.Header, h)
	}
}

func TestWebSocket(t *testing.T) {
	r := start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			peer := websocket.NetConn(r.Context(), conn, websocket.MessageText)
			_, _ = io.Copy(peer, peer)
		}
	}), proxy.Config{})
	conn, _, err := websocket.Dial(t.Context(), r.url+"/v1/realtime", &websocket.DialOptions{HTTPClient: r.client(1)}) //nolint:bodyclose // The library does.
	check(t, err)
	r.node.set(api.Expired, api.LeaseExpired)
	check(t, conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
	if _, got, err := conn.Read(t.Context()); err != nil || string(got) != "hello" {
		t.Fatalf("read %q, %v", got, err)
	}
	r.node.cut()
	if _, _, err := conn.Read(t.Context()); err == nil {
		t.Error("the socket outlasts a cut")
	}
}

func TestGRPC(t *testing.T) {
	for _, plain := range []bool{false, true} {
		t.Run(fmt.Sprint("plain ", plain), func(t *testing.T) {
			l, service, engine := listen(t), health.NewServer(), grpc.NewServer()
			healthv1.RegisterHealthServer(engine, service)
			go engine.Serve(l) //nolint:errcheck // It ends with the test.
			t.Cleanup(engine.Stop)
			r := startAt(t, "http://"+l.Addr().String(), proxy.Config{Plain: plain})
			transport := credentials.NewTLS(r.tls())
			if plain {
				transport = insecure.NewCredentials()
			}
			conn, err := grpc.NewClient(r.address, grpc.WithTransportCredentials(transport))
			check(t, err)
			defer conn.Close() //nolint:errcheck // The test is over.
			client := healthv1.NewHealthClient(conn)

			if _, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: "none"}); status.Code(err) != codes.NotFound {
				t.Errorf("the engine's own status came back as %v", err)
			}
			watch, err := client.Watch(t.Context(), &healthv1.HealthCheckRequest{})
			check(t, err)
			_, err = watch.Recv()
			check(t, err)
			r.node.set(api.Expired, api.LeaseExpired)
			if _, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{}); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "it is expired") {
				t.Errorf("a refusal came back as %v", err)
			}
			service.Shutdown()
			if got, err := watch.Recv(); got.GetStatus() != healthv1.HealthCheckResponse_NOT_SERVING {
				t.Errorf("the running stream got %v, %v", got, err)
			}
		})
	}
}

func TestEngineIsPartOfHealth(t *testing.T) {
	l := listen(t)
	engine := &http.Server{Handler: http.NotFoundHandler()}
	go engine.Serve(l) //nolint:errcheck // It is closed below.
	r := startAt(t, "http://"+l.Addr().String()+"/v1", proxy.Config{})
	check(t, engine.Close())
	if resp, body := r.send(t, r.request(t, "/v1/models", nil)); resp.status != http.StatusBadGateway || !strings.Contains(body, `"engine_unavailable"`) {
		t.Errorf("HTTP %d: %s", resp.status, body)
	}
	testenv.Eventually(t, "the health route fails", func() bool { h := r.health(t); return !h.Ready && h.Engine == "down" && h.State == api.Admitted })
}

func TestShortBodyNeverReachesTheEngine(t *testing.T) {
	r := start(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			t.Error("the engine was called")
		}
	}), proxy.Config{Plain: true})
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", r.address)
	check(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
	check(t, conn.(*net.TCPConn).CloseWrite()) //nolint:forcetypeassert // It was dialled as one.
	if line, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, " 400 ") {
		t.Errorf("got %q", line)
	}
}

func TestUpstreamMistakes(t *testing.T) {
	for _, address := range []string{"", "127.0.0.1:8000", "localhost:8000", "ftp://host", "http://", "http://host?q", "http://user:secret@host"} {
		if _, err := proxy.New(newNode(t), proxy.Config{Upstream: address}); err == nil {
			t.Errorf("%q is accepted", address)
		}
	}
}
