package gateway

import (
	"context"
	"slices"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
)

// historyLength is the number of events shown of one node.
const historyLength = 20

// describe returns what an admin sees of a name. A name that has only been
// refused appears too, so that the operator learns why. The caller holds g.mu.
func (g *Gateway) describe(name string) (api.Node, bool) {
	n := g.nodes[name]
	a, attempted := g.attempts[name]
	node := api.Node{Hardware: []string{}}
	if attempted {
		node.Attempt = &a.Attempt
	}
	if n == nil {
		node.NodeHealth = api.NodeHealth{Name: name, Pool: a.Pool, State: api.Denied, Reason: a.Code, Simulated: g.Simulated()}
		if a.Inconclusive {
			node.State = api.Pending
		}
		return node, attempted
	}
	node.NodeHealth, node.Hardware = g.health(n), append(node.Hardware, n.Hardware...)
	if n.Candidate != nil {
		node.Waiting = n.Candidate.Hardware
	}
	node.Drained = n.Draining
	if n.Denial != nil {
		node.Reasons = n.Denial.Reasons
	} else if n.Hold != nil {
		node.Reasons = firstReasons(n.Hold.Reasons)
	}
	return node, true
}

// Nodes lists the nodes by name.
func (g *Gateway) Nodes() []api.Node {
	g.catchUp()
	g.mu.RLock()
	defer g.mu.RUnlock()
	nodes := []api.Node{}
	for _, name := range g.names() {
		node, _ := g.describe(name)
		nodes = append(nodes, node)
	}
	return nodes
}

// Node returns one node with its claims and, if the database answers, its
// history. The claims are those that wait for approval or were refused, if any.
func (g *Gateway) Node(ctx context.Context, name string) (api.Node, error) {
	g.catchUp()
	g.mu.RLock()
	node, ok := g.describe(name)
	n, refusal, rules := g.nodes[name], g.attempts[name].Report, g.policy
	g.mu.RUnlock()
	if !ok {
		return node, errNoNode(name)
	}
	if n != nil && n.Candidate != nil {
		node.Devices = n.Candidate.Devices
	} else if n != nil && n.Denial != nil && n.Denial.Report != nil {
		node.Devices = n.Denial.Report.Devices
	} else if n != nil && n.Pass != nil {
		node.Devices, node.Warnings = n.Pass.Devices, n.Pass.Warnings
	} else if refusal != nil {
		node.Devices = refusal.Devices
	}
	node.Comparisons = rules.Compare(node.Pool, node.Devices)
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	events, err := g.store.Events(ctx, name, historyLength)
	if err != nil {
		g.log.Error("reading a node's history failed", "node", name, "error", err)
	}
	for _, e := range events {
		node.History = append(node.History, api.Event{At: e.At, Kind: e.Kind, Actor: e.Actor})
	}
	return node, nil
}

// RevokeNode denies a node at once and bans its devices under any name. With cut,
// its running streams end without draining, also if it was revoked before.
func (g *Gateway) RevokeNode(ctx context.Context, admin Admin, name string, cut bool) (api.Node, error) {
	g.mu.Lock()
	n := g.nodes[name]
	if n != nil && (!revoked(n) || cut && !n.Denial.Cut) {
		next := *n
		next.Denial, next.Candidate, next.Hold = &store.Denial{At: g.now().UTC(), Revoked: true, Cut: cut}, nil, nil
		if !n.Approved && n.Candidate != nil {
			next.Hardware = slices.DeleteFunc(slices.Clone(n.Candidate.Hardware), func(id string) bool { return g.owners[id] != "" })
		}
		event := g.event(eventRevoked, name, admin.id)
		event.Hardware = next.Hardware
		g.putNow(&next, event)
		g.log.Warn("node revoked", "node", name)
	}
	node, _ := g.describe(name)
	g.mu.Unlock()
	if n == nil {
		return node, api.Refuse(api.NotFound, "no enrolled or waiting node is named %.80q", name)
	}
	return node, g.flushRevocation(ctx)
}

// SetDraining keeps new requests from a node, or lets it take them again. The
// node goes on attesting meanwhile, and the setting outlasts its reboots.
func (g *Gateway) SetDraining(ctx context.Context, admin Admin, name string, draining bool) (api.Node, error) {
	err := g.update(ctx, func(c *store.Change) error {
		n := g.nodes[name]
		if n == nil {
			return errNoNode(name)
		}
		if next, kind := *n, eventResumed; n.Draining != draining {
			if next.Draining = draining; draining {
				kind = eventDrained
			}
			c.Nodes, c.Events = []*store.Node{&next}, []store.Event{g.event(kind, name, admin.id)}
		}
		return nil
	}, nil)
	g.mu.RLock()
	defer g.mu.RUnlock()
	node, _ := g.describe(name)
	return node, err
}

// RemoveNode forgets a node, and returns it as it was.
func (g *Gateway) RemoveNode(ctx context.Context, admin Admin, name string, liftBan bool) (node api.Node, err error) {
	err = g.update(ctx, func(c *store.Change) error {
		var ok bool
		if node, ok = g.describe(name); !ok {
			return errNoNode(name)
		}
		if revoked(g.nodes[name]) && !liftBan {
			return api.Refuse(api.Conflict, "node %q is revoked, and removing it lifts the ban on its devices; to do that, add --lift-ban", name)
		}
		c.Removed, c.Events = []string{name}, []store.Event{g.event(eventRemoved, name, admin.id)}
		return nil
	}, func() { g.forgetAttempt(name) })
	return node, err
}
