package gateway

import (
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
)

// declaredDomain is poolDomain for declared pools.
const declaredDomain = ".declared.attestgate.internal"

// checkAssurance keeps a name attested or declared for as long as it is enrolled,
// whatever a later policy makes of its pool.
func checkAssurance(n *store.Node, verdict policy.Verdict) error {
	switch {
	case n == nil || n.Declared == verdict.Declared:
		return nil
	case n.Declared:
		return api.Refuse(api.WrongPool, "node %q was enrolled as declared, and pool %q is now attested; remove the node first", n.Name, n.Pool)
	}
	return api.Refuse(api.WrongPool, "node %q was enrolled as attested, and pool %q is declared; remove the node first", n.Name, n.Pool)
}

// outclassed reports whether a declared node's pool has come to require evidence.
// No hold may keep it among attested nodes. The caller holds g.mu.
func (g *Gateway) outclassed(n *store.Node) bool {
	pool, exists := g.policy.Pool(n.Pool)
	return n.Declared && exists && !pool.Declared
}

// declaredIdentity shares no name with an attested node's, not even a common name,
// so a router has to ask for it.
func declaredIdentity(attested keys.Identity, pool string) keys.Identity {
	uri := *attested.URI
	uri.Host = "declared." + uri.Host
	return keys.Identity{URI: &uri, Hosts: []string{pool + declaredDomain}, Declared: true}
}
