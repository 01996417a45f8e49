package integration_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
)

var world = sync.OnceValue(func() *sim.World { return sim.NewWorld(nil) })

// fleetPolicy has one pool of two-GPU servers, which may run either of two images.
func fleetPolicy() string {
	source := `version: 1
pools:
  gpu:
    jurisdiction: EU
    evidence: [snp, tpm, nvidia]
    gpus: {count: 2, mode: single}
    images:
`
	for _, image := range []string{"blue", "green"} {
		r := sim.ReferenceOf(image)
		source += fmt.Sprintf("      %s: {snp: {measurement: %q, covers_kernel: true}, tpm: {pcrs: {4: %q}}}\n", image, r.Measurement, r.PCR4)
	}
	return source
}

// A fleet is a simulated gateway with one honest node, run by the real agent.
type fleet struct {
	*localGateway
	// joinToken approves new hardware by itself, so that only a check stands
	// between a bad node and an entitlement.
	joinToken string
	// ahead is how far the gateway's clock is ahead of the system's.
	ahead   atomic.Int64
	devices devices
	honest  *agent.Agent
}

const challengeLife = time.Minute

func newFleet(t *testing.T, configure func(*gateway.Config)) *fleet {
	t.Helper()
	f := &fleet{devices: newDevices()}
	f.localGateway = gatewaySetup{
		vendors: world(), simulation: world(),
		now: func() time.Time { return time.Now().Add(time.Duration(f.ahead.Load())) },
		configure: func(c *gateway.Config) {
			if c.Timers.Challenge = challengeLife; configure != nil {
				configure(c)
			}
		},
	}.start(t)
	f.joinToken = f.openPool(t)
	var err error
	f.honest, err = agent.New(agent.Config{Gateway: f.url, JoinToken: f.joinToken, Name: "honest", Collectors: f.devices.all()})
	check(t, err)
	t.Cleanup(func() { check(t, f.honest.Close()) })
	_, err = f.honest.Attest(t.Context())
	check(t, err)
	return f
}

// openPool applies the fleet's policy, and returns a join token for its pool.
func (g *localGateway) openPool(t *testing.T) string {
	t.Helper()
	_, err := g.admin.ApplyPolicy(t.Context(), api.PolicyRequest{Source: fleetPolicy()})
	check(t, err)
	join, err := g.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{Pool: "gpu", AutoApprove: true})
	check(t, err)
	return join.Token
}

// undisturbed requires that the honest node is admitted, is accepted with the
// entitlement that it already holds, renews and attests, and was never denied.
func (f *fleet) undisturbed(t *testing.T) {
	t.Helper()
	req := f.request(t, http.MethodGet, "/v1/auth", nil)
	check(t, f.honest.Authorize(req))
	if reply := f.send(t, req); reply.status != http.StatusOK || fromJSON[api.NodeHealth](t, reply.body).State != api.Admitted {
		t.Errorf("the honest node's entitlement: HTTP %d: %s", reply.status, reply.body)
	}
	if _, err := f.honest.Renew(t.Context()); err != nil {
		t.Errorf("the honest node cannot renew: %v", err)
	}
	if _, err := f.honest.Attest(t.Context()); err != nil {
		t.Errorf("the honest node cannot attest: %v", err)
	}
	node, err := f.admin.Node(t.Context(), "honest")
	check(t, err)
	if node.State != api.Admitted || len(node.History) != 2 || len(node.Waiting) > 0 || !f.devices.gpus.Ready() {
		t.Errorf("the honest node is %s, want admitted with its GPUs ready and only its approval and admission in %v", node.State, node.History)
	}
}

type devices struct {
	cpu  *sim.SNP
	tpm  *sim.TPM
	gpus *sim.GPUs
}

func newDevices() devices {
	return devices{world().NewSNP("Genoa", "blue"), world().NewTPM("blue"), world().NewGPUs(2, 0)}
}

func (d devices) all() []verifiers.Collector { return []verifiers.Collector{d.cpu, d.tpm, d.gpus} }

// A caller speaks the node's protocol a step at a time, so that a test can do
// what the agent would not.
type caller struct {
	client          *api.Client
	name            string
	key, encryption *ecdsa.PrivateKey
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return key
}

func (g *localGateway) caller(t *testing.T, joinToken, name string) *caller {
	t.Helper()
	return &caller{g.client(t, joinToken), name, newKey(t), newKey(t)}
}

// answer asks for a challenge, and binds the collectors' evidence to it.
func (c *caller) answer(t *testing.T, collectors ...verifiers.Collector) api.AdmissionRequest {
	t.Helper()
	challenge, err := c.client.Challenge(t.Context(), c.key, api.ChallengeRequest{Node: c.name})
	check(t, err)
	req, binding := api.AdmissionRequest{Challenge: challenge.Challenge}, verifiers.Binding{Challenge: challenge.Challenge}
	var errs [4]error
	req.EncryptionKey, errs[0] = token.NewJWK(&c.encryption.PublicKey)
	binding.SigningKey, errs[1] = token.Thumbprint(&c.key.PublicKey)
	binding.EncryptionKey, errs[2] = token.Thumbprint(&c.encryption.PublicKey)
	req.Evidence, _, errs[3] = verifiers.Gather(t.Context(), collectors, binding.Nonces)
	check(t, errors.Join(errs[:]...))
	return req
}

func (c *caller) present(t *testing.T, req api.AdmissionRequest) error {
	_, err := c.client.Admit(t.Context(), c.key, req)
	return err
}
