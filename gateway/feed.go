package gateway

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/gateway/api"
)

// feedLength is how many changes a reader can fall behind and still resume.
const feedLength = 4096

// A feed is the recent changes of nodes' states. Gateway.mu guards it.
type feed struct {
	// epoch tells this run's ids from those of any other.
	epoch   string
	count   int
	changes []api.Change
	last    map[string]api.NodeHealth
	// next is closed at the next change.
	next chan struct{}
}

func newFeed() feed {
	return feed{epoch: strings.ToLower(rand.Text()[:8]), last: map[string]api.NodeHealth{}, next: make(chan struct{})}
}

func (f *feed) id() string { return f.epoch + "-" + strconv.Itoa(f.count) }

// announce adds a node's standing to the feed if it has changed. The caller holds
// g.mu.
func (g *Gateway) announce(name string) {
	f := &g.feed
	h, known := f.last[name]
	kind := api.Changed
	if n := g.nodes[name]; n != nil {
		was := h
		if h = g.health(n); known && h.State == was.State && h.Reason == was.Reason && h.Cut == was.Cut {
			return
		}
		f.last[name] = h
	} else if known {
		kind, h = api.Removed, api.NodeHealth{Name: name, Pool: h.Pool, State: api.Denied, Reason: api.NotFound, Simulated: h.Simulated}
		delete(f.last, name)
		g.contacts.heard.Delete(name)
	} else {
		return
	}
	f.count++
	f.changes = append(f.changes[max(0, len(f.changes)+1-feedLength):], api.Change{ID: f.id(), Kind: kind, Nodes: []api.NodeHealth{h}})
	f.wake()
}

func (f *feed) wake() {
	close(f.next)
	f.next = make(chan struct{})
}

func (g *Gateway) announceAll() {
	for name := range g.nodes {
		g.announce(name)
	}
}

// Changes returns the changes after the one with an id, and a channel that closes
// at the next. For an id that is empty, too old or from another run, it returns a
// snapshot instead, so a reader never misses a change.
func (g *Gateway) Changes(after string) ([]api.Change, <-chan struct{}) {
	g.catchUp()
	g.mu.RLock()
	defer g.mu.RUnlock()
	f := &g.feed
	digits, ours := strings.CutPrefix(after, f.epoch+"-")
	if seen, err := strconv.Atoi(digits); ours && err == nil && seen <= f.count && seen >= f.count-len(f.changes) {
		return slices.Clone(f.changes[len(f.changes)-(f.count-seen):]), f.next
	}
	snapshot := api.Change{ID: f.id(), Kind: api.Snapshot, Nodes: []api.NodeHealth{}}
	for _, name := range slices.Sorted(maps.Keys(g.nodes)) {
		snapshot.Nodes = append(snapshot.Nodes, g.health(g.nodes[name]))
	}
	return []api.Change{snapshot}, f.next
}

// Watch returns the standing of the caller's node once it is not the version
// given. It also returns when ctx ends, and often enough that a watching node is
// never silent.
func (g *Gateway) Watch(ctx context.Context, c Caller, version string) (api.Standing, error) {
	ctx, cancel := context.WithTimeout(ctx, min(api.WatchTime, g.config.Timers.Evidence))
	defer cancel()
	for {
		g.catchUp()
		g.mu.RLock()
		n, next, revokedModels := g.nodes[g.keyHolders[c.Thumbprint]], g.feed.next, g.revokedModels
		g.mu.RUnlock()
		if n == nil {
			return api.Standing{}, errUnknownKey()
		}
		if s := (api.Standing{NodeHealth: g.health(n), RevokedModels: revokedModels}); s.Version() != version || ctx.Err() != nil {
			return s, nil
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}
