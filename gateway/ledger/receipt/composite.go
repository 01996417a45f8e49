package receipt

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Member is a record of a chain, with what its caller has established about the
// node that signed it.
type Member struct {
	Record Record
	// Attested is false for a node that was only declared.
	Attested     bool
	Jurisdiction string
}

// A Composite is the anchors of one request, linked and judged.
type Composite struct {
	Chain Hash `json:"chain"`
	// Steps and Links are in the order of the work, whatever the nodes' clocks say.
	Steps   []Step   `json:"steps"`
	Links   []Link   `json:"links"`
	Allowed []string `json:"allowed_jurisdictions"`

	// Complete means one prefill and one decode that both ended well, unbroken custody
	// between them, and no anchor that contradicts another.
	Complete bool `json:"complete"`
	// DigestsMatched means that the chain is complete and its custody rests on digests.
	// A complete chain without it rests on handles, or never left its node.
	DigestsMatched bool `json:"digests_matched"`
	// Attested and InJurisdiction are about the steps at hand. An incomplete chain may
	// have had others.
	Attested       bool `json:"attested"`
	InJurisdiction bool `json:"in_jurisdiction"`
	// Reasons say why Complete, Attested or InJurisdiction is false.
	Reasons []Reason `json:"reasons"`
}

// A Step is one anchor in its place.
type Step struct {
	ID           ID     `json:"id"`
	Node         string `json:"node"`
	Attested     bool   `json:"attested"`
	Jurisdiction string `json:"jurisdiction"`
	Model        string `json:"model,omitempty"`
	Weights      *Hash  `json:"weights_digest,omitempty"`
	Start        int64  `json:"start_ns"`
	End          int64  `json:"end_ns"`
	Anchor
}

// A Question is one of the three that a composite answers, named as its field.
type Question string

// The questions.
const (
	IsComplete       Question = "complete"
	IsAttested       Question = "attested"
	IsInJurisdiction Question = "in_jurisdiction"
)

// A Reason says why the answer to a question is no.
type Reason struct {
	Question Question `json:"question"`
	// Code is API. It is one of the constants here, or a [Refusal].
	Code    string `json:"code"`
	Message string `json:"message"`
}

// The codes of reasons.
const (
	codeMalformed      = "malformed_anchor"
	codeOtherChain     = "other_chain"
	codeMissing        = "phase_missing"
	codeRepeated       = "phase_repeated"
	codeFailed         = "phase_failed"
	codeBroken         = "custody_broken"
	codeOffRoute       = "route_mismatch"
	codeOtherWeights   = "weights_mismatch"
	codeDeclared       = "declared_node"
	codeOutside        = "outside_jurisdiction"
	codeNoJurisdiction = "no_jurisdiction_allowed"
)

