package gateway

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

const declaredPool = "  amd: {jurisdiction: EU, declared: true, models: [small]}\n"

// bare returns a machine with no devices, and a join token made for its name.
func (r *rig) bare(name, pool string) *machine {
	return (&machine{rig: r, name: name}).rebooted().with(r.newToken(api.JoinTokenRequest{Pool: pool, Node: name, AutoApprove: true}))
}

func TestDeclaredNodeIsLabelled(t *testing.T) {
	r := newRig(t)
	r.apply(rules(image{name: "blue"}) + declaredPool + "data_classes: {open: {pools: [amd, tpm], jurisdictions: EU}, closed: {pools: tpm, jurisdictions: EU}}\n")
	m := r.bare("mi300", "amd")
	m.pass()
	r.restart()
	r.wantState(api.Admitted, "", m)
	grant := m.rebooted().pass()
	health, err := r.NodeHealth(m.name)
	check(t, err)
	equal(t, "labels", []bool{grant.Declared, health.Declared, r.machine("h100", "tpm").pass().Declared}, []bool{true, true, false})
	equal(t, "data classes", grant.Split.DataClasses, []api.DataClass{{Name: "open", Pools: []string{"amd", "tpm"}}})

	block, _ := pem.Decode([]byte(grant.Certificate))
	lease, err := x509.ParseCertificate(block.Bytes)
	check(t, err)
	equal(t, "names", append(lease.DNSNames, lease.Subject.CommonName, lease.URIs[0].String()),
		[]string{"amd.declared.attestgate.internal", "", "spiffe://declared.simulated.127.0.0.1/pool/amd/node/mi300"})
	equal(t, "unit", slices.Contains(lease.Subject.OrganizationalUnit, "declared"), true)

	verify := func(allow bool) (*token.Entitlement, error) {
		v, err := token.NewVerifier(token.Config{Issuer: r.config.URL, Keys: r.KeySet(), Now: r.Now, AllowSimulated: true, AllowDeclared: allow})
		check(t, err)
		return v.Entitlement(t.Context(), grant.Entitlement)
	}
	if _, err := verify(false); err == nil || !strings.HasPrefix(err.Error(), string(token.TokenDeclared)) {
		t.Fatalf("by default, got %v", err)
	}
	e, err := verify(true)
	check(t, err)
	equal(t, "the entitlement's label", e.Declared, true)
	mentions(t, refused(t, errOf(r.ReleaseKey(t.Context(), e, weights.Ref{Name: "small"})), api.ModelNotAllowed).Detail, "declared")

	appraisal, err := r.Appraise(t.Context(), api.AppraisalRequest{Nonce: "00", Pool: "amd"})
	check(t, err)
	equal(t, "an appraisal of nothing", appraisal.Result, policy.Fail)
}

func TestDeclaredNodeNeedsItsOwnToken(t *testing.T) {
	r := newRig(t)
	shared := r.newToken(api.JoinTokenRequest{Pool: "cpu", AutoApprove: true})
	r.apply("version: 1\npools:\n  cpu: {jurisdiction: EU, declared: true}\n")
	refused(t, errOf(r.CreateJoinToken(t.Context(), r.admin, api.JoinTokenRequest{Pool: "cpu"})), api.BadRequest)
	m := r.bare("a", "cpu")
	refused(t, m.renamed("b").attest(), api.WrongName)
	refused(t, m.rebooted().with(shared).attest(), api.JoinTokenUnnamed)

	m.with(r.newToken(api.JoinTokenRequest{Pool: "cpu", Node: "a"}))
	refused(t, m.attest(), api.PendingApproval)
	check(t, r.approveNode("a"))
	m.pass()
	m.tpm = r.vendors.NewTPM("blue")
	refused(t, m.attest(), verifiers.UnexpectedDevice)
}

func TestDeclaredNodeTakesNoAttestedStanding(t *testing.T) {
	r := newRig(t)
	attested := rules(image{name: "blue"})
	r.apply(attested + declaredPool)
	fleet := r.fleet("tpm", 4)
	refused(t, r.bare(fleet[0].name, "amd").attest(), api.WrongPool)
	refused(t, r.bare("new", "tpm").attest(), verifiers.MissingEvidence)
	r.wantState(api.Admitted, "", fleet...)

	var declared []*machine
	for _, name := range []string{"a", "b", "c", "d"} {
		declared = append(declared, r.bare(name, "amd"))
		declared[len(declared)-1].pass()
	}
	// The two pools change places.
	applied := r.apply(strings.Replace(attested, "  tpm:\n", "  amd:\n", 1) + strings.Replace(declaredPool, "amd", "tpm", 1))
	equal(t, "evicted", applied.Evicted, names(declared...))
	equal(t, "held", applied.Held, names(fleet...))
	mentions(t, refused(t, r.bare(fleet[0].name, "tpm").attest(), api.WrongPool).Detail, "enrolled as attested")
	r.wantState(api.Degraded, api.EvictionHeld, fleet...)
	declared[0].tpm = r.vendors.NewTPM("blue")
	mentions(t, refused(t, declared[0].attest(), api.WrongPool).Detail, "enrolled as declared")
}
