package gateway

import (
	"context"
	"slices"

	"github.com/attestgate/attestgate/gateway/api"
)

// ignorance lists the refusals that a gateway also gives when it has only missed
// something. An agent stops serving on most of them.
var ignorance = []api.Code{api.UnknownKey, api.LeaseExpired, api.PendingApproval, api.JoinTokenInvalid, api.JoinTokenRevoked}

// settling reports whether the gateway was restored so lately that nodes may not have
// attested since.
func (g *Gateway) settling() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.now().Before(g.status.Since.Add(overdueAfter * g.config.Timers.Evidence))
}

// Unsure reports whether a node that the gateway does not know, or takes for expired or
// pending, may well hold a lease.
func (g *Gateway) Unsure() bool { return g.poller.cutOff.Load() || g.settling() }

// Settled makes a call that reads memory alone. If that refuses, the cause may be a
// change that another replica has just made, so it catches up and calls again. A
// refusal that may rest on what the gateway has missed becomes one that evicts no node.
func Settled[T any](ctx context.Context, g *Gateway, call func() (T, error)) (T, error) {
	result, err := call()
	if err == nil {
		return result, nil
	}
	fresh := true
	if g.store.Shared() {
		fresh = g.Freshen(ctx)
		result, err = call()
	}
	if slices.Contains(ignorance, api.CodeOf(err)) && (!fresh || g.settling()) {
		err = api.Refuse(api.StoreUnavailable, "this gateway may lack the latest changes, and would answer %v", err)
	}
	return result, err
}
