package split

import (
	"bytes"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

var cache = Digest(bytes.Repeat([]byte{0xab}, 32))

func (n *node) handoff(ticket Ticket, to, class string) string {
	n.fleet.t.Helper()
	sent, err := n.Send(n.fleet.t.Context(), Departure{Ticket: ticket, To: to, DataClass: class, Digest: cache})
	check(n.fleet.t, err)
	return sent.Handoff
}

func TestReportsMakeACompleteChain(t *testing.T) {
	f := newFleet(t)
	p, d := f.node("p", "eu"), f.node("d", "eu")
	begun, err := p.Report(t.Context(), Report{Phase: receipt.Prefill})
	check(t, err)
	_, err = d.Receive(t.Context(), Arrival{begun.Ticket, p.handoff(begun.Ticket, "d", "personal") + "\r\n", cache})
	check(t, err)
	for _, r := range []Report{
		{Phase: receipt.Decode}, {Phase: receipt.Route, Routing: &receipt.Routing{Prefill: "p", Decode: "d", Rule: "least-loaded"}},
		{Phase: receipt.Speculation, Counts: &receipt.Counts{Steps: new(uint64(3))}},
	} {
		r.Ticket = begun.Ticket
		_, err := d.Report(t.Context(), r)
		check(t, err)
	}
	c := f.compose(begun.Chain)
	if !c.DigestsMatched || len(c.Steps) != 6 {
		t.Fatalf("got %+v", c)
	}
	if p.handoff(newTicket(), "d", "personal"); *f.last().Transfer.Sent == *c.Links[0].Sent {
		t.Error("one cache has the same digest in two chains, so the digest is not salted")
	}
}

func TestRefusalsAreAnchored(t *testing.T) {
	f := newFleet(t)
	p, abroad, d, ticket := f.node("p", "eu"), f.node("abroad", "us"), f.node("d", "eu"), newTicket()
	good := p.handoff(ticket, "d", "personal")
	parts := strings.Split(good, ".")
	record, err := base64.RawURLEncoding.DecodeString(parts[0])
	check(t, err)
	relabelled := base64.RawURLEncoding.EncodeToString(bytes.Replace(record, []byte("personal"), []byte("harmless"), 1))
	// These two agents lie about their name and their pool.
	impostor, boaster := f.node("x", "eu"), f.node("y", "us")
	impostor.grant.Node, boaster.grant.Pool, boaster.grant.Split = "p", "eu", p.grant.Split

	for name, test := range map[string]struct {
		at      *node
		arrival Arrival
		want    receipt.Refusal
	}{
		"other bytes":        {d, Arrival{ticket, good, make(Digest, 32)}, receipt.DigestMismatch},
		"forbidden here":     {abroad, Arrival{ticket, p.handoff(ticket, "abroad", "personal"), cache}, receipt.ClassForbidden},
		"forbidden there":    {d, Arrival{ticket, boaster.handoff(ticket, "d", "personal"), cache}, receipt.ClassForbidden},
		"another node's":     {f.node("e", "eu"), Arrival{ticket, good, cache}, receipt.Misdirected},
		"another request's":  {d, Arrival{newTicket(), good, cache}, receipt.Misdirected},
		"a chain's id":       {d, Arrival{Ticket(ticket.Chain()), good, cache}, receipt.Misdirected},
		"edited":             {d, Arrival{ticket, relabelled + "." + parts[1] + "." + parts[2], cache}, receipt.SenderUnproven},
		"in another's name":  {d, Arrival{ticket, impostor.handoff(ticket, "d", "personal"), cache}, receipt.SenderUnproven},
		"another gateway's":  {d, Arrival{ticket, newFleet(t).node("p", "eu").handoff(ticket, "d", "personal"), cache}, receipt.SenderUnproven},
		"an ended lease":     {d, Arrival{ticket, f.nodeUntil("p", "eu", time.Now().Add(-time.Minute)).handoff(ticket, "d", "personal"), cache}, receipt.SenderUnproven},
		"no handoff":         {d, Arrival{ticket, "", cache}, receipt.SenderUnproven},
		"an endless handoff": {d, Arrival{ticket, good + strings.Repeat(" ", MaxHandoff), cache}, receipt.SenderUnproven},
	} {
		_, err := test.at.Receive(t.Context(), test.arrival)
		if got := f.last(); api.CodeOf(err) != api.Code(test.want) || got.Transfer.Refusal != test.want || got.Chain != test.arrival.Ticket.Chain() {
			t.Errorf("%s: got %v and anchor %+v, want %s", name, err, got.Transfer, test.want)
		}
	}
	for _, class := range []string{"personal", "unheard-of"} {
		sent, err := abroad.Send(t.Context(), Departure{ticket, "d", class, cache})
		if api.CodeOf(err) != api.Code(receipt.ClassForbidden) || sent.Handoff != "" || f.last().Transfer.DataClass != class || f.last().Transfer.Refusal == "" {
			t.Errorf("sending %s: got %+v and %v", class, sent, err)
		}
	}
}

func TestNothingIsAcceptedOffTheRecord(t *testing.T) {
	f := newFleet(t)
	p, d, ticket := f.node("p", "eu"), f.node("d", "eu"), newTicket()
	handoff := p.handoff(ticket, "d", "open")
	d.diskError = errors.New("the disk is full")
	if _, err := d.Receive(t.Context(), Arrival{ticket, handoff, cache}); api.CodeOf(err) != api.StoreUnavailable {
		t.Errorf("a good cache: got %v", err)
	}
	if _, err := d.Receive(t.Context(), Arrival{ticket, handoff, make(Digest, 32)}); api.CodeOf(err) != api.Code(receipt.DigestMismatch) || !strings.Contains(err.Error(), "disk is full") {
		t.Errorf("a bad cache: got %v", err)
	}
	p.lease = nil
	if _, err := p.Send(t.Context(), Departure{ticket, "d", "open", cache}); api.CodeOf(err) != api.NotEntitled {
		t.Errorf("without a lease: got %v", err)
	}
}

func TestBadReportsAreNotAnchored(t *testing.T) {
	f := newFleet(t)
	n, ticket := f.node("n", "eu"), newTicket()
	for want, r := range map[string]Report{
		"needs the ticket":   {Phase: receipt.Decode},
		"not a phase":        {Ticket: ticket, Phase: "encode"},
		"not those of phase": {Ticket: ticket, Phase: receipt.Custody},
		"an outcome is":      {Ticket: ticket, Phase: receipt.Decode, Outcome: "fine"},
		"must name":          {Ticket: ticket, Phase: receipt.Route, Routing: &receipt.Routing{Prefill: "p"}},
		"not a name":         {Ticket: ticket, Phase: receipt.Route, Routing: &receipt.Routing{Prefill: "p", Decode: "d", Rule: "asked about my health"}},
		"no count":           {Ticket: ticket, Phase: receipt.Speculation, Counts: &receipt.Counts{}},
	} {
		if _, err := n.Report(t.Context(), r); api.CodeOf(err) != api.BadRequest || !strings.Contains(err.Error(), want) || len(f.records) > 0 {
			t.Errorf("got %v and %d records, want %q", err, len(f.records), want)
		}
	}
}

func FuzzHandoff(f *testing.F) {
	nodes := newFleet(f)
	good := nodes.node("p", "eu").handoff(newTicket(), "d", "open")
	for _, seed := range []string{good, good[1:], "..", "a.b.c", strings.Replace(good, ".", "A.", 1)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, _, err := openHandoff(text, nodes.keys.NodeCAs()[0].Raw, time.Now()); err == nil && r.ID != nodes.records[0].ID {
			t.Errorf("accepted %+v, which no node signed", r)
		}
	})
}
