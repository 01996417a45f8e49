package server

import (
	"net/http"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
)

func (s *server) ledgerRoutes() []route {
	const get, post = http.MethodGet, http.MethodPost
	g := s.gateway
	return []route{
		{post, "/v1/receipts", "Record signed batches of receipts", node(s, func(r *http.Request, _ gateway.Caller, req api.Upload) (api.Uploaded, error) {
			return g.Upload(r.Context(), req)
		})},
		{get, "/v1/admin/ledger/checkpoint", "The log's key and signed heads", admin(s, func(r *http.Request, _ gateway.Admin, _ none) (api.Checkpoints, error) {
			return g.Checkpoint(r.Context())
		})},
		{get, "/v1/admin/ledger/receipts/{id}", "The records with an id, with their proofs", admin(s, func(r *http.Request, _ gateway.Admin, _ none) (api.Receipts, error) {
			return g.Receipt(r.Context(), r.PathValue("id"))
		})},
		{get, "/v1/admin/ledger/runs?node", "Each key's runs, with their gaps", admin(s, func(r *http.Request, _ gateway.Admin, _ none) ([]api.Run, error) {
			return g.Runs(r.Context(), r.URL.Query().Get("node"))
		})},
	}
}
