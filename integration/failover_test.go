package integration_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/integration/testenv"
)

func TestReadyListHasETags(t *testing.T) {
	f := newFarm(t, "")
	f.node(t, "gpu-1")
	ask := func(held string) reply {
		req := f.request(t, f.URL()+"/v1/pools/h100-eu/ready")
		req.Header.Set("If-None-Match", held)
		return f.send(t, req)
	}
	first := ask(`"other"`)
	tag := first.header.Get("ETag")
	if got := fromJSON[api.Ready](t, first.body).Nodes; !slices.Equal(got, []string{"gpu-1"}) {
		t.Errorf("ready: %v", got)
	}
	f.Gateway.Kill()
	check(t, f.Serve(t.Context()))
	if again := ask(`"other", W/` + tag); again.status != http.StatusNotModified || again.header.Get("ETag") != tag {
		t.Errorf("an unchanged list: HTTP %d, %v", again.status, again.header)
	}
	f.run(t, 0, "nodes", "drain", "gpu-1")
	if changed := ask(tag); changed.status != http.StatusOK || !strings.Contains(changed.body, `"nodes":[]`) {
		t.Errorf("a changed list: HTTP %d, %s", changed.status, changed.body)
	}
	f.get(t, f.URL()+"/v1/pools/none/ready").refusal(t, http.StatusNotFound, api.NotFound)
}

// follow opens the event stream, and returns a reader of its changes.
func (f *testFarm) follow(t *testing.T, lastID string) func() (api.Change, bool) {
	req := f.request(t, f.URL()+"/v1/events")
	req.Header.Set("Last-Event-ID", lastID)
	resp, err := f.client.Do(req) //nolint:bodyclose // The end of the test does.
	check(t, err)
	lines := bufio.NewScanner(resp.Body)
	return func() (api.Change, bool) {
		for id := ""; lines.Scan(); {
			if field, value, _ := strings.Cut(lines.Text(), ": "); field == "id" {
				id = value
			} else if field == "data" {
				change := fromJSON[api.Change](t, value)
				return change, change.ID == id
			}
		}
		return api.Change{}, false
	}
}

func TestEventStreamResumes(t *testing.T) {
	f := newFarm(t, "")
	f.node(t, "gpu-1")
	expect := func(next func() (api.Change, bool), kind api.ChangeKind, state api.State) string {
		t.Helper()
		change, ok := next()
		if !ok || change.Kind != kind || len(change.Nodes) != 1 || change.Nodes[0].State != state {
			t.Fatalf("want %s with a node that is %s, got %+v", kind, state, change)
		}
		return change.ID
	}
	live := f.follow(t, "")
	expect(live, api.Snapshot, api.Admitted)
	f.run(t, 0, "nodes", "drain", "gpu-1")
	seen := expect(live, api.Changed, api.Draining)
	f.run(t, 0, "nodes", "resume", "gpu-1")
	f.run(t, 0, "nodes", "revoke", "gpu-1")
	resumed := f.follow(t, seen)
	expect(resumed, api.Changed, api.Admitted)
	expect(resumed, api.Changed, api.Denied)

	stop(t, f.Gateway)
	if change, ok := resumed(); ok {
		t.Errorf("after the last change came %+v", change)
	}
	check(t, f.Serve(t.Context()))
	expect(f.follow(t, seen), api.Snapshot, api.Denied)
}

func TestGRPCHealth(t *testing.T) {
	f := newFarm(t, "")
	f.node(t, "gpu-1")
	conn, err := grpc.NewClient(f.Address, grpc.WithTransportCredentials(credentials.NewTLS(f.tls(t))))
	check(t, err)
	defer conn.Close() //nolint:errcheck // The test is over.
	client := healthv1.NewHealthClient(conn)
	const serving, notServing = healthv1.HealthCheckResponse_SERVING, healthv1.HealthCheckResponse_NOT_SERVING
	expect := func(service string, want healthv1.HealthCheckResponse_ServingStatus) {
		t.Helper()
		if got, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: service}); got.GetStatus() != want {
			t.Errorf("%q: %v, %v", service, got, err)
		}
	}
	expect("node/gpu-1", serving)
	expect("pool/h100-eu", serving)
	if _, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: "node/none"}); status.Code(err) != codes.NotFound {
		t.Errorf("an unknown node: %v", err)
	}
	watch, err := client.Watch(t.Context(), &healthv1.HealthCheckRequest{Service: "node/gpu-1"})
	check(t, err)
	for _, want := range []healthv1.HealthCheckResponse_ServingStatus{serving, notServing} {
		if got, err := watch.Recv(); got.GetStatus() != want {
			t.Fatalf("the watch: want %s, got %v, %v", want, got, err)
		}
		f.run(t, 0, "nodes", "revoke", "gpu-1")
	}
	expect("pool/h100-eu", notServing)
	expect("", serving)
}

