package receipt

import "slices"

// A Link is a KV cache's way from one node to another, as its two ends tell it.
type Link struct {
	// From or To is empty if only a handle at the other end is known.
	From      string `json:"from"`
	To        string `json:"to"`
	Basis     Basis  `json:"basis"`
	DataClass string `json:"data_class,omitempty"`
	// Sender and Receiver are the ids of its steps. One may be missing.
	Sender   *ID     `json:"sender,omitempty"`
	Receiver *ID     `json:"receiver,omitempty"`
	Sent     *Hash   `json:"sent_digest,omitempty"`
	Received *Hash   `json:"received_digest,omitempty"`
	Refusal  Refusal `json:"refusal,omitempty"`
	// Intact means that both ends are there, agree, and refused nothing.
	Intact bool `json:"intact"`
}

// link pairs the ends of each transfer.
func (c *Composite) link() {
	var senders, receivers []Step
	for _, s := range c.Steps {
		if s.Phase == Custody && s.Transfer.End == Sender {
			senders = append(senders, s)
		} else if s.Phase == Custody {
			receivers = append(receivers, s)
		}
	}
	for _, r := range receivers {
		l := linkOf(r)
		l.Receiver = &r.ID
		if i := slices.IndexFunc(senders, r.answers); i >= 0 {
			s := senders[i]
			l.Sender, l.From, l.Sent = &s.ID, s.Node, s.Transfer.Sent
			l.Intact = l.Refusal == "" && s.Transfer.Refusal == "" && (l.Basis == Handle || s.Transfer.matches(*r.Transfer))
		}
		c.Links = append(c.Links, l)
	}
	for _, s := range senders {
		if !slices.ContainsFunc(c.Links, func(l Link) bool { return l.Sender != nil && *l.Sender == s.ID }) {
			l := linkOf(s)
			l.Sender = &s.ID
			c.Links = append(c.Links, l)
		}
	}
	for _, l := range c.Links {
		c.judge(l)
	}
}

func linkOf(s Step) Link {
	t := s.Transfer
	return Link{From: t.From, To: t.To, Basis: s.Basis, DataClass: t.DataClass, Sent: t.Sent, Received: t.Received, Refusal: t.Refusal}
}

// answers reports whether a receiver's step is about a sender's. A chain has one
// handle, so two of those need no more than the chain in common.
func (s Step) answers(sender Step) bool {
	return s.Basis == sender.Basis && (s.Basis == Handle || s.Transfer.Answers != nil && *s.Transfer.Answers == sender.ID)
}

// matches compares the two ends of a reported transfer that neither refused.
func (t Transfer) matches(received Transfer) bool {
	return t.From == received.From && t.To == received.To && t.DataClass == received.DataClass && *t.Sent == *received.Received
}

func (c *Composite) judge(l Link) {
	resent := slices.ContainsFunc(c.Links, func(o Link) bool { return o.Intact && l.Sender != nil && *o.Sender == *l.Sender && o.To == l.To })
	switch {
	case l.Intact || l.Refusal == DigestMismatch && resent: // the damaged copy was not used
	case l.Refusal != "" && l.Receiver == nil:
		c.deny(IsComplete, string(l.Refusal), "node %q refused to send the cache", l.From)
	case l.Refusal != "":
		c.deny(IsComplete, string(l.Refusal), "node %q refused the cache", l.To)
	case l.Receiver == nil:
		c.deny(IsComplete, codeBroken, "no anchor says that the cache of node %q was received", l.From)
	case l.Sender == nil:
		c.deny(IsComplete, codeBroken, "no anchor says that the cache at node %q was sent", l.To)
	default:
		c.deny(IsComplete, codeBroken, "nodes %q and %q disagree on what passed between them", l.From, l.To)
	}
}

// reach returns the nodes to which intact links of some bases lead from a node, with
// the number of hops to each.
func (c *Composite) reach(from string, bases ...Basis) map[string]int {
	hops := map[string]int{from: 0}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		for _, l := range c.Links {
			if _, seen := hops[l.To]; !seen && l.Intact && l.From == queue[0] && slices.Contains(bases, l.Basis) {
				hops[l.To] = hops[l.From] + 1
				queue = append(queue, l.To)
			}
		}
	}
	return hops
}
