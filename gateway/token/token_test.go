package token_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/token"
)

func TestSignedTokenChecksWithoutThePackage(t *testing.T) {
	f := newFixture()
	var parts [3][]byte
	for i, part := range strings.Split(f.jwt, ".") {
		parts[i] = must(base64.RawURLEncoding.DecodeString(part))
	}
	sum := sha256.Sum256([]byte(f.jwt[:strings.LastIndex(f.jwt, ".")]))
	if !ecdsa.Verify(&f.gatewayKey.PublicKey, sum[:], new(big.Int).SetBytes(parts[2][:32]), new(big.Int).SetBytes(parts[2][32:])) {
		t.Error("the signature is not ES256")
	}
	k := f.signer.KeySet().Keys[0]
	thumbprint := sha256.Sum256(fmt.Appendf(nil, `{"crv":"P-256","kty":"EC","x":%q,"y":%q}`, k.X, k.Y)) // RFC 7638
	if want := `{"alg":"ES256","kid":"` + encode(string(thumbprint[:])) + `","typ":"attestgate-entitlement+jwt"}`; string(parts[0]) != want {
		t.Errorf("got header %s, want %s", parts[0], want)
	}
	if !strings.Contains(string(parts[1]), `"cnf":{"jkt":"`+f.claims.Confirmation.Thumbprint+`"}`) {
		t.Errorf("the claims do not name the node's key: %s", parts[1])
	}
	if got, err := f.verifier.Entitlement(t.Context(), f.jwt); err != nil || !reflect.DeepEqual(*got, f.claims) {
		t.Errorf("got %+v, %v; want %+v", got, err, f.claims)
	}
}

func TestEntitlementRefusals(t *testing.T) {
	f := newFixture()
	header := func(alg, more string) string {
		return fmt.Sprintf(`{"alg":%q,"typ":"attestgate-entitlement+jwt","kid":%q%s}`, alg, f.signer.KeySet().Keys[0].ID, more)
	}
	claims, parts, foreign := string(must(json.Marshal(f.claims))), strings.Split(f.jwt, "."), newKey()
	mac := hmac.New(sha256.New, must(f.gatewayKey.PublicKey.Bytes()))
	mac.Write([]byte(encode(header("HS256", "")) + "." + parts[1]))
	for name, test := range map[string]struct {
		jwt  string
		want token.Code
	}{
		"signed by hand":       {signByHand(f.gatewayKey, header("ES256", ""), claims), ""},
		"in its last second":   {f.issue(func(e *token.Entitlement) { e.Expiry = f.now.Unix() + 1 }), ""},
		"from a clock ahead":   {f.issue(func(e *token.Entitlement) { e.IssuedAt += 120 }), ""},
		"none":                 {"", token.TokenMissing},
		"not a JWT":            {"secret", token.TokenMalformed},
		"five parts":           {f.jwt + ".a.b", token.TokenMalformed},
		"unreadable header":    {"*." + parts[1] + "." + parts[2], token.TokenMalformed},
		"critical header":      {signByHand(f.gatewayKey, header("ES256", `,"crit":["b64"],"b64":false`), claims), token.TokenMalformed},
		"unreadable claims":    {signByHand(f.gatewayKey, header("ES256", ""), "[]"), token.TokenMalformed},
		"huge":                 {f.issue(func(e *token.Entitlement) { e.ID = strings.Repeat("a", 9000) }), token.TokenMalformed},
		"alg none":             {encode(header("none", "")) + "." + parts[1] + ".", token.TokenAlgorithm},
		"HMAC of a public key": {encode(header("HS256", "")) + "." + parts[1] + "." + encode(string(mac.Sum(nil))), token.TokenAlgorithm},
		"an appraisal":         {must(f.signer.Appraisal(token.Appraisal{Issuer: issuer, Expiry: f.claims.Expiry, Nonce: strings.Repeat("a", 9000)})), token.TokenType},
		"a proof":              {f.prove("", 0), token.TokenType},
		"no signature":         {parts[0] + "." + parts[1] + ".", token.TokenSignature},
		"changed claims":       {parts[0] + "." + encode(strings.Replace(claims, "EU", "US", 1)) + "." + parts[2], token.TokenSignature},
		"foreign key":          {must(must(token.NewSigner(foreign)).Entitlement(f.claims)), token.TokenSignature},
		"brings its own key":   {signByHand(foreign, header("ES256", `,"jwk":`+publicJWK(foreign)), claims), token.TokenSignature},
		"another issuer":       {f.issue(func(e *token.Entitlement) { e.Issuer += ".net" }), token.TokenIssuer},
		"another audience":     {f.issue(func(e *token.Entitlement) { e.Audience = []string{service} }), token.TokenAudience},
		"expires now":          {f.issue(func(e *token.Entitlement) { e.Expiry = f.now.Unix() }), token.TokenExpired},
		"no expiry":            {f.issue(func(e *token.Entitlement) { e.Expiry = 0 }), token.TokenExpired},
		"issued in the future": {f.issue(func(e *token.Entitlement) { e.IssuedAt += 121 }), token.TokenExpired},
		"simulated":            {f.issue(func(e *token.Entitlement) { e.Simulated = true }), token.TokenSimulated},
		"names no key":         {f.issue(func(e *token.Entitlement) { e.Confirmation.Thumbprint = "" }), token.ProofWrongKey},
	} {
		t.Run(name, func(t *testing.T) { wantCode(t, f.present(t, test.jwt, f.prove(test.jwt, 0)), test.want) })
	}
}

