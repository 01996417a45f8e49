package split

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// ParseProtocol returns the protocol of a name.
func ParseProtocol(name string) (Protocol, error) {
	if !slices.Contains([]Protocol{VLLM, SGLangPrefill, SGLangDecode, Headers}, Protocol(name)) {
		return "", fmt.Errorf("want %s, %s, %s or %s, got %.40q", VLLM, SGLangPrefill, SGLangDecode, Headers, name)
	}
	return Protocol(name), nil
}

// A Correlator is the [proxy.Witness] that anchors the phases of one protocol.
type Correlator struct {
	Node     Node
	Protocol Protocol
}

// Begin implements [proxy.Witness].
func (c Correlator) Begin(call *proxy.Call) (follow proxy.Follower, err error) {
	var p part
	header := call.Request.Header
	// Without a lease, which only an observing proxy serves on, there is no key.
	if grant, leased := c.Node.Grant(); leased {
		switch key := grant.Split.ChainKey; c.Protocol {
		case VLLM:
			p, err = readVLLM(key, call.Body)
		case SGLangPrefill:
			p = readSGLang(key, call.Body, receipt.Prefill)
		case SGLangDecode:
			p = readSGLang(key, call.Body, receipt.Decode)
		case Headers:
			p, err = readHeaders(header)
		}
	}
	// An engine can rely on these two being the agent's.
	header.Del(PhaseHeader)
	header.Del(TicketHeader)
	if p.phase == "" {
		return nil, err
	}
	header.Set(PhaseHeader, string(p.phase))
	header.Set(TicketHeader, p.ticket.hex())
	if p.body != nil {
		call.Body = p.body
	}
	return &follower{protocol: c.Protocol, phase: p.phase, ticket: p.ticket}, nil
}

type follower struct {
	protocol Protocol
	phase    receipt.Phase
	ticket   Ticket
	counts   receipt.Counts
}

func (f *follower) Reply(reply *http.Response, body []byte) []byte {
	reply.Header.Set(ChainHeader, f.ticket.Chain().String())
	// Routers hand a failed prefill's reply to their caller, who must not get the ticket.
	if f.phase == receipt.Decode || reply.StatusCode != http.StatusOK {
		f.Usage(body)
		return body
	}
	reply.Header.Set(TicketHeader, f.ticket.hex())
	if f.protocol == VLLM {
		return addTicket(body, f.ticket)
	}
	return body
}

func (f *follower) Usage(chunk []byte) { f.counts = readCounts(chunk) }

func (f *follower) Anchors(r receipt.Record) (anchors []receipt.Anchor) {
	add := func(a receipt.Anchor) {
		a.Chain, a.Receipt, a.Protocol = f.ticket.Chain(), &r.ID, string(f.protocol)
		// An engine's impossible counts are left out, and do not spoil the chain.
		if a.Check(r.Node) == nil {
			anchors = append(anchors, a)
		}
	}
	outcome := r.Receipt.Outcome
	add(receipt.Anchor{Phase: f.phase, Basis: receipt.Handle, Outcome: outcome})
	switch {
	case f.protocol == Headers:
	case f.phase == receipt.Prefill && outcome == receipt.Completed:
		add(receipt.Anchor{Phase: receipt.Custody, Basis: receipt.Handle, Transfer: &receipt.Transfer{End: receipt.Sender, From: r.Node}})
	case f.phase == receipt.Decode && outcome != receipt.Failed:
		add(receipt.Anchor{Phase: receipt.Custody, Basis: receipt.Handle, Transfer: &receipt.Transfer{End: receipt.Receiver, To: r.Node}})
	}
	if f.phase == receipt.Decode && f.counts != (receipt.Counts{}) {
		add(receipt.Anchor{Phase: receipt.Speculation, Basis: receipt.Report, Counts: &f.counts})
	}
	return anchors
}
