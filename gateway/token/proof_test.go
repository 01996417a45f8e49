package token_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/token"
)

func TestProofRefusals(t *testing.T) {
	f := newFixture()
	target := func(method, url string) string {
		return must(token.Prove(f.node, token.Target{Method: method, URL: url, Token: f.jwt}, f.now))
	}
	sum := sha256.Sum256([]byte(f.jwt))
	byHand := func(id, old, with string) string {
		header := `{"typ":"dpop+jwt","alg":"ES256","jwk":` + publicJWK(f.node) + `}`
		claims := fmt.Sprintf(`{"jti":%q,"htm":"GET","htu":%q,"ath":%q,"iat":%d,"end":0}`, id, address, encode(string(sum[:])), f.now.Unix())
		return signByHand(f.node, strings.Replace(header, old, with, 1), strings.Replace(claims, old, with, 1))
	}
	thief := newKey()
	for name, test := range map[string]struct {
		proof string
		want  token.Code
	}{
		"by hand":            {byHand("1", "", ""), ""},
		"fractional time":    {byHand("2", `,"end"`, `.25,"end"`), ""},
		"URL in other words": {target("GET", "HTTPS://Weights.Example:443/models/llama?a=1#b"), ""},
		"two minutes old":    {f.prove(f.jwt, -2*time.Minute), ""},
		"two minutes ahead":  {f.prove(f.jwt, 2*time.Minute), ""},
		"too old":            {f.prove(f.jwt, -121*time.Second), token.ProofInvalid},
		"too far ahead":      {f.prove(f.jwt, 121*time.Second), token.ProofInvalid},
		"absurd time":        {byHand("3", `,"end"`, `e200,"end"`), token.ProofInvalid},
		"another method":     {target("POST", address), token.ProofInvalid},
		"another path":       {target("GET", address+"2"), token.ProofInvalid},
		"another host":       {target("GET", issuer+"/models/llama"), token.ProofInvalid},
		"another port":       {target("GET", service+":8443/models/llama"), token.ProofInvalid},
		"another scheme":     {target("GET", "http://weights.example/models/llama"), token.ProofInvalid},
		"another token":      {f.prove("other", 0), token.ProofInvalid},
		"no token":           {f.prove("", 0), token.ProofInvalid},
		"no id":              {byHand("", "", ""), token.ProofInvalid},
		"no key":             {byHand("4", `"jwk"`, `"key"`), token.ProofInvalid},
		"private key":        {byHand("5", `"kty"`, `"d":"AA","kty"`), token.ProofInvalid},
		"another type":       {byHand("6", "dpop+jwt", "JWT"), token.ProofInvalid},
		"alg none":           {byHand("7", "ES256", "none"), token.ProofInvalid},
		"huge":               {byHand(strings.Repeat("8", 4096), "", ""), token.ProofInvalid},
		"not its own signer": {byHand("9", publicJWK(f.node), publicJWK(thief)), token.ProofInvalid},
		"a stolen token":     {must(token.Prove(thief, token.Target{Method: "GET", URL: address, Token: f.jwt}, f.now)), token.ProofWrongKey},
	} {
		t.Run(name, func(t *testing.T) { wantCode(t, f.present(t, f.jwt, test.proof), test.want) })
	}
	wantCode(t, f.present(t, f.jwt), token.ProofMissing)
	wantCode(t, f.present(t, f.jwt, f.prove(f.jwt, 0), f.prove(f.jwt, 0)), token.ProofInvalid)
	_, err := f.verifier.Request(request(t, address, "Bearer "+f.jwt, f.prove(f.jwt, 0)))
	wantCode(t, err, token.ProofMissing)

	// Origins outrank the Host header, which the caller chooses.
	_, err = f.verifier.Request(request(t, "https://other.example/a", "dpop "+f.jwt, target("GET", "https://other.example/a")))
	wantCode(t, err, token.ProofInvalid)
	// Two URLs that cannot be parsed are not thereby equal.
	_, err = f.verifier.Request(request(t, "/a?b#%zz", "DPoP "+f.jwt, byHand("10", address, "%zz")))
	wantCode(t, err, token.ProofInvalid)
	_, err = f.verifier.Request(request(t, "/models/llama?b#%zz", "DPoP "+f.jwt, f.prove(f.jwt, 0)))
	wantCode(t, err, "")
}

// TestReplayNeverPasses keeps the verifier busy, so that it forgets as early as
// it can, and replays proofs dated as far ahead as it accepts.
func TestReplayNeverPasses(t *testing.T) {
	f := newFixture()
	var proofs []string
	for range 20 {
		proofs = append(proofs, f.prove(f.jwt, 2*time.Minute))
		wantCode(t, f.present(t, f.jwt, proofs[len(proofs)-1]), "")
		if n := len(proofs); n > 9 {
			wantCode(t, f.present(t, f.jwt, proofs[n-9]), token.ProofReplayed) // four minutes on: its last moment
			wantCode(t, f.present(t, f.jwt, proofs[n-10]), token.ProofInvalid)
		}
		f.now = f.now.Add(30 * time.Second)
	}
}

func TestOneOfManyCopiesPasses(t *testing.T) {
	f := newFixture()
	proof := f.prove(f.jwt, 0)
	var passed atomic.Int32
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			if f.present(t, f.jwt, proof) == nil {
				passed.Add(1)
			}
		})
	}
	if wg.Wait(); passed.Load() != 1 {
		t.Errorf("%d copies passed, want 1", passed.Load())
	}
}

func TestProofCoversBody(t *testing.T) {
	f := newFixture()
	signed := must(token.Prove(f.node, token.Target{Method: "GET", URL: address, Body: []byte("evidence")}, f.now))
	proof := must(f.verifier.Proof(request(t, address, "", signed)))
	bare := must(f.verifier.Proof(request(t, address, "", f.prove("", 0))))
	if !proof.Key.Equal(&f.node.PublicKey) || !proof.Covers([]byte("evidence")) || proof.Covers([]byte("Evidence")) || proof.Covers(nil) || bare.Covers([]byte("evidence")) {
		t.Errorf("the proof does not cover exactly its body: %+v", proof)
	}
}

func TestMiddleware(t *testing.T) {
	f := newFixture(func(c *token.Config) { c.Origins, c.Now = nil, nil })
	server := httptest.NewTLSServer(http.StripPrefix("/api", f.verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e, _ := token.FromContext(r.Context())
		fmt.Fprint(w, e.Subject)
	}))))
	defer server.Close()
	r := must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/api/a%2Fb?c=d", nil))
	send := func(code token.Code, challenge string) {
		t.Helper()
		resp, err := server.Client().Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body := must(io.ReadAll(resp.Body))
		got, want := fmt.Sprint(resp.StatusCode, " ", string(body)), "200 gpu-1"
		if code != "" {
			var problem struct {
				Status int
				Code   token.Code
			}
			got = fmt.Sprint(json.Unmarshal(body, &problem), resp.StatusCode, problem, resp.Header["Content-Type"], resp.Header["Www-Authenticate"])
			want = fmt.Sprintf(`<nil> 401 {401 %s} [application/problem+json] [DPoP algs="ES256"%s]`, code, challenge)
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	send(token.TokenMissing, "")
	if err := token.Authorize(r, f.jwt, f.node); err != nil {
		t.Fatal(err)
	}
	send("", "")
	send(token.ProofReplayed, `, error="invalid_dpop_proof"`)
	r.Header.Set("Authorization", "DPoP junk")
	send(token.TokenMalformed, `, error="invalid_token"`)
	if _, ok := token.FromContext(t.Context()); ok {
		t.Error("a bare context holds an entitlement")
	}
}
