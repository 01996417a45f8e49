package token

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// ProofHeader is the HTTP header that carries a proof.
	ProofHeader = "DPoP"
	// proofWindow is how far a proof's time may be from the checker's clock.
	proofWindow = 2 * time.Minute
	maxProof    = 4096
)

type proofClaims struct {
	ID        string  `json:"jti"`
	Method    string  `json:"htm"`
	URL       string  `json:"htu"`
	IssuedAt  float64 `json:"iat"` // other clients may send fractions of a second
	TokenHash string  `json:"ath,omitempty"`
	// BodyHash is not in RFC 9449. It makes a node answer for its evidence even
	// behind a proxy that ends TLS.
	BodyHash string `json:"bdh,omitempty"`
}

func hash(data []byte) string {
	if len(data) == 0 {
		return ""
	}
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// A Target is the request that a proof is made for.
type Target struct {
	Method, URL string
	// Token is the entitlement that the request carries, if any.
	Token string
	// Body, if not empty, is covered too.
	Body []byte
}

// Prove returns a DPoP proof (RFC 9449) that key makes the request at now.
func Prove(key *ecdsa.PrivateKey, t Target, now time.Time) (string, error) {
	return sign(key, proofType, "", proofClaims{
		ID: rand.Text(), Method: t.Method, URL: canonicalURL(t.URL), IssuedAt: float64(now.Unix()),
		TokenHash: hash([]byte(t.Token)), BodyHash: hash(t.Body),
	})
}

// Authorize adds an entitlement and a fresh proof of its key to a request.
func Authorize(r *http.Request, entitlement string, key *ecdsa.PrivateKey) error {
	proof, err := Prove(key, Target{Method: r.Method, URL: r.URL.String(), Token: entitlement}, time.Now())
	r.Header.Set("Authorization", "DPoP "+entitlement)
	r.Header.Set(ProofHeader, proof)
	return err
}

// canonicalURL drops what RFC 9449 leaves out of a comparison: the query, the
// fragment, a default port and the host's letter case. It returns "" for what
// is not an HTTP URL.
func canonicalURL(address string) string {
	if end := strings.IndexAny(address, "?#"); end >= 0 {
		address = address[:end]
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	port := ":443"
	if u.Scheme == "http" {
		port = ":80"
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), port) + "/" + strings.TrimPrefix(u.EscapedPath(), "/")
}

// A Proof is a DPoP proof whose signature, request and time have been checked.
type Proof struct {
	Key        *ecdsa.PublicKey
	Thumbprint string
	claims     proofClaims
}

// Covers reports whether the proof was made for exactly this body.
func (p *Proof) Covers(body []byte) bool { return p.claims.BodyHash == hash(body) }

// Proof checks the proof in a request. Anyone can make a valid proof with a key
// of their own, so first decide whether the key means anything, then call
// [Verifier.Spend].
func (v *Verifier) Proof(r *http.Request) (*Proof, error) {
	values := r.Header.Values(ProofHeader)
	if len(values) == 0 {
		return nil, refuse(ProofMissing, "the request needs a DPoP header, signed with the node's key")
	}
	if len(values) > 1 || len(values[0]) > maxProof {
		return nil, refuse(ProofInvalid, "want one DPoP header of at most %d bytes", maxProof)
	}
	p, err := openProof(values[0])
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return nil, refuse(ProofInvalid, "the DPoP proof: %s", refusal.Detail)
	} else if err != nil {
		return nil, refuse(ProofInvalid, "the DPoP proof: %v", err)
	}
	addresses := v.addresses(r)
	if named := canonicalURL(p.claims.URL); p.claims.Method != r.Method || named == "" || !slices.Contains(addresses, named) {
		return nil, refuse(ProofInvalid, "the DPoP proof is for %.10s %.200s, not %s %s", p.claims.Method, p.claims.URL, r.Method, addresses[0])
	}
	if age := math.Abs(float64(v.config.Now().UnixMilli())/1000 - p.claims.IssuedAt); age > proofWindow.Seconds() {
		return nil, refuse(ProofInvalid, "the DPoP proof's time is %.6g s away from this server's; check both clocks", age)
	}
	return p, nil
}

func openProof(raw string) (*Proof, error) {
	h, err := readHeader(raw, proofType)
	if err != nil {
		return nil, err
	}
	key, err := h.JWK.PublicKey()
	if err != nil {
		return nil, err
	}
	claims, err := open[proofClaims](raw, key)
	if err != nil {
		return nil, err
	}
	if claims.ID == "" || h.JWK.Private != "" {
		return nil, errors.New("it has no jti, or it holds a private key")
	}
	thumbprint, err := Thumbprint(key)
	return &Proof{key, thumbprint, *claims}, err
}

// addresses returns the URLs by which a request may have been made.
func (v *Verifier) addresses(r *http.Request) []string {
	origins := v.config.Origins
	if len(origins) == 0 && r.TLS != nil {
		origins = []string{"https://" + r.Host}
	} else if len(origins) == 0 {
		origins = []string{"http://" + r.Host}
	}
	// RequestURI outlasts handlers that strip a prefix from the URL.
	path := r.URL.EscapedPath()
	if strings.HasPrefix(r.RequestURI, "/") {
		path = r.RequestURI
	}
	addresses := make([]string, len(origins))
	for i, origin := range origins {
		addresses[i] = canonicalURL(strings.TrimRight(origin, "/") + path)
	}
	return addresses
}

// Spend refuses a proof that this Verifier has seen before.
func (v *Verifier) Spend(p *Proof) error {
	if !v.spent.add(sha256.Sum256([]byte(p.Thumbprint+p.claims.ID)), v.config.Now()) {
		return refuse(ProofReplayed, "this DPoP proof was used before")
	}
	return nil
}

// A spentSet remembers each proof for at least as long as it is acceptable, in
// two generations so that forgetting costs nothing.
type spentSet struct {
	mu       sync.Mutex
	old, new map[[sha256.Size]byte]struct{}
	turned   time.Time
}

func (s *spentSet) add(id [sha256.Size]byte, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.new == nil || now.Sub(s.turned) > 2*proofWindow {
		s.old, s.new, s.turned = s.new, map[[sha256.Size]byte]struct{}{}, now
	}
	_, inOld := s.old[id]
	_, inNew := s.new[id]
	s.new[id] = struct{}{}
	return !inOld && !inNew
}
