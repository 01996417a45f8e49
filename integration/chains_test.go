package integration_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/integration/internal/farm"
)

// composites stops some agents, which then send all that they have spooled, and
// composes chains from the gateway's ledger, with the EU alone allowed. The gateway
// goes on running.
func (f *testFarm) composites(t *testing.T, nodes []*farm.Node, chains ...receipt.Hash) (composed []receipt.Composite) {
	t.Helper()
	for _, n := range nodes {
		stop(t, n.Process)
	}
	data, err := os.ReadFile(filepath.Join(f.Data, "keys.json"))
	check(t, err)
	k, err := keys.Parse(data)
	check(t, err)
	issuer, err := token.NewSigner(k.Token)
	check(t, err)
	db, err := store.Open(t.Context(), filepath.Join(f.Data, "attestgate.db"), k.Ledger)
	check(t, err)
	defer func() { check(t, db.Close()) }()
	for _, chain := range chains {
		page, err := db.Log().Records(t.Context(), store.RecordQuery{Chain: &chain})
		check(t, err)
		var members []receipt.Member
		for _, found := range page.Records {
			record, _, err := found.Open()
			check(t, err)
			e, err := token.PastEntitlement(t.Context(), issuer.KeySet(), found.Batch.Entitlement)
			check(t, err)
			members = append(members, receipt.Member{Record: record, Attested: !e.Declared, Jurisdiction: e.Jurisdiction})
		}
		composed = append(composed, receipt.Compose(chain, members, []string{"EU"}))
	}
	return composed
}
