package receipt_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

var chain = receipt.Hash{1}

func member(node string, a receipt.Anchor) receipt.Member {
	a.Chain = chain
	if a.Basis == "" {
		a.Basis = receipt.Report
	}
	return receipt.Member{Record: receipt.Record{ID: receipt.NewID(), Standing: receipt.Standing{Node: node}, Anchor: &a}, Attested: true, Jurisdiction: "EU"}
}

func ran(node string, phase receipt.Phase) receipt.Member {
	return member(node, receipt.Anchor{Phase: phase, Outcome: receipt.Completed})
}

func handOver(from, to string) []receipt.Member {
	sent := receipt.Transfer{End: receipt.Sender, From: from, To: to, DataClass: "personal", Sent: &receipt.Hash{7}}
	sender := member(from, receipt.Anchor{Phase: receipt.Custody, Transfer: &sent})
	got := sent
	got.End, got.Received, got.Answers = receipt.Receiver, sent.Sent, &sender.Record.ID
	return []receipt.Member{sender, member(to, receipt.Anchor{Phase: receipt.Custody, Transfer: &got})}
}

func handles(from, to string) []receipt.Member {
	return []receipt.Member{
		member(from, receipt.Anchor{Phase: receipt.Custody, Basis: receipt.Handle, Transfer: &receipt.Transfer{End: receipt.Sender, From: from}}),
		member(to, receipt.Anchor{Phase: receipt.Custody, Basis: receipt.Handle, Transfer: &receipt.Transfer{End: receipt.Receiver, To: to}}),
	}
}

// The places of the members of a whole chain.
const (
	atRoute = iota
	atPrefill
	atSender
	atReceiver
	atDecode
	atCounts
)

func wholeChain() []receipt.Member {
	route := member("router", receipt.Anchor{Phase: receipt.Route, Routing: &receipt.Routing{Prefill: "p", Decode: "d"}})
	counts := member("d", receipt.Anchor{Phase: receipt.Speculation, Counts: &receipt.Counts{Drafted: new(uint64(8)), Accepted: new(uint64(5))}})
	return slices.Concat([]receipt.Member{route, ran("p", receipt.Prefill)}, handOver("p", "d"), []receipt.Member{ran("d", receipt.Decode), counts})
}

