package integration_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/server"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/verifiers/input"
	"github.com/attestgate/attestgate/verifiers/sim"
)

// A gatewaySetup describes a gateway to run inside the test's process.
type gatewaySetup struct {
	// vendors stands in for every vendor, on loopback.
	vendors http.Handler
	// simulation, if set, is a world whose roots the gateway trusts.
	simulation *sim.World
	now        func() time.Time
	configure  func(*gateway.Config)
}

// A localGateway serves TLS on loopback until the test ends.
type localGateway struct {
	url, credential string
	admin           *api.Client
	now             func() time.Time
}

func (s gatewaySetup) start(t *testing.T) *localGateway {
	t.Helper()
	vendors := httptest.NewServer(s.vendors)
	t.Cleanup(vendors.Close)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	dir, setup := t.TempDir(), gateway.Setup{URL: "https://" + listener.Addr().String(), Mirror: vendors.URL}
	if s.simulation != nil {
		setup.SimulationRoots = s.simulation.Roots()
	}
	check(t, gateway.Init(t.Context(), dir, setup))
	config, err := gateway.LoadConfig(filepath.Join(dir, gateway.ConfigFile))
	check(t, err)
	// No verdict here may depend on how busy the machine is.
	config.Timers.VendorWait, config.Timers.Evidence = 30*time.Second, 20*time.Minute
	config.Vendors.AMD.Timeout, config.Vendors.Intel.Timeout = time.Minute, time.Minute
	config.Vendors.NVIDIARIM.Timeout, config.Vendors.NVIDIAOCSP.Timeout = time.Minute, time.Minute
	config.Limits.Node, config.Limits.Secret, config.Limits.Failures = 1000, 1000, 1000
	if s.configure != nil {
		s.configure(&config)
	}
	g, err := gateway.Open(t.Context(), dir, config, gateway.Options{Now: s.now})
	check(t, err)
	serving, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	served := make(chan error, 1)
	go func() { served <- server.Serve(serving, g, listener, nil) }()
	t.Cleanup(func() {
		cancel()
		check(t, errors.Join(<-served, g.Close()))
	})
	local := &localGateway{url: setup.URL, now: g.Now}
	local.credential, err = input.ReadSecret(filepath.Join(dir, gateway.CredentialFile))
	check(t, err)
	local.admin = local.client(t, local.credential)
	return local
}

func (g *localGateway) client(t *testing.T, secret string) *api.Client {
	t.Helper()
	client, err := api.NewClient(g.url, secret)
	check(t, err)
	t.Cleanup(client.HTTP().CloseIdleConnections)
	return client
}

// verifier returns a relying party's checker, which finds the keys by discovery.
func (g *localGateway) verifier(t *testing.T, allowSimulated bool) *token.Verifier {
	t.Helper()
	v, err := token.NewVerifier(token.Config{Issuer: g.url, Keys: token.Discover(g.url, g.admin.HTTP()), AllowSimulated: allowSimulated, Now: g.now})
	check(t, err)
	return v
}

// request returns a request with the admin's credential.
func (g *localGateway) request(t *testing.T, method, path string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, g.url+path, body)
	check(t, err)
	req.Header.Set("Authorization", "Bearer "+g.credential)
	return req
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (g *localGateway) send(t *testing.T, req *http.Request) reply {
	t.Helper()
	resp, err := g.admin.HTTP().Do(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}

// refusal requires that the reply is a problem with a status and a code.
func (r reply) refusal(t *testing.T, status int, code api.Code) api.Problem {
	t.Helper()
	problem := fromJSON[api.Problem](t, r.body)
	if r.status != status || problem.Status != status || problem.Code != code || problem.Detail == "" || r.header.Get("Content-Type") != "application/problem+json" {
		t.Errorf("want HTTP %d with problem %s, got HTTP %d, %s: %.500s", status, code, r.status, r.header.Get("Content-Type"), r.body)
	}
	return problem
}
