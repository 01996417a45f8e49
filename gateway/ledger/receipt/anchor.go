package receipt

import (
	"errors"
	"fmt"
)

// A Phase is one part of a request that was split across machines.
type Phase string

// The phases.
const (
	Route   Phase = "route"
	Prefill Phase = "prefill"
	// Custody is one end of a KV cache's way from one node to another.
	Custody Phase = "custody"
	Decode  Phase = "decode"
	// Speculation holds the counts of speculative decoding.
	Speculation Phase = "speculation"
)

// A Basis says what an anchor rests on.
type Basis string

// The bases.
const (
	// Handle is what the agent's proxy saw of a request and its reply. It shows that
	// a cache was offered or asked for, and nothing of the cache itself.
	Handle Basis = "handle"
	// Report is what an engine or a router told the agent.
	Report Basis = "report"
)

// An Anchor is a node's word on one phase.
type Anchor struct {
	// Chain is shared by the anchors of one request.
	Chain Hash  `json:"chain" cbor:"1,keyasint"`
	Phase Phase `json:"phase" cbor:"2,keyasint"`
	// Receipt is that of the request in which the phase ran on this node, if any.
	Receipt *ID   `json:"receipt,omitempty" cbor:"3,keyasint,omitempty"`
	Basis   Basis `json:"basis" cbor:"4,keyasint"`
	// Protocol names the fields in which a [Handle] was seen.
	Protocol string `json:"protocol,omitempty" cbor:"5,keyasint,omitempty"`

	// The phase says which one of these is set. Prefill and decode have an outcome.
	Outcome  Outcome   `json:"outcome,omitempty" cbor:"6,keyasint,omitempty"`
	Routing  *Routing  `json:"routing,omitempty" cbor:"7,keyasint,omitempty"`
	Transfer *Transfer `json:"transfer,omitempty" cbor:"8,keyasint,omitempty"`
	Counts   *Counts   `json:"counts,omitempty" cbor:"9,keyasint,omitempty"`
}

// Routing is a router's choice of nodes.
type Routing struct {
	Prefill string `json:"prefill" cbor:"1,keyasint"`
	Decode  string `json:"decode" cbor:"2,keyasint"`
	// Rule is the router's name for why it chose them.
	Rule string `json:"rule,omitempty" cbor:"3,keyasint,omitempty"`
}

// An End is one side of a transfer.
type End string

// The ends.
const (
	Sender   End = "sender"
	Receiver End = "receiver"
)

// A Refusal says why a node would not send or use a cache. Its values are API.
type Refusal string

// The refusals.
const (
	DigestMismatch Refusal = "digest_mismatch"
	// ClassForbidden means that the sender's or the receiver's pool may not hold the
	// data class.
	ClassForbidden Refusal = "data_class_forbidden"
	// SenderUnproven means that the handoff is not signed under a standing lease.
	SenderUnproven Refusal = "sender_unproven"
	// Misdirected means that the handoff is for another node or another chain.
	Misdirected Refusal = "misdirected"
)

// A Transfer is what one end knows of a KV cache's way. On a [Handle], that is only
// its own name.
type Transfer struct {
	End       End    `json:"end" cbor:"1,keyasint"`
	From      string `json:"from,omitempty" cbor:"2,keyasint,omitempty"`
	To        string `json:"to,omitempty" cbor:"3,keyasint,omitempty"`
	DataClass string `json:"data_class,omitempty" cbor:"4,keyasint,omitempty"`
	// Sent and Received are the cache's digest at each end, salted with the chain's
	// secret: a cache follows from its prompt, so a bare digest would confirm a guess.
	// The receiver has Sent on the sender's signed word.
	Sent     *Hash `json:"sent_digest,omitempty" cbor:"5,keyasint,omitempty"`
	Received *Hash `json:"received_digest,omitempty" cbor:"6,keyasint,omitempty"`
	// Answers is the id of the sender's anchor, in the receiver's.
	Answers *ID     `json:"answers,omitempty" cbor:"7,keyasint,omitempty"`
	Refusal Refusal `json:"refusal,omitempty" cbor:"8,keyasint,omitempty"`
}

// Counts are an engine's figures on speculative decoding. Those that it did not
// give are absent.
type Counts struct {
	// Drafted counts the tokens proposed, Accepted those that verification kept, and
	// Steps the passes of verification.
	Drafted  *uint64 `json:"drafted,omitempty" cbor:"1,keyasint,omitempty"`
	Accepted *uint64 `json:"accepted,omitempty" cbor:"2,keyasint,omitempty"`
	Steps    *uint64 `json:"steps,omitempty" cbor:"3,keyasint,omitempty"`
}

// Check returns an error unless the anchor makes sense by itself as a node's word.
func (a Anchor) Check(node string) error {
	switch {
	case a.Chain == Hash{}:
		return errors.New("it names no chain")
	case a.Basis != Handle && a.Basis != Report:
		return fmt.Errorf("its basis is %.40q, not %s or %s", a.Basis, Handle, Report)
	case (a.Outcome != "") != (a.Phase == Prefill || a.Phase == Decode), (a.Routing != nil) != (a.Phase == Route),
		(a.Transfer != nil) != (a.Phase == Custody), (a.Counts != nil) != (a.Phase == Speculation):
		return fmt.Errorf("its details are not those of phase %.40q", a.Phase)
	}
	switch a.Phase {
	case Prefill, Decode:
		return nil
	case Route:
		if a.Routing.Prefill == "" || a.Routing.Decode == "" {
			return errors.New("a route must name the nodes of prefill and decode")
		}
		return nil
	case Custody:
		return a.Transfer.check(node, a.Basis)
	case Speculation:
		return a.Counts.check()
	}
	return fmt.Errorf("%.40q is not a phase", a.Phase)
}

func (t Transfer) check(node string, basis Basis) error {
	switch {
	case (t.End != Sender || t.From != node) && (t.End != Receiver || t.To != node):
		return fmt.Errorf("node %.80q is not at the end of the transfer for which it speaks", node)
	case basis == Handle && (t.Sent != nil || t.Received != nil || t.Answers != nil):
		return errors.New("a handle cannot show a digest")
	case basis == Handle || t.Refusal != "":
		return nil
	case t.From == "" || t.To == "" || t.DataClass == "" || t.Sent == nil:
		return errors.New("a reported transfer needs both nodes, a data class and the digest as sent")
	case t.End == Receiver && (t.Answers == nil || t.Received == nil || *t.Received != *t.Sent):
		return errors.New("it accepts a cache that is not the one that was sent")
	}
	return nil
}

func (c Counts) check() error {
	switch {
	case c == Counts{}:
		return errors.New("it has no count")
	case c.Drafted != nil && c.Accepted != nil && *c.Accepted > *c.Drafted:
		return fmt.Errorf("it accepts %d tokens of %d drafted", *c.Accepted, *c.Drafted)
	}
	return nil
}
