package token

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// leeway is how far in the future a token may have been issued. Expiry has
	// none, so that no entitlement outlasts its lease.
	leeway         = 2 * time.Minute
	maxEntitlement = 8 << 10
)

// Config configures a [Verifier].
type Config struct {
	// Issuer is the gateway's URL.
	Issuer string
	// Keys are the gateway's, usually from [Discover].
	Keys Keys
	// Audience must be among an entitlement's. The default, the issuer, is in
	// every entitlement; name your service in a pool's audiences to narrow it.
	Audience string
	// Origins are the scheme and host by which callers reach this service, such
	// as "https://weights.example". Set them: the default is the request's own
	// Host header, which lets another service replay a proof that it was sent.
	Origins []string
	// AllowSimulated accepts tokens from a gateway that trusts simulators.
	AllowSimulated bool
	// AllowDeclared accepts the entitlements of nodes that are not attested.
	AllowDeclared bool
	// Now defaults to time.Now.
	Now func() time.Time
}

// A Verifier checks one gateway's tokens. Its refusals are [*Refusal]. It is
// safe for concurrent use.
type Verifier struct {
	config Config
	spent  spentSet
}

// NewVerifier returns a Verifier.
func NewVerifier(c Config) (*Verifier, error) {
	if c.Issuer == "" || c.Keys == nil {
		return nil, errors.New("token: a verifier needs an issuer and its keys")
	}
	for _, origin := range c.Origins {
		if canonicalURL(origin) == "" {
			return nil, fmt.Errorf("token: want an origin such as https://weights.example, got %q", origin)
		}
	}
	c.Issuer = strings.TrimRight(c.Issuer, "/")
	c.Audience = cmp.Or(c.Audience, c.Issuer)
	if c.Now == nil {
		c.Now = time.Now
	}
	return &Verifier{config: c}, nil
}

func verify[T any](ctx context.Context, keys Keys, raw, typ string) (*T, error) {
	h, err := readHeader(raw, typ)
	if err != nil {
		return nil, err
	}
	key, err := keys.Key(ctx, h.KeyID)
	if _, refused := errors.AsType[*Refusal](err); refused {
		return nil, err
	} else if err != nil {
		return nil, refuse(KeysUnavailable, "the issuer's keys cannot be read: %v", err)
	}
	return open[T](raw, key)
}

func (v *Verifier) checkCommon(issuer string, issuedAt, expiry int64, simulated bool) error {
	switch now := v.config.Now(); {
	case issuer != v.config.Issuer:
		return refuse(TokenIssuer, "iss: want %s, got %s", v.config.Issuer, issuer)
	case !now.Before(time.Unix(expiry, 0)):
		return refuse(TokenExpired, "it expired at %s", time.Unix(expiry, 0).UTC().Format(time.RFC3339))
	case now.Add(leeway).Before(time.Unix(issuedAt, 0)):
		return refuse(TokenExpired, "it was issued in the future; check both clocks")
	case simulated && !v.config.AllowSimulated:
		return refuse(TokenSimulated, "it comes from a gateway that trusts simulated hardware")
	}
	return nil
}

// Entitlement checks an entitlement by itself. It does not show that the caller
// holds the node's key; [Verifier.Request] does.
func (v *Verifier) Entitlement(ctx context.Context, raw string) (*Entitlement, error) {
	if len(raw) > maxEntitlement {
		return nil, refuse(TokenMalformed, "it is longer than any entitlement")
	}
	e, err := verify[Entitlement](ctx, v.config.Keys, raw, entitlementType)
	if err != nil {
		return nil, err
	}
	if err := v.checkCommon(e.Issuer, e.IssuedAt, e.Expiry, e.Simulated); err != nil {
		return nil, err
	}
	if e.Declared && !v.config.AllowDeclared {
		return nil, refuse(TokenDeclared, "node %q is declared, not attested", e.Subject)
	}
	if !slices.Contains(e.Audience, v.config.Audience) {
		return nil, refuse(TokenAudience, "aud: want %s, got %s", v.config.Audience, strings.Join(e.Audience, ", "))
	}
	return e, nil
}

// Appraisal checks a signed appraisal. The caller must compare its nonce and
// read its result.
func (v *Verifier) Appraisal(ctx context.Context, raw string) (*Appraisal, error) {
	a, err := verify[Appraisal](ctx, v.config.Keys, raw, appraisalType)
	if err != nil {
		return nil, err
	}
	if err := v.checkCommon(a.Issuer, a.IssuedAt, a.Expiry, a.Simulated); err != nil {
		return nil, err
	}
	return a, nil
}

// Request checks that a request carries an entitlement and a fresh proof of the
// key that the entitlement names.
func (v *Verifier) Request(r *http.Request) (*Entitlement, error) {
	scheme, raw, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if raw = strings.TrimSpace(raw); raw == "" {
		return nil, refuse(TokenMissing, "the request needs the header \"Authorization: DPoP <entitlement>\"")
	}
	if _, err := readHeader(raw, entitlementType); err != nil {
		return nil, err // an appraisal is refused for its type, whatever its size
	}
	e, err := v.Entitlement(r.Context(), raw)
	if err != nil {
		return nil, err
	}
	if !strings.EqualFold(scheme, "DPoP") {
		return nil, refuse(ProofMissing, "an entitlement is not a bearer token: use the DPoP scheme, with a proof")
	}
	proof, err := v.Proof(r)
	switch {
	case err != nil:
		return nil, err
	case proof.Thumbprint != e.Confirmation.Thumbprint:
		return nil, refuse(ProofWrongKey, "the DPoP proof is not signed with the key that the entitlement names")
	case proof.claims.TokenHash != hash([]byte(raw)):
		return nil, refuse(ProofInvalid, "the DPoP proof was made for another token")
	}
	if err := v.Spend(proof); err != nil {
		return nil, err
	}
	return e, nil
}

type contextKey struct{}

// FromContext returns the entitlement that [Verifier.Middleware] accepted.
func FromContext(ctx context.Context) (*Entitlement, bool) {
	e, ok := ctx.Value(contextKey{}).(*Entitlement)
	return e, ok
}

// Middleware passes on only the requests that [Verifier.Request] accepts, and
// answers the rest with an RFC 9457 problem.
func (v *Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e, err := v.Request(r)
		if err == nil {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), contextKey{}, e)))
			return
		}
		refusal, ok := errors.AsType[*Refusal](err)
		if !ok {
			refusal = &Refusal{TokenMalformed, err.Error()}
		}
		refusal.ServeHTTP(w, r)
	})
}

// ServeHTTP answers with the refusal as an RFC 9457 problem: status 401, or 503
// if the issuer's keys could not be read.
func (r *Refusal) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	const challenge = `DPoP algs="ES256"`
	status := http.StatusUnauthorized
	switch {
	case r.Code == KeysUnavailable:
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "5")
	case r.Code == TokenMissing: // RFC 6750 gives no error to a request that did not try
		w.Header().Set("WWW-Authenticate", challenge)
	case strings.HasPrefix(string(r.Code), "proof_"):
		w.Header().Set("WWW-Authenticate", challenge+`, error="invalid_dpop_proof"`)
	default:
		w.Header().Set("WWW-Authenticate", challenge+`, error="invalid_token"`)
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { //nolint:errchkjson // A caller that has gone cannot be told.
		Title  string `json:"title"`
		Status int    `json:"status"`
		Code   Code   `json:"code"`
		Detail string `json:"detail"`
	}{http.StatusText(status), status, r.Code, r.Detail})
}
