package gateway

import (
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/policy"
)

// The model's durations.
const (
	modelOverdue  = 3 * time.Minute
	modelLease    = time.Hour
	modelHold     = 90 * time.Minute
	modelLifetime = time.Hour + 30*time.Second
	modelGrace    = time.Hour
)

// A model is the state table and the brake for one small pool, in which any two
// nodes are a mass. It shares no logic with the gateway.
type model struct {
	now, fetched time.Time
	allowed      []string
	demoted      bool
	// unwritable is set while the database fails.
	unwritable bool
	nodes      []*modelNode
}

type modelNode struct {
	// passed is the image of its standing verdict, or empty if it has none.
	passed   string
	passedAt time.Time
	inGrace  bool
	// held is what a hold that began at heldAt covers.
	held   causes
	heldAt time.Time
	// doubted is set once its standing verdict has failed. When its lease has also
	// ended, the table allows it to show as expired or as denied.
	doubted                   bool
	denied, revoked, draining bool
}

// causes is a set of reasons to fail.
type causes uint8

const (
	badImage causes = 1 << iota
	badTCB
)

func (m *model) causes(image string) (c causes) {
	if !slices.Contains(m.allowed, image) {
		c |= badImage
	}
	if m.demoted {
		c |= badTCB
	}
	return c
}

func (m *model) leased(n *modelNode) bool {
	return n.passed != "" && !n.denied && !n.revoked && m.now.Sub(n.passedAt) < modelLease
}

func (m *model) state(n *modelNode) api.State {
	switch {
	case n.denied || n.revoked:
		return api.Denied
	case n.passed == "":
		return api.Pending
	case !m.leased(n):
		return api.Expired
	case n.draining:
		return api.Draining
	case n.held != 0 || n.inGrace || m.now.Sub(n.passedAt) > modelOverdue:
		return api.Degraded
	}
	return api.Admitted
}

func (n *modelNode) deny() { n.denied, n.held = true, 0 }

func (m *model) advanceTo(now time.Time) {
	m.now = now
	for _, n := range m.nodes {
		if n.held != 0 && now.Sub(n.heldAt) >= modelHold {
			n.deny()
		}
	}
}

// outsideChange judges every standing verdict again.
func (m *model) outsideChange() {
	var hit []*modelNode
	for _, n := range m.nodes {
		c := m.causes(n.passed)
		if n.doubted = n.doubted || c != 0; c&^n.held == 0 {
			n.held = c
		} else if m.leased(n) {
			hit = append(hit, n)
		}
	}
	for _, n := range hit {
		if n.held == 0 {
			n.heldAt = m.now
		}
		if n.held = m.causes(n.passed); len(hit) == 1 {
			n.deny()
		}
	}
}

// attest returns what a node learns when it shows an image, under its current key
// or a new one.
func (m *model) attest(n *modelNode, image string, current bool) policy.Result {
	if n.revoked {
		return policy.Fail
	}
	age, c := m.now.Sub(m.fetched), m.causes(image)
	blind := age > modelLifetime+modelGrace || age > modelLifetime && n.passed == ""
	if blind {
		c &^= badTCB
	}
	excused := c != 0 && current && m.leased(n) && image == n.passed && c&^n.held == 0
	switch {
	case c != 0 && !excused:
		if current {
			n.deny()
		}
		return policy.Fail
	case blind || m.unwritable:
		return policy.Unknown
	case excused:
		n.passedAt = m.now
	default:
		*n = modelNode{passed: image, passedAt: m.now, inGrace: age > modelLifetime, draining: n.draining}
	}
	return policy.Pass
}
