package token

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// Keys finds an issuer's public keys. It is safe for concurrent use.
type Keys interface {
	// Key returns the key with an id. A [*Refusal] means that the issuer has no
	// such key; any other error, that its keys could not be read.
	Key(ctx context.Context, id string) (*ecdsa.PublicKey, error)
}

// A KeySet is a JWKS document.
type KeySet struct {
	Keys []JWK `json:"keys"`
}

// Key implements [Keys].
func (s KeySet) Key(_ context.Context, id string) (*ecdsa.PublicKey, error) {
	for _, k := range s.Keys {
		if k.ID == id {
			return k.PublicKey()
		}
	}
	return nil, refuse(TokenSignature, "it is signed by a key that the issuer does not publish")
}

// Discovery is an issuer's OpenID Connect discovery document.
type Discovery struct {
	Issuer string `json:"issuer"`
	JWKS   string `json:"jwks_uri"`
	// Generic OIDC clients require the next three.
	ResponseTypes     []string `json:"response_types_supported"`
	SubjectTypes      []string `json:"subject_types_supported"`
	SigningAlgorithms []string `json:"id_token_signing_alg_values_supported"`
	ProofAlgorithms   []string `json:"dpop_signing_alg_values_supported"`
}

// The paths of the two documents, under the issuer.
const (
	DiscoveryPath = "/.well-known/openid-configuration"
	JWKSPath      = "/.well-known/jwks.json"
)

// NewDiscovery returns the discovery document of a gateway.
func NewDiscovery(issuer string) Discovery {
	algorithms := []string{algorithm.String()}
	return Discovery{
		Issuer: issuer, JWKS: issuer + JWKSPath, ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"},
		SigningAlgorithms: algorithms, ProofAlgorithms: algorithms,
	}
}

const (
	// refreshAfter is the age at which keys are fetched again, and retryAfter
	// the least time between fetches, which unknown key ids also prompt.
	refreshAfter = 5 * time.Minute
	retryAfter   = 5 * time.Second
	fetchTimeout = 5 * time.Second
)

type discovered struct {
	issuer string
	client *http.Client
	flight singleflight.Group

	mu             sync.Mutex
	set            KeySet
	err            error
	tried, fetched time.Time
}

// Discover returns the keys that an issuer publishes, fetched with client on
// first use and refreshed in the background. Keys once fetched keep working
// while the issuer is down. A nil client is [http.DefaultClient], which trusts
// only the system's roots and so not a gateway's own CA.
func Discover(issuer string, client *http.Client) Keys {
	return &discovered{issuer: strings.TrimRight(issuer, "/"), client: cmp.Or(client, http.DefaultClient)}
}

func (d *discovered) Key(ctx context.Context, id string) (*ecdsa.PublicKey, error) {
	d.mu.Lock()
	set, stale := d.set, time.Since(d.fetched) > refreshAfter
	d.mu.Unlock()
	key, err := set.Key(ctx, id)
	if err == nil && !stale {
		return key, nil
	}
	done := d.flight.DoChan("", func() (any, error) {
		d.refresh(context.WithoutCancel(ctx))
		return struct{}{}, nil
	})
	if err == nil {
		return key, nil
	}
	select {
	case <-done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err != nil {
		return nil, d.err
	}
	return d.set.Key(ctx, id)
}

func (d *discovered) refresh(ctx context.Context) {
	d.mu.Lock()
	recent := time.Since(d.tried) < retryAfter
	d.mu.Unlock()
	if recent {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var set KeySet
	doc, err := fetch[Discovery](ctx, d.client, d.issuer+DiscoveryPath)
	if err == nil && (doc.Issuer != d.issuer || !strings.HasPrefix(doc.JWKS, d.issuer+"/")) {
		err = errors.New("its discovery document names another issuer")
	} else if err == nil {
		set, err = fetch[KeySet](ctx, d.client, doc.JWKS)
	}
	if err == nil && len(set.Keys) == 0 {
		err = errors.New("it publishes none")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.tried, d.err = time.Now(), err; err == nil {
		d.set, d.fetched = set, d.tried
	}
}

func fetch[T any](ctx context.Context, client *http.Client, address string) (doc T, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return doc, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return doc, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return doc, fmt.Errorf("%s: HTTP %d", address, resp.StatusCode)
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&doc)
	return doc, err
}
