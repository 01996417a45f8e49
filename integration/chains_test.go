package integration_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/audit"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/internal/farm"
)

// composites stops some agents, which then send all that they have spooled, and exports
// chains. It ends the gateway, and verifies each export with the ledger's key alone.
func (f *testFarm) composites(t *testing.T, nodes []*farm.Node, flags []string, chains ...receipt.Hash) (composed []receipt.Composite) {
	t.Helper()
	for _, n := range nodes {
		stop(t, n.Process)
	}
	for _, chain := range chains {
		f.run(t, 0, "audit", "export", "--chain", chain.String(), "--out", chain.String())
	}
	f.Gateway.Kill()
	key, err := os.ReadFile(filepath.Join(f.Data, "ledger.pub"))
	check(t, err)
	for _, chain := range chains {
		verified := f.run(t, 0, append([]string{"audit", "verify", chain.String(), "--key", strings.TrimSpace(string(key)), "--json", "--html", chain.String() + ".html"}, flags...)...)
		composed = append(composed, fromJSON[audit.Report](t, verified.Stdout).Chains...)
	}
	if len(composed) != len(chains) {
		t.Fatalf("the exports of %d chains hold %d", len(chains), len(composed))
	}
	return composed
}

// proveContent checks a caller's bodies against a chain's export.
func (f *testFarm) proveContent(t *testing.T, chain receipt.Hash, request string, got reply) {
	t.Helper()
	check(t, os.WriteFile(f.Path("request"), []byte(request), 0o600))
	check(t, os.WriteFile(f.Path("response"), []byte(got.body), 0o600))
	args := []string{"audit", "verify", chain.String(), "--key", filepath.Join(f.Data, "ledger.pub"), "--salt", got.header.Get(receipt.SaltHeader), "--strict"}
	mentions(t, f.run(t, 0, append(args, "--request", "request", "--response", "response")...).Stdout, got.header.Get(receipt.IDHeader), "digests matched")
	mentions(t, f.run(t, 1, append(args, "--request", "response")...).Stdout, string(audit.ContentMismatch))
	check(t, os.Remove(f.Path("request")))
	check(t, os.Remove(f.Path("response")))
}
