package integration_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
)

const unknownKernel = "4:sha256=2222222222222222222222222222222222222222222222222222222222222222"

// entitlement returns the JWT in a state folder, or "" if there is none.
func entitlement(stateDir string) string {
	data, _ := os.ReadFile(filepath.Join(stateDir, "entitlement.jwt"))
	return string(data)
}

func (s *site) requireHealth(t *testing.T, status int, state api.State) {
	t.Helper()
	reply := s.get(t, s.url+"/v1/nodes/edge-1/health")
	// A busy machine can make the evidence overdue.
	if got := fromJSON[api.NodeHealth](t, reply.body).State; reply.status != status || got != state && (!got.Serving() || !state.Serving()) {
		t.Fatalf("health: want HTTP %d and %s, got HTTP %d: %s", status, state, reply.status, reply.body)
	}
}

func TestAgentOnSoftwareTPM(t *testing.T) {
	jose := rig.Program{Path: testenv.Program(t, "jose")}
	s, state := newSite(t), testenv.MemoryDir(t)
	jose.Dir = s.Dir

	agent := start(t, s.Program, "pending_approval", s.agent(state)...)
	s.requireHealth(t, http.StatusServiceUnavailable, api.Pending)
	if entitlement(state) != "" {
		t.Fatal("a pending node holds an entitlement")
	}
	mentions(t, s.run(t, 0, "nodes", "list").Stdout, "edge-1", "pending")

	s.run(t, 0, "nodes", "approve", "edge-1")
	testenv.Eventually(t, "the agent holds an entitlement", func() bool { return entitlement(state) != "" })
	s.requireHealth(t, http.StatusOK, api.Admitted)
	if claims, ok := s.node(t).Devices[0].Claims.(*verifiers.TPMClaims); !ok || claims.TrustedBy != "ek_certificate" {
		t.Errorf("want a TPM trusted by its EK certificate, got %+v", claims)
	}

	// An outside tool checks the JWT with the published keys alone.
	jwt := entitlement(state)
	s.write(t, "jwks.json", s.get(t, fromJSON[token.Discovery](t, s.get(t, s.url+token.DiscoveryPath).body).JWKS).body)
	s.write(t, "entitlement.jwt", jwt)
	claims := fromJSON[token.Entitlement](t, run(t, jose, 0, "jws", "ver", "-i", "entitlement.jwt", "-k", "jwks.json", "-O", "-").Stdout)
	if claims.Issuer != s.url || claims.Subject != "edge-1" || claims.Pool != "edge" || claims.Jurisdiction != "EU" || claims.Simulated || claims.Expiry-claims.IssuedAt != 300 {
		t.Errorf("claims: %+v", claims)
	}
	parts := strings.Split(jwt, ".")
	s.write(t, "forged.jwt", parts[0]+".e30."+parts[2])
	run(t, jose, 1, "jws", "ver", "-i", "forged.jwt", "-k", "jwks.json")
	s.checkLease(t, jose, state, claims)

	s.tpm.Tool(t, "tpm2_pcrextend", unknownKernel)
	testenv.Eventually(t, "the agent drops its entitlement", func() bool { return entitlement(state) == "" })
	s.requireHealth(t, http.StatusServiceUnavailable, api.Denied)
	reason := s.node(t).Reasons[0]
	if reason.Code != verifiers.MeasurementMismatch || reason.Device == "" || reason.Field != "PCR 4" || reason.Expected == reason.Actual {
		t.Errorf("reason: %+v", reason)
	}
	mentions(t, s.read(t, "policy.yaml"), reason.Expected)
	mentions(t, strings.ToLower(string(s.tpm.Tool(t, "tpm2_pcrread", "sha256:4"))), reason.Actual)
	mentions(t, s.run(t, 0, "nodes", "show", "edge-1").Stdout, "denied", reason.Device, "PCR 4", reason.Expected, reason.Actual)
	check(t, agent.Await(patience(t), reason.Actual))
	stop(t, agent)
	mentions(t, s.run(t, 1, s.agent(state, "--once")...).Stderr, "measurement_mismatch", "PCR 4", reason.Expected, reason.Actual)
	stop(t, s.gateway)
}

