package gateway

import (
	"maps"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// overdueAfter is the number of evidence intervals after which a node is degraded.
const overdueAfter = 3

func revoked(n *store.Node) bool { return n != nil && n.Denial != nil && n.Denial.Revoked }

func errRevoked(name string) *api.Problem {
	return api.Refuse(api.NodeRevoked, "node %q was revoked, and only an admin can let it back in", name)
}

func inGrace(p *store.Pass) bool {
	return slices.ContainsFunc(p.Warnings, func(f verifiers.Finding) bool { return f.Code == verifiers.CollateralInGrace })
}

// health derives a node's state from its record and the time.
func (g *Gateway) health(n *store.Node) api.NodeHealth {
	h := api.NodeHealth{Name: n.Name, Simulated: g.Simulated()}
	if n.Pass != nil {
		h.EvidenceAt = n.EvidenceAt
	}
	if n.Pass != nil && n.Denial == nil {
		// Tokens and certificates count in whole seconds, and end with the lease.
		h.LeaseEndsAt = n.EvidenceAt.Add(g.config.Timers.Lease).Truncate(time.Second)
	}
	switch now := g.now(); {
	case revoked(n):
		h.State, h.Reason = api.Denied, api.NodeRevoked
	case n.Candidate != nil && !now.Before(h.LeaseEndsAt) && (n.Denial == nil || n.Candidate.SeenAt.After(n.Denial.At)):
		h.State, h.Reason = api.Pending, api.PendingApproval
	case n.Denial != nil:
		h.State, h.Reason = api.Denied, api.Code(n.Denial.Reasons[0].Code)
	case n.Pass == nil:
		h.State, h.Reason = api.Pending, api.AwaitingEvidence
	case !now.Before(h.LeaseEndsAt):
		h.State, h.Reason = api.Expired, api.LeaseExpired
	case now.Sub(n.EvidenceAt) > overdueAfter*g.config.Timers.Evidence:
		h.State, h.Reason = api.Degraded, api.EvidenceOverdue
	case inGrace(n.Pass):
		h.State, h.Reason = api.Degraded, api.Code(verifiers.CollateralInGrace)
	default:
		h.State = api.Admitted
	}
	return h
}

// deny puts a node out at once, and queues the record of it. The same failure
// again is not a new event. The caller holds g.mu.
func (g *Gateway) deny(n *store.Node, reasons []verifiers.Finding, cause *store.Attestation) {
	denied := *n
	denied.Denial = &store.Denial{At: g.now().UTC(), Reasons: firstReasons(reasons)}
	if n.Denial != nil && slices.EqualFunc(n.Denial.Reasons, denied.Denial.Reasons, func(a, b verifiers.Finding) bool {
		return a.Code == b.Code && a.Device == b.Device && a.Field == b.Field
	}) {
		g.putNow(&denied)
		return
	}
	event := g.event(eventDenied, n.Name, "")
	event.Reasons, event.Attestation = denied.Denial.Reasons, cause
	g.putNow(&denied, event)
	g.log.Warn("node denied", "node", n.Name, "reasons", summarise(reasons))
}

// rejudge applies the policy in force to every standing verdict, and returns the
// nodes that it denied. The caller holds g.mu.
func (g *Gateway) rejudge(now time.Time) []string {
	var evicted []string
	for _, name := range slices.Sorted(maps.Keys(g.nodes)) {
		n := g.nodes[name]
		if n.Pass == nil || n.Denial != nil {
			continue
		}
		if verdict := g.policy.Decide(n.Pool, verifiers.Report{Devices: n.Pass.Devices}, now); verdict.Result != policy.Pass {
			g.deny(n, verdict.Reasons, nil)
			evicted = append(evicted, name)
		}
	}
	g.nextEnd, _ = g.policy.NextEnd(now)
	return evicted
}

// endImages denies the nodes of any image whose end has come. Whatever reads a
// node's state calls it first, so that no answer is late.
func (g *Gateway) endImages() {
	now := g.now()
	due := func() bool { return !g.nextEnd.IsZero() && !now.Before(g.nextEnd) }
	g.mu.RLock()
	wasDue := due()
	g.mu.RUnlock()
	if !wasDue {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if due() {
		g.rejudge(now)
	}
}

// NodeHealth returns a node's standing.
func (g *Gateway) NodeHealth(name string) (api.NodeHealth, error) {
	g.endImages()
	g.mu.RLock()
	defer g.mu.RUnlock()
	n := g.nodes[name]
	if n == nil {
		return api.NodeHealth{}, errNoNode(name)
	}
	return g.health(n), nil
}

func errNoNode(name string) *api.Problem {
	return api.Refuse(api.NotFound, "no node is named %.80q", name)
}

// Health returns the gateway's own state.
func (g *Gateway) Health() api.Health {
	g.endImages()
	g.mu.RLock()
	defer g.mu.RUnlock()
	h := api.Health{Status: "ok", Database: "ok", Simulated: g.Simulated(), Policy: g.policy.Digest(), Nodes: map[api.State]int{}, Vendors: []api.VendorHealth{}}
	if g.storeFailing {
		h.Status, h.Database = "degraded", "failing"
	}
	for _, n := range g.nodes {
		h.Nodes[g.health(n).State]++
	}
	for _, service := range g.suite.Services() {
		vendor := api.VendorHealth{Name: service.Name(), Breaker: service.Breaker()}
		if h.Vendors = append(h.Vendors, vendor); vendor.Breaker == "open" {
			h.Status = "degraded"
		}
	}
	return h
}