func TestAgentCheckAnswers(t *testing.T) {
	f := newFarm(t, "")
	f.node(t, "gpu-1")
	expect := func(sent, want string) {
		t.Helper()
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", f.AgentCheck)
		check(t, err)
		defer conn.Close()
		fmt.Fprint(conn, sent)
		if got, err := io.ReadAll(conn); string(got) != want || err != nil && !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%.20q: got %q, %v; want %q", sent, got, err, want)
		}
	}
	expect("gpu-1\r\n", "up\n")
	expect("up ready\n", "down #not_found\n")
	expect(strings.Repeat("x", 4096), "")
	f.run(t, 0, "nodes", "drain", "gpu-1")
	expect("gpu-1\n", "down #node_draining\n")
}

func TestWorkloadSocket(t *testing.T) {
	f := newFarm(t, "")
	n, shared := f.node(t, "gpu-1"), f.node(t, "gpu-2", "--workload-group", fmt.Sprint(os.Getgid()))
	for path, want := range map[string]os.FileMode{
		n.StateDir: 0o700, filepath.Join(n.StateDir, "agent.sock"): 0o600, filepath.Join(n.StateDir, "lease.key"): 0o600,
		shared.StateDir: 0o750, filepath.Join(shared.StateDir, "agent.sock"): 0o660, filepath.Join(shared.StateDir, "lease.key"): 0o640,
		filepath.Join(shared.StateDir, "encryption.key"): 0o600,
	} {
		info, err := os.Stat(path)
		if check(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has mode %o, want %o", path, info.Mode().Perm(), want)
		}
	}
	if got, err := n.Socket.Token(t.Context()); err != nil || got.Entitlement != entitlement(n.StateDir) {
		t.Errorf("the token: %+v, %v", got, err)
	}
	if err := n.Socket.Authorize(f.request(t, "/no/host")); api.CodeOf(err) != api.BadRequest {
		t.Errorf("a proof for no address: %v", err)
	}

	ask := func(query string) (*http.Request, reply) {
		req := f.request(t, f.URL()+"/v1/auth?"+query)
		check(t, n.Socket.Authorize(req))
		return req, f.send(t, req)
	}
	used, accepted := ask("pool=other&pool=h100-eu&jurisdiction=EU")
	if accepted.status != http.StatusOK || accepted.header.Get("Attestgate-Node") != "gpu-1" {
		t.Errorf("HTTP %d, %v: %s", accepted.status, accepted.header, accepted.body)
	}
	f.send(t, used).refusal(t, http.StatusUnauthorized, api.Code(token.ProofReplayed))
	for query, code := range map[string]api.Code{
		"pool=other": api.NotAllowed, "pool=": api.NotAllowed, "jurisdiction=US": api.NotAllowed, "audience=https://other.example": api.NotAllowed,
		"pools=other": api.BadRequest, "pool=other;x": api.BadRequest, "origin=https://other.example": api.Code(token.ProofInvalid),
	} {
		if _, got := ask(query); fromJSON[api.Problem](t, got.body).Code != code || got.header.Get("Attestgate-Node") != "" {
			t.Errorf("%s: want %s, got %s", query, code, got.body)
		}
	}
}

func TestNoisyNodeStarvesNoOther(t *testing.T) {
	f := newFleet(t, func(c *gateway.Config) { c.Limits.Node = 1 })
	noisy := f.caller(t, f.joinToken, "noisy")
	check(t, noisy.present(t, noisy.answer(t, newDevices().all()...)))
	testenv.Eventually(t, "the noisy node is limited", func() bool {
		_, err := noisy.client.Challenge(t.Context(), noisy.key, api.ChallengeRequest{Node: "noisy"})
		return api.CodeOf(err) == api.RateLimited
	})
	if _, err := noisy.client.Renew(t.Context(), noisy.key); err != nil {
		t.Errorf("its own attestations crowd out its renewal: %v", err)
	}
	f.undisturbed(t)
}