func TestCompose(t *testing.T) {
	type members = []receipt.Member
	without := func(i int) func(members) members {
		return func(m members) members { return slices.Delete(m, i, i+1) }
	}
	with := func(more ...receipt.Member) func(members) members {
		return func(m members) members { return append(m, more...) }
	}
	custody := func(more ...members) func(members) members {
		return func(m members) members { return slices.Replace(m, atSender, atDecode, slices.Concat(more...)...) }
	}
	edit := func(change func(members)) func(members) members {
		return func(m members) members { change(m); return m }
	}
	damaged := func(m members) receipt.Member {
		got := *m[atReceiver].Record.Anchor.Transfer
		got.Received, got.Refusal = &receipt.Hash{8}, receipt.DigestMismatch
		return member("d", receipt.Anchor{Phase: receipt.Custody, Transfer: &got})
	}
	for name, test := range map[string]struct {
		change  func(members) members
		reasons []string
		digests bool
	}{
		"whole":               {with(), nil, true},
		"no route":            {without(atRoute), nil, true},
		"handles":             {custody(handles("p", "d")), nil, false},
		"handles and digests": {with(handles("p", "d")...), nil, true},
		"by way of a store":   {custody(handOver("s", "d"), handOver("p", "s")), nil, true},
		"a failed attempt":    {with(member("e", receipt.Anchor{Phase: receipt.Decode, Outcome: receipt.Failed})), nil, true},
		"damaged, then whole": {func(m members) members { return append(m, damaged(m)) }, nil, true},
		"no prefill":          {without(atPrefill), []string{"complete phase_missing"}, false},
		"no decode":           {without(atDecode), []string{"complete phase_missing"}, false},
		"no sender":           {without(atSender), []string{"complete custody_broken"}, false},
		"no receiver":         {without(atReceiver), []string{"complete custody_broken"}, false},
		"no custody":          {custody(), []string{"complete custody_broken"}, false},
		"a stranger's cache":  {with(handOver("x", "d")...), []string{"complete custody_broken"}, false},
		"a second decode":     {with(ran("e", receipt.Decode)), []string{"complete phase_repeated"}, false},
		"damaged":             {edit(func(m members) { m[atReceiver] = damaged(m) }), []string{"complete digest_mismatch", "complete custody_broken"}, false},
		"ends disagree":       {edit(func(m members) { m[atSender].Record.Anchor.Transfer.Sent = &receipt.Hash{9} }), []string{"complete custody_broken"}, false},
		"class changed":       {edit(func(m members) { m[atReceiver].Record.Anchor.Transfer.DataClass = "public" }), []string{"complete custody_broken"}, false},
		"speaks for another":  {edit(func(m members) { m[atSender].Record.Node = "x" }), []string{"complete malformed_anchor", "complete custody_broken"}, false},
		"impossible counts":   {edit(func(m members) { *m[atCounts].Record.Anchor.Counts.Accepted = 9 }), []string{"complete malformed_anchor"}, false},
		"no details":          {edit(func(m members) { m[atRoute].Record.Anchor.Routing = nil }), []string{"complete malformed_anchor"}, false},
		"aborted":             {edit(func(m members) { m[atDecode].Record.Anchor.Outcome = receipt.Aborted }), []string{"complete phase_failed"}, false},
		"off the route":       {edit(func(m members) { m[atRoute].Record.Anchor.Routing.Decode = "e" }), []string{"complete route_mismatch"}, false},
		"another chain":       {edit(func(m members) { m[atRoute].Record.Anchor.Chain[0]++ }), []string{"complete other_chain"}, false},
		"declared":            {edit(func(m members) { m[atDecode].Attested = false }), []string{"attested declared_node"}, true},
		"abroad":              {edit(func(m members) { m[atRoute].Jurisdiction = "US" }), []string{"in_jurisdiction outside_jurisdiction"}, true},
		"other weights": {edit(func(m members) {
			m[atPrefill].Record.Weights, m[atDecode].Record.Weights = &receipt.Hash{1}, &receipt.Hash{2}
		}),
			[]string{"complete weights_mismatch"}, false},
		"empty": {func(members) members { return nil }, []string{"attested phase_missing", "in_jurisdiction phase_missing", "complete phase_missing"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := receipt.Compose(chain, test.change(wholeChain()), []string{"CH", "EU"})
			var got []string
			want := map[receipt.Question]bool{receipt.IsComplete: true, receipt.IsAttested: true, receipt.IsInJurisdiction: true}
			for _, r := range c.Reasons {
				got, want[r.Question] = append(got, string(r.Question)+" "+r.Code), false
			}
			if !slices.Equal(slices.Compact(got), test.reasons) || c.DigestsMatched != test.digests {
				t.Errorf("got %+v and digests matched %v, want %q and %v", c.Reasons, c.DigestsMatched, test.reasons, test.digests)
			}
			if c.Complete != want[receipt.IsComplete] || c.Attested != want[receipt.IsAttested] || c.InJurisdiction != want[receipt.IsInJurisdiction] {
				t.Errorf("the answers do not follow from the reasons: %+v", c)
			}
		})
	}
}

func TestComposeAllowsNoJurisdictionByDefault(t *testing.T) {
	if c := receipt.Compose(chain, wholeChain(), nil); c.InJurisdiction || !c.Complete {
		t.Errorf("got %+v", c)
	}
}

func TestComposeOrdersStepsByTheWork(t *testing.T) {
	last, decode, first := handOver("s", "d"), ran("d", receipt.Decode), handOver("p", "s")
	members := slices.Concat([]receipt.Member{ran("p", receipt.Prefill)}, first, last, []receipt.Member{decode})
	c := receipt.Compose(chain, members, []string{"EU"})
	if !slices.EqualFunc(c.Steps, members, func(s receipt.Step, m receipt.Member) bool { return s.ID == m.Record.ID }) || c.Links[0].To != "s" || c.Links[1].To != "d" {
		t.Errorf("got %+v", c)
	}
	slices.Reverse(members)
	if again := receipt.Compose(chain, members, []string{"EU"}); !reflect.DeepEqual(c, again) {
		t.Errorf("in another order, got %+v, want %+v", again, c)
	}
	if got := receipt.DataClasses(members); !slices.Equal(got, []string{"personal"}) {
		t.Errorf("data classes: got %q", got)
	}
}
