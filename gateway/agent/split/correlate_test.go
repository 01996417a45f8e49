package split

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

const (
	vllmPrefill = `{"prompt":"a <b>","max_tokens":1,"kv_transfer_params":{"do_remote_decode":true,"do_remote_prefill":false,"remote_engine_id":null}}`
	vllmParams  = `{"do_remote_prefill":true,"remote_block_ids":[[1,2]],"remote_engine_id":"e","tp":18446744073709551615}`
	vllmReply   = `{"choices":[],"kv_transfer_params":` + vllmParams + `}`
)

// A hop is one request as the engine and then the router got it.
type hop struct {
	request, reply []byte
	header         http.Header
	chain          receipt.Hash
}

func (n *node) serve(protocol Protocol, header http.Header, body string, status int, reply string) (hop, error) {
	call := &proxy.Call{Request: &http.Request{Header: http.Header{"X-Request-Id": {"the same for all"}}}, Body: []byte(body)}
	for name, values := range header {
		call.Request.Header[name] = values
	}
	follower, err := Correlator{n, protocol}.Begin(call)
	h := hop{request: call.Body, header: http.Header{}}
	if follower == nil {
		return h, err
	}
	h.reply = follower.Reply(&http.Response{StatusCode: status, Header: h.header}, []byte(reply))
	r := receipt.Record{ID: receipt.NewID(), Standing: receipt.Standing{Node: n.grant.Node}, Receipt: &receipt.Receipt{Outcome: receipt.Completed}}
	if status != http.StatusOK {
		r.Receipt.Outcome = receipt.Failed
	}
	for _, a := range follower.Anchors(r) {
		check(n.fleet.t, n.keep(n.fleet.t.Context(), receipt.Record{ID: receipt.NewID(), Anchor: &a}))
		h.chain = a.Chain
	}
	return h, nil
}

func (n *node) answer(protocol Protocol, body, reply string) hop {
	n.fleet.t.Helper()
	h, err := n.serve(protocol, nil, body, http.StatusOK, reply)
	check(n.fleet.t, err)
	return h
}

func (f *fleet) requireHandles(chain receipt.Hash) {
	f.t.Helper()
	if c := f.compose(chain); !c.Complete || c.DigestsMatched || len(c.Steps) != 4 || c.Links[0].Basis != receipt.Handle || c.Steps[0].Receipt == nil {
		f.t.Fatalf("want a complete chain of handles, got %+v", c)
	}
}

func TestVLLMTicketRidesOnTheTransferParameters(t *testing.T) {
	f := newFleet(t)
	p, d := f.node("p", "eu"), f.node("d", "eu")
	decodeWith := func(params []byte) string { return `{"kv_transfer_params":` + string(params) + `,"prompt":"a <b>"}` }
	prefill := p.answer(VLLM, vllmPrefill, vllmReply)
	decode := d.answer(VLLM, decodeWith(parseObject(prefill.reply)[paramsField]), `{}`)
	if string(prefill.request) != vllmPrefill || string(decode.request) != decodeWith([]byte(vllmParams)) || decode.header.Get(TicketHeader) != "" {
		t.Errorf("the engines got %s and %s, and the caller %v", prefill.request, decode.request, decode.header)
	}

	// A caller repeats the request, its handle or the chain's id, or offers prefill the ticket.
	withTicket := func(body, ticket string) string {
		return strings.Replace(body, `"do_remote`, `"attestgate_ticket":"`+ticket+`","do_remote`, 1)
	}
	for _, body := range []string{
		vllmPrefill, string(decode.request), withTicket(string(decode.request), prefill.chain.String()), withTicket(vllmPrefill, prefill.header.Get(TicketHeader)),
	} {
		if h := d.answer(VLLM, body, vllmReply); h.chain == prefill.chain || f.compose(h.chain).Complete || h.chain == (receipt.Hash{}) {
			t.Errorf("%s is in chain %s, want an incomplete one of its own", body, h.chain)
		}
	}
	f.requireHandles(prefill.chain)

	if _, err := d.serve(VLLM, nil, withTicket(string(decode.request), "nonsense"), http.StatusOK, `{}`); err == nil {
		t.Error("a damaged ticket was taken")
	}
	if h, _ := p.serve(VLLM, nil, vllmPrefill, http.StatusBadRequest, vllmReply); string(h.reply) != vllmReply || h.header.Get(TicketHeader) != "" {
		t.Errorf("a failed prefill gave away its ticket: %s %v", h.reply, h.header)
	}
}

