package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/farm"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
)

func TestHAProxy(t *testing.T) {
	program := testenv.Program(t, "haproxy")
	f := newFarm(t, "timers: {drain: 1h}")
	obeying, ignoring := f.node(t, "gpu-1"), f.node(t, "gpu-2", "--observe")
	h, err := f.StartHAProxy(t.Context(), program, []*farm.Node{obeying, ignoring})
	check(t, err)
	servers := func() map[string]farm.Server {
		all, err := h.Servers(t.Context())
		check(t, err)
		return all
	}
	streams := []*farm.Stream{f.hold(t, h.URL), f.hold(t, h.URL)}
	if s := servers(); s["gpu-1"].Sent != 1 || s["gpu-2"].Sent != 1 {
		t.Fatalf("want a stream on each node: %+v", s)
	}

	// The gateway's word takes out a node whose own health check still passes.
	f.run(t, 0, "nodes", "revoke", "gpu-2")
	testenv.Eventually(t, "HAProxy takes gpu-2 out", func() bool { return !servers()["gpu-2"].Up })
	f.Gateway.Kill()
	for range 10 {
		check(t, f.complete(t, h.URL))
	}
	if s := servers(); s["gpu-2"].Sent != 1 || !s["gpu-2"].Checked || !s["gpu-1"].Up {
		t.Errorf("with the gateway down, want gpu-1 in and gpu-2 still out: %+v", s)
	}
	f.Engine.Release()
	for _, stream := range streams {
		check(t, stream.Finish())
	}

	// An agent that has lost its keys has no certificate to show.
	obeying.Process.Kill()
	check(t, os.RemoveAll(obeying.StateDir))
	check(t, obeying.Start(t.Context(), "--observe"))
	testenv.Eventually(t, "HAProxy takes gpu-1 out", func() bool { return !servers()["gpu-1"].Up })
	if f.complete(t, h.URL) == nil {
		t.Error("a node with no lease certificate was given a request")
	}
}

// A routed farm has two nodes, a guarded service, and the addresses of a router.
type routed struct {
	*testFarm
	nodes              [2]*farm.Node
	inference, guarded string
	// pairs replace the addresses in the shipped files.
	pairs []string
}

func newRouted(t *testing.T) *routed {
	t.Helper()
	r := &routed{testFarm: newFarm(t, "timers: {drain: 1h}")}
	r.nodes = [2]*farm.Node{r.node(t, "gpu-1"), r.node(t, "gpu-2")}
	service, err := r.Host(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Method, " ", req.RequestURI, " by ", req.Header["Attestgate-Node"], req.Header["Attestgate-Jurisdiction"])
	}))
	check(t, err)
	r.inference, err = rig.FreeAddress(t.Context())
	check(t, err)
	r.guarded, err = rig.FreeAddress(t.Context())
	check(t, err)
	r.pairs = []string{
		"10.0.0.11:9443", r.nodes[0].Address, "10.0.0.12:9443", r.nodes[1].Address, "10.0.0.20:8000", service,
		"127.0.0.1:8080", r.inference, "127.0.0.1:8081", r.guarded,
	}
	return r
}

// exercise requires of a running router that it streams, guards its service, and
// moves on from a revoked node.
func (r *routed) exercise(t *testing.T, program string, args ...string) {
	process, err := r.Run(t.Context(), rig.Program{Path: program, Dir: r.Program.Dir}, args...)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(process.Kill())
		}
	})
	// A reply that was buffered would never begin.
	streams := []*farm.Stream{r.hold(t, "http://"+r.inference), r.hold(t, "http://"+r.inference)}

	visit := func(n *farm.Node, change func(*http.Request)) reply {
		req := r.request(t, "http://"+r.guarded+"/models/a%20b?part=1")
		req.Method = http.MethodPut
		check(t, n.Socket.Authorize(req))
		change(req)
		return r.send(t, req)
	}
	if got := visit(r.nodes[0], func(req *http.Request) { req.Header.Set("Attestgate-Node", "forged") }); got.body != "PUT /models/a%20b?part=1 by [gpu-1] [EU]" {
		t.Errorf("an entitled node got HTTP %d: %s", got.status, got.body)
	}
	for name, change := range map[string]func(*http.Request){
		"no token":       func(req *http.Request) { req.Header.Del("Authorization") },
		"no proof":       func(req *http.Request) { req.Header.Del("DPoP") },
		"another method": func(req *http.Request) { req.Method = http.MethodDelete; req.Header.Set("X-Forwarded-Method", "PUT") },
		"another path":   func(req *http.Request) { req.URL.Path = "/x"; req.Header.Set("X-Forwarded-Uri", "/models/a%20b") },
	} {
		if got := visit(r.nodes[0], change); got.status != http.StatusUnauthorized {
			t.Errorf("%s: HTTP %d: %s", name, got.status, got.body)
		}
	}
	revoke := func(*http.Request) { r.run(t, 0, "nodes", "revoke", "gpu-1") }
	if got := visit(r.nodes[0], revoke); got.status != http.StatusForbidden {
		t.Errorf("a revoked node's entitlement: HTTP %d: %s", got.status, got.body)
	}

	awaitState(t, r.nodes[0], api.Denied)
	r.Gateway.Kill()
	inARow := 0
	testenv.Eventually(t, "every request goes to the other node", func() bool {
		if inARow++; r.complete(t, "http://"+r.inference) != nil {
			inARow = 0
		}
		return inARow == 20
	})
	if got := visit(r.nodes[1], func(*http.Request) {}); got.status < http.StatusInternalServerError {
		t.Errorf("with the gateway down, the service answers HTTP %d: %s", got.status, got.body)
	}
	r.Engine.Release()
	for _, stream := range streams {
		check(t, stream.Finish())
	}
}

func TestNginx(t *testing.T) {
	program := testenv.Program(t, "nginx")
	r := newRouted(t)
	included, err := r.Deploy("nginx/attestgate.conf", r.pairs...)
	check(t, err)
	var temporary strings.Builder
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		fmt.Fprintf(&temporary, "%s_temp_path %s;", kind, kind)
	}
	main := fmt.Sprintf("daemon off; master_process off; pid nginx.pid; events {} http { access_log off; %s include %s; }", &temporary, included)
	check(t, os.WriteFile(r.Path("nginx.conf"), []byte(main), 0o600))
	r.exercise(t, program, "-e", "stderr", "-p", r.Program.Dir, "-c", "nginx.conf")
}

func TestTraefik(t *testing.T) {
	program := testenv.Program(t, "traefik")
	r := newRouted(t)
	_, err := r.Deploy("traefik/attestgate.yml", r.pairs...)
	check(t, err)
	static, err := r.Deploy("traefik/traefik.yml", append(r.pairs, "/etc/traefik", r.Program.Dir)...)
	check(t, err)
	r.exercise(t, program, "--configFile", static)
}
