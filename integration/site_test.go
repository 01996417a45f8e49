package integration_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
)

// A site is an operator's folder, with a real gateway as a process of its own
// and a policy learned from a software TPM. Only commands set it up.
type site struct {
	rig.Program
	url     string
	tpm     testenv.TPM
	gateway *rig.Process
}

// measureKernel extends PCR 4, as firmware does when it starts a kernel.
const measureKernel = "4:sha256=1111111111111111111111111111111111111111111111111111111111111111"

func newSite(t *testing.T) *site {
	t.Helper()
	address, err := rig.FreeAddress(t.Context())
	check(t, err)
	s := &site{Program: binary(t), url: "https://" + address, tpm: testenv.StartTPM(t)}
	s.tpm.Tool(t, "tpm2_pcrextend", measureKernel)
	s.run(t, 0, "init", "--url", s.url, "--trust-tpm", s.tpm.Root, "--trust-tpm", s.tpm.Issuer)
	const config = "attestgate-data/config.yaml"
	s.write(t, config, s.read(t, config)+"offline: true\ntimers: {evidence: 500ms}\n")
	s.serve(t)

	s.run(t, 0, "collect", "--kinds", "tpm", "--tpm", s.tpm.Socket, "--ak-out", "ak.pem", "--out", "evidence.json")
	s.write(t, "policy.yaml", s.run(t, 0, "policy", "learn", "evidence.json", "--trust", "ak.pem", "--offline", "--pool", "edge", "--jurisdiction", "EU").Stdout)
	mentions(t, s.run(t, 1, "policy", "apply", "policy.yaml").Stderr, "unreviewed")
	s.run(t, 0, "policy", "apply", "policy.yaml", "--accept-unreviewed")
	s.write(t, "join.token", s.run(t, 0, "join-token", "create", "--pool", "edge").Stdout)
	return s
}

func (s *site) serve(t *testing.T) { s.gateway = start(t, s.Program, "gateway listening", "serve") }

func (s *site) run(t *testing.T, status int, args ...string) rig.Result {
	t.Helper()
	return run(t, s.Program, status, args...)
}

// agent returns the arguments that run the agent of node edge-1.
func (s *site) agent(stateDir string, more ...string) []string {
	return append([]string{"agent", "--gateway", s.url, "--join-token-file", "join.token", "--name", "edge-1", "--tpm", s.tpm.Socket, "--state-dir", stateDir, "--spool-dir", stateDir + "-spool"}, more...)
}

func (s *site) node(t *testing.T) api.Node {
	t.Helper()
	return fromJSON[api.Node](t, s.run(t, 0, "nodes", "show", "edge-1", "--json").Stdout)
}

func (s *site) read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(s.Dir, name))
	check(t, err)
	return string(data)
}

func (s *site) write(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(s.Dir, name), []byte(content), 0o600))
}

// get fetches an address as an outsider that holds only the gateway's CA.
func (s *site) get(t *testing.T, address string) reply {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.read(t, "attestgate-data/ca.pem")))
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	check(t, err)
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}
