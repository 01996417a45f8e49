package gateway

import (
	"context"
	"errors"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/audit"
)

// Export prepares an export of the ledger for an auditor.
func (g *Gateway) Export(ctx context.Context, req api.ExportRequest) (*audit.Export, error) {
	return audit.Source{
		Log: g.Ledger(), Signer: g.keys.Ledger, TokenKeys: g.KeySet(), Now: g.now(),
		Explain: func(err error) *api.Problem {
			problem, _ := errors.AsType[*api.Problem](g.errReading(err))
			return problem
		},
	}.Prepare(ctx, req)
}