// checkLease requires that the lease certificate comes from the nodes' CA, and
// that it and the entitlement are both for the key in the state folder.
func (s *site) checkLease(t *testing.T, jose rig.Program, state string, claims token.Entitlement) {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(filepath.Join(state, "lease.crt"), filepath.Join(state, "lease.key"))
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.read(t, "attestgate-data/node-ca.pem")))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	check(t, err)
	mentions(t, fmt.Sprint(pair.Leaf.URIs), "spiffe://127.0.0.1/pool/edge/node/edge-1")

	point := pair.Leaf.RawSubjectPublicKeyInfo[len(pair.Leaf.RawSubjectPublicKeyInfo)-64:]
	encode := base64.RawURLEncoding.EncodeToString
	s.write(t, "node.jwk", fmt.Sprintf(`{"kty":"EC","crv":"P-256","x":%q,"y":%q}`, encode(point[:32]), encode(point[32:])))
	if got := strings.TrimSpace(run(t, jose, 0, "jwk", "thp", "-i", "node.jwk", "-a", "S256").Stdout); got != claims.Confirmation.Thumbprint {
		t.Errorf("the entitlement names key %s, and the certificate is for %s", claims.Confirmation.Thumbprint, got)
	}
}

func TestKilledGatewayKeepsItsNodes(t *testing.T) {
	s, state := newSite(t), testenv.MemoryDir(t)
	crash := func() {
		s.gateway.Kill()
		s.serve(t)
	}
	s.run(t, 3, s.agent(state, "--once")...)
	crash()
	s.requireHealth(t, http.StatusServiceUnavailable, api.Pending)
	s.run(t, 0, "nodes", "approve", "--pool", "edge")
	crash()
	s.run(t, 0, s.agent(state, "--once")...)
	before, keys := s.node(t), s.get(t, s.url+token.JWKSPath).body
	crash()
	s.requireHealth(t, http.StatusOK, api.Admitted)
	if after := s.node(t); !slices.Equal(after.Hardware, before.Hardware) || !after.LeaseEndsAt.Equal(before.LeaseEndsAt) || s.get(t, s.url+token.JWKSPath).body != keys {
		t.Errorf("before the crash: %+v\nafter: %+v", before, after)
	}
	if s.run(t, 0, "policy", "show").Stdout != s.read(t, "policy.yaml") {
		t.Error("the policy has changed")
	}

	// A running agent holds its entitlement through an outage, then attests again.
	agent := start(t, s.Program, "admitted", s.agent(state)...)
	s.gateway.Kill()
	check(t, agent.Await(patience(t), "cannot reach the gateway"))
	if entitlement(state) == "" {
		t.Error("the agent dropped its entitlement while the gateway was down")
	}
	restarted := time.Now()
	s.serve(t)
	testenv.Eventually(t, "the agent attests again", func() bool { return s.node(t).EvidenceAt.After(restarted) })
	stop(t, agent)

	s.run(t, 0, "nodes", "revoke", "edge-1")
	crash()
	s.requireHealth(t, http.StatusServiceUnavailable, api.Denied)
	mentions(t, s.run(t, 1, s.agent(state, "--once")...).Stderr, "node_revoked")
}