func TestConcurrentPhasesDeriveOneChain(t *testing.T) {
	for name, test := range map[string]struct {
		prefill, decode Protocol
		first, second   string
	}{
		"SGLang": {SGLangPrefill, SGLangDecode,
			`{"text":"secret","bootstrap_room":9007199254740992,"data_parallel_rank":0}`,
			`{"bootstrap_room":9007199254740992,"text":"secret","data_parallel_rank":3,"disagg_prefill_dp_rank":0}`},
		"an SGLang batch": {SGLangPrefill, SGLangDecode,
			`{"prompt":["secret","b"],"bootstrap_room":[7,92]}`, `{"prompt":["secret","b"],"bootstrap_room":[7,92]}`},
		"vLLM with Mooncake": {VLLM, VLLM,
			`{"messages":[{"content":"secret"}],"max_tokens":1,"kv_transfer_params":{"do_remote_decode":true,"transfer_id":"xfer-92"}}`,
			`{"messages":[{"content":"secret"}],"max_tokens":9,"kv_transfer_params":{"do_remote_prefill":true,"transfer_id":"xfer-92"}}`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			p, d := f.node("p", "eu"), f.node("d", "eu")
			chain := d.answer(test.decode, test.second, `{}`).chain
			p.answer(test.prefill, test.first, `{}`)
			for what, h := range map[string]hop{
				"prompt": d.answer(test.decode, strings.Replace(test.second, "secret", "guess", 1), `{}`),
				"handle": d.answer(test.decode, strings.Replace(test.second, "92", "93", 1), `{}`),
				"fleet":  newFleet(t).node("d", "eu").answer(test.decode, test.second, `{}`),
			} {
				if h.chain == chain {
					t.Errorf("another %s gives the same chain", what)
				}
			}
			f.requireHandles(chain)
		})
	}
}

func TestHeadersShowNoCustody(t *testing.T) {
	f := newFleet(t)
	p, d := f.node("p", "eu"), f.node("d", "eu")
	prefill, err := p.serve(Headers, http.Header{PhaseHeader: {"prefill"}}, `{}`, http.StatusOK, `{}`)
	check(t, err)
	_, err = d.serve(Headers, http.Header{PhaseHeader: {"decode"}, TicketHeader: prefill.header[TicketHeader]}, `{}`, http.StatusOK, `{}`)
	check(t, err)
	if c := f.compose(prefill.chain); len(c.Steps) != 2 || c.Complete {
		t.Errorf("got %+v", c)
	}
	for _, phase := range []string{"decode", "custody"} {
		if _, err := d.serve(Headers, http.Header{PhaseHeader: {phase}}, `{}`, http.StatusOK, `{}`); err == nil {
			t.Errorf("%s without a ticket was taken", phase)
		}
	}
}

func TestOtherRequestsPassUntouched(t *testing.T) {
	n := newFleet(t).node("n", "eu")
	for _, protocol := range []Protocol{VLLM, SGLangPrefill, Headers} {
		for _, body := range []string{``, `[]`, `{"prompt":"\"bootstrap_room\":1"}`, `{"bootstrap_room":null,"kv_transfer_params":null}`} {
			call := &proxy.Call{Request: &http.Request{Header: http.Header{TicketHeader: {"the caller's"}}}, Body: []byte(body)}
			if follower, err := (Correlator{n, protocol}).Begin(call); follower != nil || err != nil || string(call.Body) != body || len(call.Request.Header) > 0 {
				t.Errorf("%s, %s: got %v, %v, %s, %v", protocol, body, follower, err, call.Body, call.Request.Header)
			}
		}
	}
}

func TestSpeculationCountsAreTheEngines(t *testing.T) {
	f := newFleet(t)
	d := f.node("d", "eu")
	for reply, want := range map[string]string{
		`{"metrics":{"speculative_decoding":{"num_draft_tokens":9,"num_accepted_draft_tokens":4,"num_spec_steps":3}}}`: `{"drafted":9,"accepted":4,"steps":3}`,
		`{"sglext":{"spec_tokens_details":{"spec_verify_ct":3,"spec_accept_length":2.5}}}`:                             `{"steps":3}`,
		`{"timings":{"draft_n":9,"draft_n_accepted":0}}`:                                                               `{"drafted":9,"accepted":0}`,
		`{"timings":{"draft_n":1,"draft_n_accepted":2}}`:                                                               `null`,
		`{"timings":{"draft_n":-1,"draft_n_accepted":"2"}}`:                                                            `null`,
	} {
		d.answer(SGLangDecode, `{"bootstrap_room":1}`, reply)
		if got, err := json.Marshal(f.last().Counts); err != nil || string(got) != want {
			t.Errorf("%s: got %s, want %s", reply, got, want)
		}
	}
}

func FuzzWire(f *testing.F) {
	ticket := Ticket{1}
	for _, seed := range []string{vllmPrefill, vllmReply, string(addTicket([]byte(vllmReply), ticket)), `{"bootstrap_room":[1]}`, `{"timings":{"draft_n":1}}`} {
		f.Add([]byte(seed))
	}
	compact := func(o object, without string) string {
		delete(o, without)
		return string(o.text())
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		readCounts(body)
		readSGLang(nil, body, receipt.Decode)
		if p, err := readVLLM(nil, body); err == nil && p.phase != "" && p.ticket == (Ticket{}) {
			t.Error("a phase has no ticket")
		}
		// What prefill adds, decode finds and takes out, and nothing else changes.
		marked := addTicket(body, ticket)
		p, err := readVLLM(nil, marked)
		if err != nil || p.phase != receipt.Decode || bytes.Equal(marked, body) {
			return
		}
		before, after := parseObject(body), parseObject(p.body)
		if p.ticket != ticket || compact(parseObject(before[paramsField]), ticketField) != string(after[paramsField]) || compact(before, paramsField) != compact(after, paramsField) {
			t.Errorf("%s became %s", body, p.body)
		}
	})
}
