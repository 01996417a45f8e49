package token_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/token"
)

const (
	issuer  = "https://gateway.example"
	service = "https://weights.example"
	address = service + "/models/llama"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func encode(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }

// signByHand makes a JWS without the package or its library, as an outside tool would.
func signByHand(key *ecdsa.PrivateKey, header, claims string) string {
	signed := encode(header) + "." + encode(claims)
	sum := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, key, sum[:])
	return signed + "." + encode(string(must(r, err).FillBytes(make([]byte, 32)))+string(s.FillBytes(make([]byte, 32))))
}

// A fixture is a gateway's signer, an entitled node and a relying party, which
// share a clock that only the test moves.
type fixture struct {
	now              time.Time
	gatewayKey, node *ecdsa.PrivateKey
	signer           *token.Signer
	verifier         *token.Verifier
	claims           token.Entitlement
	jwt              string
}

func newFixture(changes ...func(*token.Config)) *fixture {
	f := &fixture{now: time.Now().Truncate(time.Second), gatewayKey: newKey(), node: newKey()}
	f.signer = must(token.NewSigner(f.gatewayKey))
	config := token.Config{Issuer: issuer, Keys: f.signer.KeySet(), Origins: []string{service}, Now: func() time.Time { return f.now }}
	for _, change := range changes {
		change(&config)
	}
	f.verifier = must(token.NewVerifier(config))
	f.claims = token.Entitlement{
		Issuer: issuer, Subject: "gpu-1", Audience: []string{issuer, service}, IssuedAt: f.now.Unix(), Expiry: f.now.Add(time.Hour).Unix(), ID: "1",
		Confirmation: token.Confirmation{Thumbprint: must(token.Thumbprint(&f.node.PublicKey))},
		Pool:         "h100", Jurisdiction: "EU", Models: []string{"llama"}, State: "admitted",
	}
	f.jwt = must(f.signer.Entitlement(f.claims))
	return f
}

// issue signs the node's entitlement with a change.
func (f *fixture) issue(change func(*token.Entitlement)) string {
	claims := f.claims
	change(&claims)
	return must(f.signer.Entitlement(claims))
}

// prove returns the node's proof for a GET of the address.
func (f *fixture) prove(jwt string, offset time.Duration) string {
	return must(token.Prove(f.node, token.Target{Method: http.MethodGet, URL: address, Token: jwt}, f.now.Add(offset)))
}

func request(t testing.TB, url, authorization string, proofs ...string) *http.Request {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	r.Header.Set("Authorization", authorization)
	for _, proof := range proofs {
		r.Header.Add(token.ProofHeader, proof)
	}
	return r
}

// present shows the relying party a token and proofs, and returns its answer.
func (f *fixture) present(t testing.TB, jwt string, proofs ...string) error {
	_, err := f.verifier.Request(request(t, address, "DPoP "+jwt, proofs...))
	return err
}

// wantCode requires a refusal with a code, or with none given, success.
func wantCode(t *testing.T, err error, want token.Code) {
	t.Helper()
	if refusal, ok := errors.AsType[*token.Refusal](err); (err == nil) != (want == "") || err != nil && (!ok || refusal.Code != want || refusal.Detail == "") {
		t.Errorf("got %v, want code %q", err, want)
	}
}