// DataClasses returns the data classes that a chain's anchors name, in order.
func DataClasses(members []Member) (names []string) {
	for _, m := range members {
		if a := m.Record.Anchor; a != nil && a.Transfer != nil && a.Transfer.DataClass != "" {
			names = append(names, a.Transfer.DataClass)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Compose links and judges the records of one chain, given in any order. Receipts
// among them are passed over. With no allowed jurisdiction, none is allowed.
//
// It checks no signature, and cannot know of a record that it was not given.
func Compose(chain Hash, members []Member, allowed []string) Composite {
	c := Composite{Chain: chain, Steps: []Step{}, Links: []Link{}, Allowed: append([]string{}, allowed...), Reasons: []Reason{}}
	members = slices.Clone(members)
	slices.SortStableFunc(members, func(a, b Member) int { return bytes.Compare(a.Record.ID[:], b.Record.ID[:]) })
	if len(allowed) == 0 {
		c.deny(IsInJurisdiction, codeNoJurisdiction, "no jurisdiction is stated as allowed")
	}
	for _, m := range members {
		c.add(m)
	}
	if len(c.Steps) == 0 {
		c.deny(IsAttested, codeMissing, "the chain has no anchor")
		c.deny(IsInJurisdiction, codeMissing, "the chain has no anchor")
	}
	prefill, decode := c.sole(Prefill), c.sole(Decode)
	c.link()
	var hops map[string]int
	if prefill != nil {
		hops = c.reach(prefill.Node, Handle, Report)
	}
	if prefill != nil && decode != nil {
		c.agree(*prefill, *decode, hops)
		c.DigestsMatched = c.reach(prefill.Node, Report)[decode.Node] > 0
	}
	c.order(hops)
	c.Complete, c.Attested, c.InJurisdiction = c.holds(IsComplete), c.holds(IsAttested), c.holds(IsInJurisdiction)
	c.DigestsMatched = c.DigestsMatched && c.Complete
	return c
}

func (c *Composite) deny(q Question, code, format string, args ...any) {
	if r := (Reason{q, code, fmt.Sprintf(format, args...)}); !slices.Contains(c.Reasons, r) {
		c.Reasons = append(c.Reasons, r)
	}
}

func (c *Composite) holds(q Question) bool {
	return !slices.ContainsFunc(c.Reasons, func(r Reason) bool { return r.Question == q })
}

// add judges a member by itself, and makes it a step if it is sound.
func (c *Composite) add(m Member) {
	r := m.Record
	if r.Anchor == nil {
		return
	} else if r.Anchor.Chain != c.Chain {
		c.deny(IsComplete, codeOtherChain, "anchor %s belongs to chain %s", r.ID, r.Anchor.Chain)
		return
	}
	if !m.Attested {
		c.deny(IsAttested, codeDeclared, "node %q is declared, not attested", r.Node)
	}
	if len(c.Allowed) > 0 && !slices.Contains(c.Allowed, m.Jurisdiction) {
		c.deny(IsInJurisdiction, codeOutside, "node %q is in %q, outside %s", r.Node, m.Jurisdiction, strings.Join(c.Allowed, ", "))
	}
	if err := r.Anchor.Check(r.Node); err != nil {
		c.deny(IsComplete, codeMalformed, "anchor %s of node %q: %v", r.ID, r.Node, err)
		return
	}
	c.Steps = append(c.Steps, Step{r.ID, r.Node, m.Attested, m.Jurisdiction, r.Model, r.Weights, r.Start, r.End, *r.Anchor})
}

// sole returns the one step of a phase that ended well. Attempts that failed
// beside it, as before a router's retry, do not count against the chain.
func (c *Composite) sole(phase Phase) *Step {
	var good, bad []Step
	for _, s := range c.Steps {
		if s.Phase == phase && s.Outcome == Completed {
			good = append(good, s)
		} else if s.Phase == phase {
			bad = append(bad, s)
		}
	}
	switch {
	case len(good) == 1:
		return &good[0]
	case len(good) > 1:
		c.deny(IsComplete, codeRepeated, "%s ran %d times", phase, len(good))
	case len(bad) > 0:
		c.deny(IsComplete, codeFailed, "%s on node %q ended as %.40q", phase, bad[0].Node, bad[0].Outcome)
	default:
		c.deny(IsComplete, codeMissing, "there is no anchor for %s", phase)
	}
	return nil
}

// agree checks that the other steps tell of the same prefill and decode.
func (c *Composite) agree(prefill, decode Step, hops map[string]int) {
	if _, reached := hops[decode.Node]; !reached {
		c.deny(IsComplete, codeBroken, "no custody leads from node %q to node %q", prefill.Node, decode.Node)
	}
	for _, l := range c.Links {
		if _, reached := hops[l.From]; l.Intact && !reached {
			c.deny(IsComplete, codeBroken, "node %q sent a cache that it did not get from node %q", l.From, prefill.Node)
		}
	}
	if prefill.Weights != nil && decode.Weights != nil && *prefill.Weights != *decode.Weights {
		c.deny(IsComplete, codeOtherWeights, "prefill ran weights %s, and decode %s", prefill.Weights, decode.Weights)
	}
	for _, s := range c.Steps {
		if r := s.Routing; r != nil && (r.Prefill != prefill.Node || r.Decode != decode.Node) {
			c.deny(IsComplete, codeOffRoute, "the router chose nodes %q and %q, and the work ran on %q and %q", r.Prefill, r.Decode, prefill.Node, decode.Node)
		}
	}
}

// order sorts by phase, and custody by its distance from prefill.
func (c *Composite) order(hops map[string]int) {
	distance := func(node string) int {
		if n, reached := hops[node]; reached {
			return n
		}
		return len(hops)
	}
	phases := []Phase{Route, Prefill, Custody, Decode, Speculation}
	slices.SortStableFunc(c.Steps, func(a, b Step) int {
		if a.Phase != Custody || b.Phase != Custody {
			return slices.Index(phases, a.Phase) - slices.Index(phases, b.Phase)
		}
		ends := []End{Receiver, Sender} // a node passes on what it has received
		if hops == nil {
			slices.Reverse(ends)
		}
		return cmp.Or(distance(a.Node)-distance(b.Node), slices.Index(ends, a.Transfer.End)-slices.Index(ends, b.Transfer.End))
	})
	slices.SortStableFunc(c.Links, func(a, b Link) int { return distance(a.From) - distance(b.From) })
}
