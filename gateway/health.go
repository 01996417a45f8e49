package gateway

import (
	"slices"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
)

// contacts records when each node's current key last made a request.
type contacts struct {
	// started stands in for nodes that have made none since.
	started time.Time
	heard   sync.Map // of time.Time, by name
}

func (c *contacts) last(n *store.Node) time.Time {
	last := c.started
	value, _ := c.heard.Load(n.Name)
	if at, ok := value.(time.Time); ok {
		last = at
	}
	if n.EvidenceAt.After(last) {
		return n.EvidenceAt
	}
	return last
}

// NodeHealth returns a node's standing.
func (g *Gateway) NodeHealth(name string) (api.NodeHealth, error) {
	g.catchUp()
	g.mu.RLock()
	defer g.mu.RUnlock()
	n := g.nodes[name]
	if n == nil {
		return api.NodeHealth{}, errNoNode(name)
	}
	return g.health(n), nil
}

// Ready returns the nodes of a pool that may take new requests and are not
// silent. If most are silent the fault is probably on the gateway's side, and
// they all stay.
func (g *Gateway) Ready(pool string) (api.Ready, error) {
	g.catchUp()
	g.mu.RLock()
	defer g.mu.RUnlock()
	_, exists := g.policy.Pool(pool)
	serving, heard := []string{}, []string{}
	since := g.now().Add(-overdueAfter * g.config.Timers.Evidence)
	for name, n := range g.nodes {
		if n.Pool != pool {
			continue
		}
		if exists = true; !g.health(n).State.Serving() {
			continue
		}
		if serving = append(serving, name); !g.contacts.last(n).Before(since) {
			heard = append(heard, name)
		}
	}
	if !exists {
		return api.Ready{}, api.Refuse(api.NotFound, "no pool is named %.80q", pool)
	}
	if 2*len(heard) < len(serving) {
		heard = serving
	}
	slices.Sort(heard)
	return api.Ready{Pool: pool, Nodes: heard}, nil
}

// Health returns the gateway's own state.
func (g *Gateway) Health() api.Health {
	g.catchUp()
	h := api.Health{
		Status: "ok", Database: api.DatabaseOK, Time: g.now().UTC(), Upcoming: g.foresight.upcoming(),
		Simulated: g.Simulated(), Nodes: map[api.State]int{}, Vendors: []api.VendorHealth{}, Collateral: g.collateralHealth(),
	}
	for _, service := range g.suite.Services() {
		vendor := api.VendorHealth{Name: service.Name(), Breaker: service.Breaker()}
		if h.Vendors = append(h.Vendors, vendor); vendor.Breaker == "open" {
			h.Status = "degraded"
		}
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, n := range g.nodes {
		node := g.health(n)
		h.Nodes[node.State]++
		if node.State.Leased() && (h.FirstLease == nil || node.LeaseEndsAt.Before(h.FirstLease.EndsAt)) {
			h.FirstLease = &api.FirstLease{Node: node.Name, EndsAt: node.LeaseEndsAt, LeftSeconds: node.LeaseLeftSeconds}
		}
	}
	if h.Policy, h.Holds = g.policy.Digest(), g.holds(); len(h.Holds) > 0 {
		h.Status = "degraded"
	}
	switch {
	case g.rolledBack.Load():
		h.Database = api.DatabaseRolledBack
	case g.status.Status == store.Restored:
		h.Database = api.DatabaseRestored
	case g.storeFailing || g.poller.cutOff.Load():
		h.Database = api.DatabaseFailing
	}
	if h.Database != api.DatabaseOK {
		h.Status = "degraded"
	}
	return h
}

// Census counts the nodes of each pool by state.
func (g *Gateway) Census() map[string]map[api.State]int {
	g.catchUp()
	g.mu.RLock()
	defer g.mu.RUnlock()
	pools := map[string]map[api.State]int{}
	for _, pool := range g.policy.Pools() {
		pools[pool] = map[api.State]int{}
	}
	for _, n := range g.nodes {
		if pools[n.Pool] == nil {
			pools[n.Pool] = map[api.State]int{}
		}
		pools[n.Pool][g.health(n).State]++
	}
	return pools
}

func (g *Gateway) collateralHealth() (h api.CollateralHealth) {
	now := g.now()
	for _, item := range g.cache.InUse() {
		if item.FetchedAt.IsZero() {
			h.Missing++
			continue
		}
		h.Held++
		h.OldestAgeSeconds = max(h.OldestAgeSeconds, seconds(now.Sub(item.FetchedAt)))
		if item.ExpiresAt.IsZero() {
			continue
		}
		if now.After(item.ExpiresAt) {
			h.Stale++
		}
		if h.FirstExpiresAt.IsZero() || item.ExpiresAt.Before(h.FirstExpiresAt) {
			h.FirstExpiresAt = item.ExpiresAt
		}
	}
	return h
}