func publicJWK(key *ecdsa.PrivateKey) string {
	return string(must(json.Marshal(must(token.NewJWK(&key.PublicKey)))))
}

func TestConfig(t *testing.T) {
	f := newFixture(func(c *token.Config) { c.Issuer, c.Audience, c.AllowSimulated = issuer+"/", service, true })
	_, err := f.verifier.Entitlement(t.Context(), f.issue(func(e *token.Entitlement) { e.Simulated = true }))
	wantCode(t, err, "")
	_, err = f.verifier.Entitlement(t.Context(), f.issue(func(e *token.Entitlement) { e.Audience = []string{issuer} }))
	wantCode(t, err, token.TokenAudience)

	keys := f.signer.KeySet()
	for _, c := range []token.Config{{Issuer: issuer}, {Keys: keys}, {Issuer: issuer, Keys: keys, Origins: []string{"weights.example"}}, {Issuer: issuer, Keys: keys, Origins: []string{"https://a b"}}} {
		if _, err := token.NewVerifier(c); err == nil {
			t.Errorf("%+v is accepted", c)
		}
	}
}

func TestAppraisal(t *testing.T) {
	f := newFixture()
	want := token.Appraisal{Issuer: issuer, Expiry: f.now.Unix() + 60, Nonce: "0a", Result: "fail", Verdict: json.RawMessage(`{"result":"fail"}`)}
	signed := must(f.signer.Appraisal(want))
	if got, err := f.verifier.Appraisal(t.Context(), signed); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	_, err := f.verifier.Appraisal(t.Context(), f.jwt)
	wantCode(t, err, token.TokenType)
	f.now = f.now.Add(time.Minute)
	_, err = f.verifier.Appraisal(t.Context(), signed)
	wantCode(t, err, token.TokenExpired)
}

func TestOnlyP256Keys(t *testing.T) {
	if _, err := token.NewSigner(must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))); err == nil {
		t.Error("a P-384 key makes a signer")
	}
	key := newKey()
	sound := must(token.NewJWK(&key.PublicKey))
	if !must(sound.PublicKey()).Equal(&key.PublicKey) {
		t.Error("a key does not survive its JWK")
	}
	for _, change := range []func(*token.JWK){
		func(k *token.JWK) { k.Type = "OKP" }, func(k *token.JWK) { k.Curve = "P-384" }, func(k *token.JWK) { k.Y = k.X }, func(k *token.JWK) { k.Y = "" },
	} {
		k := sound
		change(&k)
		if _, err := k.PublicKey(); err == nil {
			t.Errorf("%+v is accepted", k)
		}
	}
}

// FuzzRequest requires a coded refusal of whatever the two keys did not sign.
// Each input is also signed, as header and claims, to reach what lies behind
// the signature.
func FuzzRequest(fuzz *testing.F) {
	other, f := newFixture(), newFixture()
	fuzz.Add(other.jwt, other.prove(other.jwt, 0))
	fuzz.Add("e30.e30.", "..")
	fuzz.Add(`{"alg":"ES256","typ":"dpop+jwt","jwk":`+publicJWK(other.node)+`}`, `{"jti":"1","htm":"GET","htu":"`+address+`","iat":1e300}`)
	fuzz.Fuzz(func(t *testing.T, a, b string) {
		for _, err := range []error{f.present(t, a, b), f.present(t, f.jwt, b), f.present(t, f.jwt, signByHand(other.node, a, b)), f.present(t, signByHand(other.node, a, b))} {
			if refusal, ok := errors.AsType[*token.Refusal](err); !ok || refusal.Code == "" {
				t.Fatalf("got %v, want a refusal", err)
			}
		}
	})
}
