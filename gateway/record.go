package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
)

// writeTimeout bounds the wait for the turn to write, and then the write.
const writeTimeout = 5 * time.Second

// emptyPolicy is stored to undo a first policy that was never acknowledged.
const emptyPolicy = "version: 1\n"

// The kinds of event.
const (
	eventAdmitted        = "admitted"
	eventWaiting         = "waiting"
	eventDenied          = "denied"
	eventApproved        = "approved"
	eventRevoked         = "revoked"
	eventRemoved         = "removed"
	eventHeld            = "eviction_held"
	eventHoldLifted      = "hold_lifted"
	eventConfirmed       = "eviction_confirmed"
	eventDrained         = "drained"
	eventResumed         = "resumed"
	eventImported        = "collateral_imported"
	eventPolicy          = "policy_applied"
	eventTokenCreated    = "join_token_created"
	eventTokenRevoked    = "join_token_revoked"
	eventModelRegistered = "model_registered"
	eventModelRevoked    = "model_revoked"
	eventKeyReleased     = "key_released"
)

// event returns a new event. The caller holds g.mu.
func (g *Gateway) event(kind, node, actor string) store.Event {
	e := store.Event{ID: rand.Text(), At: g.now(), Kind: kind, Node: node, Actor: actor, Policy: g.policy.Digest()}
	g.locate(&e, g.nodes[node])
	return e
}

func errStore() *api.Problem {
	return api.Refuse(api.StoreUnavailable, "the gateway cannot write to its database; try again")
}

// update makes one change durable and only then visible. The function decide
// fills in the change with g.mu held, and no other change comes between, at any
// replica; it may also deny nodes with putNow. The function applied, if not nil, runs with g.mu
// held as the change becomes visible.
//
// A crash after the write leaves a change that was never answered. That is safe
// for each kind: the node or the admin asks again.
func (g *Gateway) update(ctx context.Context, decide func(*store.Change) error, applied func()) error {
	wait, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	select {
	case g.writing <- struct{}{}:
		defer func() { <-g.writing }()
	case <-wait.Done():
		return errStore()
	}
	g.mu.RLock()
	idle := decide == nil && g.unwritten.empty()
	g.mu.RUnlock()
	if idle {
		return nil
	}
	// A caller that hangs up must not leave it unknown whether the write landed.
	write, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	turn, err := g.takeTurn(write)
	if err != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.writeFailed(err)
	}
	defer turn.Close()

	var change store.Change
	var refusal error
	before := map[string]*store.Node{}
	g.mu.Lock()
	if decide != nil {
		refusal = decide(&change)
	}
	if refusal != nil {
		change = store.Change{}
	}
	g.locateAll(change)
	for _, n := range slices.Concat(change.Nodes, change.Attested) {
		before[n.Name] = g.nodes[n.Name]
	}
	for _, name := range change.Removed {
		before[name] = g.nodes[name]
	}
	taken := g.unwritten
	g.unwritten = backlog{}
	whole := g.withBacklog(change, taken)
	if len(before)+len(whole.Events) == 0 && taken.empty() {
		g.endTurn(turn, false)
		g.mu.Unlock()
		return refusal // there is nothing to write, and so nothing to apply
	}
	g.mu.Unlock()

	whole.Turn = turn
	err = g.writer.Commit(write, whole)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.endTurn(turn, err == nil); err != nil {
		g.requeue(taken, change, before)
		if errors.Is(err, store.ErrSpent) {
			return errChallengeUsed()
		}
		return cmp.Or(refusal, g.writeFailed(err))
	}
	g.storeFailing = false
	if refusal != nil {
		return refusal
	}
	if err := g.overtaken(change, before); err != nil {
		g.requeue(backlog{}, change, before)
		return err
	}
	g.apply(change)
	if applied != nil {
		applied()
	}
	return nil
}

// writeFailed logs the first of a run of failures. The caller holds g.mu.
func (g *Gateway) writeFailed(err error) error {
	if !g.storeFailing {
		g.log.Error("writing to the database failed", "error", err)
	}
	g.storeFailing = true
	return errStore()
}

// overtaken returns an error if a denial, a hold or a ban came while a change was
// being written. Those win.
func (g *Gateway) overtaken(change store.Change, before map[string]*store.Node) error {
	for name, n := range before {
		if g.nodes[name] != n {
			return api.Refuse(api.Conflict, "node %q changed while this request was being recorded; try again", name)
		}
	}
	for _, n := range change.Nodes {
		if err := g.checkOwners(n.Name, n.Hardware); err != nil {
			return err
		}
	}
	return nil
}

// withBacklog returns a change that also brings the database up to memory.
func (g *Gateway) withBacklog(change store.Change, b backlog) store.Change {
	var behind store.Change
	for _, name := range slices.Compact(slices.Sorted(slices.Values(b.nodes))) {
		if n := g.nodes[name]; n != nil {
			behind.Nodes = append(behind.Nodes, n)
		} else if !slices.ContainsFunc(change.Nodes, func(n *store.Node) bool { return n.Name == name }) {
			behind.Removed = append(behind.Removed, name)
		}
	}
	for _, id := range b.secrets {
		behind.Secrets = append(behind.Secrets, g.secrets[id])
	}
	for _, ref := range b.models {
		behind.Models = append(behind.Models, g.models[ref])
	}
	change.Nodes, change.Removed = append(behind.Nodes, change.Nodes...), append(behind.Removed, change.Removed...)
	change.Secrets, change.Events = append(behind.Secrets, change.Secrets...), slices.Concat(b.events, change.Events)
	if b.policy && change.Policy == "" {
		change.Policy = cmp.Or(g.policy.Text(), emptyPolicy)
	}
	change.Models, change.Notes, change.Now = append(behind.Models, change.Models...), b.notes, g.now()
	return change
}

// requeue notes what to write again after a write whose fate is unknown: the
// backlog that it carried, and memory's version of whatever it touched.
func (g *Gateway) requeue(taken backlog, change store.Change, touched map[string]*store.Node) {
	for name := range touched {
		taken.nodes = append(taken.nodes, name)
	}
	g.unwritten = backlog{
		nodes:   slices.Compact(slices.Sorted(slices.Values(slices.Concat(taken.nodes, g.unwritten.nodes)))),
		secrets: slices.Concat(taken.secrets, g.unwritten.secrets),
		models:  slices.Concat(taken.models, g.unwritten.models),
		events:  slices.Concat(taken.events, g.unwritten.events),
		policy:  taken.policy || g.unwritten.policy || change.Policy != "",
		notes:   g.unwritten.notes,
		keys:    g.unwritten.keys || change.Keyring != nil && !g.store.Shared(),
	}
}

func (g *Gateway) apply(change store.Change) {
	for _, n := range slices.Concat(change.Nodes, change.Attested) {
		g.put(n.Name, n)
	}
	for _, name := range change.Removed {
		g.put(name, nil)
	}
	for _, s := range change.Secrets {
		g.putSecret(s)
	}
	if change.Standing != nil {
		g.status = *change.Standing
	}
	for _, m := range change.Models {
		g.putModel(m)
	}
}

// flush writes the backlog.
func (g *Gateway) flush(ctx context.Context) error { return g.update(ctx, nil, nil) }

// recordBacklog keeps trying to write what the database has missed.
func (g *Gateway) recordBacklog(ctx context.Context) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			_ = g.flush(ctx) // update has logged it, and the next tick tries again
		}
	}
}
