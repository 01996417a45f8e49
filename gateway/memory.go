package gateway

import (
	"maps"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// maxAttempts bounds the names whose last refused attempt is remembered.
const maxAttempts = store.MaxAttempts

// memory is the state from which requests are answered. Gateway.mu guards it.
type memory struct {
	policy *policy.Policy
	// nextEnd is when an image of the policy or a hold next ends, or zero.
	nextEnd time.Time
	secrets map[string]store.Secret
	nodes   map[string]*store.Node
	models  map[weights.Ref]*store.Model
	// revokedModels holds ids, and is only ever replaced by a longer list.
	revokedModels []string
	// These two map a current key's thumbprint and a device's id to a name.
	keyHolders, owners map[string]string

	// spent maps used challenges to their expiry.
	spent     map[string]time.Time
	sweptAt   time.Time
	attempts  map[string]attempt
	unwritten backlog
	feed      feed
	// storeFailing is set from a failed write until the next that succeeds.
	storeFailing bool
	status       store.Standing
	// revision is the last of a shared database that memory has taken in, and inTurn is
	// set while this gateway is making the next.
	revision int64
	inTurn   bool
}

// An attempt is a refusal that changed nothing, kept for the operator to see.
type attempt struct {
	api.Attempt
	Pool string `json:"pool"`
	// Inconclusive is set if the node was told to come back, not turned away.
	Inconclusive bool `json:"inconclusive,omitempty"`
	// Report is kept if the evidence failed, for plans of policies.
	Report *verifiers.Report `json:"report,omitempty"`
	// evidence is kept if collateral was missing, to tell what is needed.
	evidence *verifiers.Evidence
}

// A backlog is what the database may not yet agree with memory about.
type backlog struct {
	nodes, secrets []string
	models         []weights.Ref
	events         []store.Event
	notes          []store.Note
	policy         bool
	// keys is set if the database may hold a rotation that memory does not.
	keys bool
}

func (b backlog) empty() bool {
	return len(b.nodes)+len(b.secrets)+len(b.models)+len(b.events)+len(b.notes) == 0 && !b.policy && !b.keys
}

func newMemory(state store.State) memory {
	m := memory{
		secrets: map[string]store.Secret{}, nodes: map[string]*store.Node{}, keyHolders: map[string]string{}, owners: map[string]string{},
		spent: map[string]time.Time{}, attempts: map[string]attempt{}, feed: newFeed(), models: map[weights.Ref]*store.Model{},
		status: *state.Standing, revision: state.Revision,
	}
	for _, model := range state.Models {
		m.putModel(model)
	}
	for _, n := range state.Nodes {
		m.index(n.Name, n)
	}
	for _, s := range state.Secrets {
		m.secrets[s.ID] = s
	}
	for _, c := range state.Spent {
		m.spent[c.ID] = c.ExpiresAt
	}
	return m
}

// put replaces a node, or removes it if n is nil, and tells those who follow it.
func (g *Gateway) put(name string, n *store.Node) {
	g.announce(name) // a reader may have seen a state that time brought, and this undoes
	g.index(name, n)
	g.announce(name)
}

func (m *memory) index(name string, n *store.Node) {
	if old := m.nodes[name]; old != nil {
		delete(m.keyHolders, old.Key)
		for _, id := range old.Hardware {
			if m.owners[id] == name {
				delete(m.owners, id)
			}
		}
	}
	if n == nil {
		delete(m.nodes, name)
		return
	}
	m.nodes[name] = n
	if n.Key != "" {
		m.keyHolders[n.Key] = name
	}
	for _, id := range exclusive(n.Hardware) {
		m.owners[id] = name
	}
}

// putSecret never undoes a revocation, which may not have been written yet.
func (m *memory) putSecret(s store.Secret) {
	s.Revoked = s.Revoked || m.secrets[s.ID].Revoked
	m.secrets[s.ID] = s
}

// putNow replaces a node ahead of the database, as a denial must.
func (g *Gateway) putNow(n *store.Node, events ...store.Event) {
	g.put(n.Name, n)
	g.unwritten.nodes = append(g.unwritten.nodes, n.Name)
	g.unwritten.events = append(g.unwritten.events, events...)
}

// spend marks a challenge as used, and reports whether it was fresh.
func (m *memory) spend(c store.Challenge, now time.Time) bool {
	if now.Sub(m.sweptAt) > time.Minute {
		maps.DeleteFunc(m.spent, func(_ string, expiry time.Time) bool { return now.After(expiry) })
		m.sweptAt = now
	}
	_, used := m.spent[c.ID]
	m.spent[c.ID] = c.ExpiresAt
	return !used
}

// remember keeps a name's last refused attempt, in place of the oldest if there
// is no room.
func (m *memory) remember(name string, a attempt) {
	if _, known := m.attempts[name]; !known && len(m.attempts) >= maxAttempts {
		delete(m.attempts, slices.MinFunc(slices.Collect(maps.Keys(m.attempts)), func(x, y string) int {
			return m.attempts[x].At.Compare(m.attempts[y].At)
		}))
	}
	m.attempts[name] = a
}
