package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
)

// maxNotes bounds those that wait to be written.
const maxNotes = 4096

// absorb takes what other replicas have written into memory. It does so whole or not at
// all, and may be given the same again. The caller holds g.mu.
func (g *Gateway) absorb(news store.State) (err error) {
	before, next := g.policy, g.policy
	if news.Policy != "" {
		if next, err = policy.Parse([]byte(news.Policy)); err != nil {
			return fmt.Errorf("the stored policy: %w", err)
		}
		g.unwritten.policy = false
	}
	if news.Keyring != nil {
		k, err := g.root.Open(news.Keyring)
		if err != nil {
			return fmt.Errorf("%w; give this gateway the new %s, and restart it", err, keysFile)
		}
		g.use(k)
		g.unwritten.keys = false
	}
	if news.Standing != nil {
		g.status = *news.Standing
	}
	for _, s := range news.Secrets {
		g.putSecret(s)
	}
	for _, m := range news.Models {
		g.putModel(m)
		g.feed.wake()
	}
	overruled := false
	for _, name := range news.Removed {
		overruled = g.absorbNode(name, nil) || overruled
	}
	for _, n := range news.Nodes {
		overruled = g.absorbNode(n.Name, n) || overruled
	}
	for name, at := range news.Attested {
		if n := g.nodes[name]; n != nil && at.After(n.EvidenceAt) {
			n = new(*n)
			n.EvidenceAt = at
			g.put(name, n)
		}
	}
	g.absorbNotes(news.Notes)
	g.policy, g.revision = next, max(g.revision, news.Revision)
	if next != before || overruled || slices.ContainsFunc(news.Nodes, func(n *store.Node) bool { return n.Hold != nil }) {
		g.rejudge(before, nil)
	}
	if overruled {
		g.reviews.request()
	}
	return nil
}

// absorbNode takes another replica's record of a node, or nil for none. A denial that
// this one has yet to write stays on top of it. Any other unwritten change only followed
// from policy or collateral, and is overruled: it must be worked out again.
func (g *Gateway) absorbNode(name string, theirs *store.Node) (overruled bool) {
	ours := g.nodes[name]
	if theirs != nil && ours != nil && theirs.Pass != nil && ours.Pass != nil && theirs.Pass.EvidenceDigest == ours.Pass.EvidenceDigest {
		theirs.Pass.Evidence = ours.Pass.Evidence // a review in progress knows it by its address
	}
	if ours == nil || !slices.Contains(g.unwritten.nodes, name) {
		g.put(name, theirs)
		return false
	}
	if merged := keepOut(ours, theirs); merged != nil {
		g.put(name, merged)
		return false
	}
	g.unwritten.nodes = slices.DeleteFunc(g.unwritten.nodes, func(n string) bool { return n == name })
	g.unwritten.events = slices.DeleteFunc(g.unwritten.events, func(e store.Event) bool { return e.Node == name && e.Actor == "" && e.Attestation == nil })
	g.put(name, theirs)
	return theirs != nil && theirs.Denial == nil && (ours.Hold == nil) != (theirs.Hold == nil)
}

// keepOut returns their record with whatever in ours puts the node out and is news to
// them, or nil if there is no such thing.
func keepOut(ours, theirs *store.Node) *store.Node {
	switch d := ours.Denial; {
	case theirs == nil && revoked(ours):
		return ours
	case theirs == nil, revoked(theirs) && (!revoked(ours) || theirs.Denial.Cut || !d.Cut):
		return nil
	case revoked(ours):
	case theirs.Key != ours.Key:
		return nil
	case d == nil && ours.Pass == nil && ours.Candidate != nil && theirs.Pass != nil && theirs.EvidenceAt.Before(ours.Candidate.SeenAt):
		return ours // the node has shown other hardware
	case d == nil, drifted(theirs), !d.Drift && (theirs.Denial != nil || theirs.EvidenceAt.After(d.At)):
		return nil
	}
	merged := *theirs
	if merged.Denial, merged.Hold = ours.Denial, nil; revoked(ours) {
		if merged.Candidate = nil; !theirs.Approved {
			merged.Hardware = ours.Hardware
		}
	}
	return &merged
}

// note queues something for the other replicas. The caller holds g.mu.
func (g *Gateway) note(kind store.Kind, name, value string) {
	if g.store.Shared() {
		g.unwritten.notes = slices.DeleteFunc(g.unwritten.notes, func(n store.Note) bool { return n.Kind == kind && n.Name == name })
		g.unwritten.notes = append(g.unwritten.notes[max(0, len(g.unwritten.notes)-maxNotes):], store.Note{Kind: kind, Name: name, Value: value})
	}
}

func (g *Gateway) absorbNotes(notes []store.Note) {
	for _, n := range notes {
		var a attempt
		if n.Kind == store.Heard {
			if at, err := time.Parse(time.RFC3339Nano, n.Value); err == nil && g.nodes[n.Name] != nil && at.After(g.contacts.last(g.nodes[n.Name])) {
				g.contacts.heard.Store(n.Name, at)
			}
		} else if json.Unmarshal([]byte(n.Value), &a) == nil {
			g.remember(n.Name, a)
		} else {
			delete(g.attempts, n.Name)
		}
	}
}

// keepTelling tells the other replicas of nodes that are alive but send no evidence, so
// that none takes them for silent.
func (g *Gateway) keepTelling(ctx context.Context) {
	interval := g.config.Timers.Evidence
	told := g.now()
	for g.store.Shared() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval / 2):
		}
		g.mu.Lock()
		for name, n := range g.nodes {
			if last := g.contacts.last(n); last.After(told) && last.Sub(n.EvidenceAt) > interval*3/2 {
				g.note(store.Heard, name, last.UTC().Format(time.RFC3339Nano))
			}
		}
		told = g.now()
		g.mu.Unlock()
		_ = g.flush(ctx) // update has logged it
	}
}