func TestOperatorManagesNodes(t *testing.T) {
	s := newSite(t)
	// A new state folder is what a reboot leaves.
	boot := func(status int, args ...string) rig.Result {
		return s.run(t, status, s.agent(testenv.MemoryDir(t), append(args, "--once")...)...)
	}
	if problem := fromJSON[api.Problem](t, boot(3, "--json").Stdout); problem.Code != api.PendingApproval {
		t.Fatalf("got %+v", problem)
	}
	hardware := s.node(t).Waiting
	s.run(t, 0, "nodes", "remove", "edge-1")

	for mistake, want := range map[string]string{
		"nodes: [{name: a, pool: edge}]":               "version: want 1",
		"version: 1\nnodes: []":                        "lists no node",
		"version: 1\nnodes:\n  - name: a":              "line 3",
		"version: 1\nnodes: [{name: a, serial: 1234}]": `unknown key "serial"`,
	} {
		s.write(t, "inventory.yaml", mistake)
		mentions(t, s.run(t, 2, "nodes", "approve", "--inventory", "inventory.yaml").Stderr, want)
	}
	s.write(t, "inventory.yaml", "\ufeffVersion: 1\r\nNodes:\r\n- name: edge-1\r\n  pool: edge\r\n  hardware: "+strings.ToUpper(hardware[0])+"\r\n")
	s.run(t, 0, "nodes", "approve", "--inventory", "inventory.yaml")
	if grant := fromJSON[api.Grant](t, boot(0, "--json").Stdout); grant.Node != "edge-1" || grant.Entitlement == "" {
		t.Errorf("got %+v", grant)
	}
	boot(0)
	mentions(t, boot(1, "--name", "twin").Stderr, "device_claimed")

	s.run(t, 0, "nodes", "revoke", "edge-1")
	mentions(t, boot(1, "--name", "twin").Stderr, "device_banned")
	mentions(t, s.run(t, 1, "nodes", "approve", "--inventory", "inventory.yaml").Stderr, "revoked")
	s.run(t, 1, "nodes", "remove", "edge-1")
	s.run(t, 0, "nodes", "approve", "edge-1")
	boot(0)

	tokens := fromJSON[[]api.JoinToken](t, s.run(t, 0, "join-token", "list", "--json").Stdout)
	if len(tokens) != 1 || tokens[0].Token != "" {
		t.Fatalf("want one token without its secret, got %+v", tokens)
	}
	s.run(t, 0, "join-token", "revoke", tokens[0].ID)
	mentions(t, boot(1).Stderr, "join_token_revoked")
	s.requireHealth(t, http.StatusOK, api.Admitted)
}

func TestSimulatedRootsAtRealGateway(t *testing.T) {
	s, state := newSite(t), testenv.MemoryDir(t)
	s.run(t, 3, s.agent(state, "--once")...)
	s.run(t, 0, "nodes", "approve", "edge-1")
	s.run(t, 0, s.agent(state, "--once")...)

	_, pool, _ := strings.Cut(fleetPolicy(), "pools:\n")
	s.write(t, "policy.yaml", s.read(t, "policy.yaml")+pool)
	s.run(t, 0, "policy", "apply", "policy.yaml", "--accept-unreviewed")
	join := s.run(t, 0, "join-token", "create", "--pool", "gpu", "--auto-approve").Stdout
	c, d := (&localGateway{url: s.url}).caller(t, join, "simulated"), newDevices()
	d.cpu.Set(func(s *sim.SNPSettings) { s.Table = true }) // it offers its own root
	problem, refused := errors.AsType[*api.Problem](c.present(t, c.answer(t, d.all()...)))
	if !refused || problem.Code != api.Code(verifiers.UntrustedRoot) || problem.Status != http.StatusForbidden {
		t.Fatalf("got %+v, want 403 untrusted_root", problem)
	}
	var untrusted []string
	for _, r := range problem.Reasons {
		if r.Code == verifiers.UntrustedRoot {
			untrusted = append(untrusted, r.Device)
		}
	}
	if len(untrusted) != 4 {
		t.Errorf("want the CPU, the TPM and both GPUs untrusted, got %v", problem.Reasons)
	}
	s.requireHealth(t, http.StatusOK, api.Admitted)
	s.run(t, 0, s.agent(state, "--once")...)

	// Nor can it be told to trust them.
	s.write(t, "simulated.der", string(world().Roots()[4].Raw))
	mentions(t, s.run(t, 1, "init", "--data", "other", "--trust-tpm", "simulated.der").Stderr, "not initialised for simulation")
}
