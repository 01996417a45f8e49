package server

import (
	"io"
	"net/http"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers/suite"
)

type route struct {
	method, path string
	handler      http.Handler
}

// anyMethod is for a route to which routers pass on their caller's method.
const anyMethod = ""

// none stands for the body of a request that needs none.
type none struct{}

type status struct {
	Status string `json:"status"`
}

func (s *server) routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	g := s.gateway
	// Both stay 200 while vendors or the database are down: the gateway still
	// renews from memory, and a restart would lose that.
	alive := public(func() status { return status{"ok"} })
	return []route{
		{get, "/livez", alive},
		{get, "/readyz", alive},
		{get, "/v1/health", public(g.Health)},
		{get, "/v1/nodes/{name}/health", http.HandlerFunc(s.nodeHealth)},
		{get, token.DiscoveryPath, public(func() token.Discovery { return token.NewDiscovery(g.Config().URL) })},
		{get, token.JWKSPath, public(g.KeySet)},
		{get, "/v1/openapi.yaml", http.HandlerFunc(openAPI)},
		{get, "/v1/pools/{name}/ready", http.HandlerFunc(s.ready)},
		{get, "/v1/events", http.HandlerFunc(s.events)},
		{anyMethod, "/v1/auth", http.HandlerFunc(s.auth)},

		{post, "/v1/challenges", node(s, func(_ *http.Request, c gateway.Caller, req api.ChallengeRequest) (api.Challenge, error) {
			return g.Challenge(c, req)
		}, costly)},
		{post, "/v1/admissions", node(s, func(r *http.Request, c gateway.Caller, req api.AdmissionRequest) (api.Grant, error) {
			return g.Admit(r.Context(), c, req)
		}, costly)},
		{post, "/v1/renewals", node(s, func(_ *http.Request, c gateway.Caller, _ none) (api.Grant, error) {
			return g.Renew(c)
		})},
		{post, "/v1/watches", node(s, func(r *http.Request, c gateway.Caller, req api.Watch) (api.NodeHealth, error) {
			ctx, cancel := s.untilClosing(r.Context())
			defer cancel()
			return g.Watch(ctx, c, req.Version)
		})},

		{post, "/v1/appraisals", admin(s, s.appraise, costly)},
		{get, "/v1/admin/policy", admin(s, func(*http.Request, gateway.Admin, none) (api.Policy, error) {
			return g.Policy()
		})},
		{http.MethodPut, "/v1/admin/policy", admin(s, func(r *http.Request, a gateway.Admin, req api.PolicyRequest) (api.Policy, error) {
			return g.ApplyPolicy(r.Context(), a, req)
		})},
		{get, "/v1/admin/join-tokens", admin(s, func(*http.Request, gateway.Admin, none) ([]api.JoinToken, error) {
			return g.JoinTokens(), nil
		})},
		{post, "/v1/admin/join-tokens", admin(s, func(r *http.Request, a gateway.Admin, req api.JoinTokenRequest) (api.JoinToken, error) {
			return g.CreateJoinToken(r.Context(), a, req)
		})},
		{post, "/v1/admin/join-tokens/{id}/revoke", admin(s, func(r *http.Request, a gateway.Admin, _ none) (api.JoinToken, error) {
			return g.RevokeJoinToken(r.Context(), a, r.PathValue("id"))
		})},
		{get, "/v1/admin/nodes", admin(s, func(*http.Request, gateway.Admin, none) ([]api.Node, error) {
			return g.Nodes(), nil
		})},
		{get, "/v1/admin/nodes/{name}", admin(s, func(r *http.Request, _ gateway.Admin, _ none) (api.Node, error) {
			return g.Node(r.Context(), r.PathValue("name"))
		})},
		{http.MethodDelete, "/v1/admin/nodes/{name}", admin(s, func(r *http.Request, a gateway.Admin, _ none) (api.Node, error) {
			return g.RemoveNode(r.Context(), a, r.PathValue("name"), r.URL.Query().Get("lift_ban") == "true")
		})},
		{post, "/v1/admin/nodes/{name}/revoke", admin(s, func(r *http.Request, a gateway.Admin, _ none) (api.Node, error) {
			return g.RevokeNode(r.Context(), a, r.PathValue("name"), r.URL.Query().Get("now") == "true")
		})},
		{post, "/v1/admin/approvals", admin(s, func(r *http.Request, a gateway.Admin, req api.ApprovalRequest) (api.ApprovalResult, error) {
			return g.Approve(r.Context(), a, req)
		})},
		{post, "/v1/admin/nodes/{name}/drain", admin(s, func(r *http.Request, a gateway.Admin, _ none) (api.Node, error) {
			return g.SetDraining(r.Context(), a, r.PathValue("name"), true)
		})},
		{post, "/v1/admin/nodes/{name}/resume", admin(s, func(r *http.Request, a gateway.Admin, _ none) (api.Node, error) {
			return g.SetDraining(r.Context(), a, r.PathValue("name"), false)
		})},
		{post, "/v1/admin/brake/confirmations", admin(s, func(r *http.Request, a gateway.Admin, req api.ConfirmRequest) (api.Confirmation, error) {
			return g.Confirm(r.Context(), a, req)
		})},

		{get, "/v1/admin/collateral", admin(s, func(*http.Request, gateway.Admin, none) ([]api.Collateral, error) {
			return g.Collateral(), nil
		})},
		{get, "/v1/admin/collateral/needs", admin(s, func(*http.Request, gateway.Admin, none) (suite.CollateralFile, error) {
			return g.CollateralNeeds(), nil
		}, fleetWide)},
		{post, "/v1/admin/collateral/prefetches", admin(s, func(r *http.Request, _ gateway.Admin, needs suite.Needs) (api.Prefetch, error) {
			return g.Prefetch(r.Context(), needs)
		}, fleetWide)},
		{post, "/v1/admin/collateral/imports", admin(s, func(r *http.Request, a gateway.Admin, file suite.CollateralFile) (api.Imported, error) {
			return g.ImportCollateral(r.Context(), a, file)
		}, fleetWide)},
	}
}

func openAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(w, api.OpenAPI()) // a caller that has gone cannot be told
}

func (s *server) appraise(r *http.Request, _ gateway.Admin, req api.AppraisalRequest) (api.Appraisal, error) {
	appraisal, err := s.gateway.Appraise(r.Context(), req)
	if err == nil && appraisal.Result != policy.Pass {
		problem := api.RefuseVerdict(appraisal.Verdict)
		problem.Appraisal = &appraisal
		return appraisal, problem
	}
	return appraisal, err
}
