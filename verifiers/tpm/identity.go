package tpm

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/internal/check"
)

// An identity is a trusted attestation key and the reason to trust it.
type identity struct {
	// id is the key id of the EK where the EK vouches, else of the AK.
	id          string
	ak          crypto.PublicKey
	route       string
	certificate *x509.Certificate
}

// identify finds the key that signed q, and what vouches for that key.
func (v *Verifier) identify(ctx context.Context, s *check.Scope, q *quote, piece verifiers.TPMEvidence) (identity, error) {
	var pool []*x509.Certificate
	for _, der := range piece.Certificates {
		c, err := parseCertificate(der)
		if err != nil {
			return identity{}, fmt.Errorf("a certificate in the TPM evidence: %w", err)
		}
		pool = append(pool, c)
	}
	key, err := signer(q, piece.AK, pool)
	if err != nil {
		return identity{}, err
	}
	who := identity{id: certs.KeyID(key.key), ak: key.key, route: "pinned"}
	if v.pinned[who.id] {
		return who, nil
	}

	pool = append(pool, s.Collateral.Certificates...)
	causes := []string{fmt.Sprintf("the AK %s is not pinned", who.id)}
	for _, c := range pool {
		if c.IsCA || c.KeyUsage != 0 && c.KeyUsage&x509.KeyUsageDigitalSignature == 0 || certs.KeyID(c.PublicKey) != who.id {
			continue
		}
		chain, err := v.chain(c, pool)
		if err == nil {
			v.checkChain(ctx, s, chain)
			who.route, who.certificate = "ak_certificate", c
			return who, nil
		}
		causes = append(causes, "its "+err.Error())
	}
	if len(piece.EKCertificate) > 0 {
		chain, err := v.endorse(s, key, piece, pool)
		if err == nil {
			v.checkChain(ctx, s, chain)
			who.route, who.certificate, who.id = "ek_certificate", chain[0], certs.KeyID(chain[0].PublicKey)
			return who, nil
		}
		causes = append(causes, "the EK does not vouch for it: "+err.Error())
	}
	return identity{}, check.Refuse(verifiers.UntrustedRoot, "%s", strings.Join(causes, "; "))
}

// signer returns the evidence's key that made the quote's signature.
func signer(q *quote, given []byte, pool []*x509.Certificate) (ak, error) {
	var candidates []ak
	if len(given) > 0 {
		key, err := parseAK(given)
		if err != nil {
			return key, fmt.Errorf("the AK: %w", err)
		}
		candidates = append(candidates, key)
	}
	for _, key := range leafKeys(pool) {
		candidates = append(candidates, ak{key: key})
	}
	if len(candidates) == 0 {
		return ak{}, check.Refuse(verifiers.UntrustedRoot, "the quote came without its AK, and no trusted AK is given")
	}
	i := slices.IndexFunc(candidates, func(k ak) bool { return q.signedBy(k.key) })
	if i < 0 {
		return ak{}, check.Refuse(verifiers.BadSignature, "the quote's signature does not verify under the AK")
	}
	if key, ok := candidates[i].key.(*rsa.PublicKey); ok && key.N.BitLen() < minRSABits {
		return ak{}, check.Refuse(verifiers.WeakAlgorithm, "the AK has %d bits, fewer than %d", key.N.BitLen(), minRSABits)
	}
	return candidates[i], nil
}

// endorse returns the EK's chain, if activation has tied the AK to the EK.
func (v *Verifier) endorse(s *check.Scope, key ak, piece verifiers.TPMEvidence, pool []*x509.Certificate) (certs.Chain, error) {
	ek, err := parseCertificate(piece.EKCertificate)
	if err != nil {
		return nil, fmt.Errorf("its certificate: %w", err)
	}
	if s.Activated == nil {
		return nil, errors.New("that takes credential activation, which only an admission runs")
	}
	if ek.IsCA {
		return nil, errors.New("its certificate is an authority's")
	}
	chain, err := v.chain(ek, pool)
	if err != nil {
		return nil, err
	}
	name, err := key.name()
	if err != nil {
		return nil, err
	}
	if !s.Activated(certs.KeyID(ek.PublicKey), name, piece.Activation) {
		return nil, errors.New("credential activation did not show that both keys are in one TPM")
	}
	return chain, nil
}

func (v *Verifier) chain(leaf *x509.Certificate, pool []*x509.Certificate) (certs.Chain, error) {
	inputs := [][]byte{leaf.Raw}
	for _, c := range pool {
		inputs = append(inputs, c.Raw)
	}
	return v.chains.Do(func() (certs.Chain, error) { return v.config.Trust.Chain(leaf, pool) }, inputs...)
}

// checkChain checks dates and revocation. A CRL is required only of an issuer
// whose certificate says that it publishes one.
func (v *Verifier) checkChain(ctx context.Context, s *check.Scope, chain certs.Chain) {
	s.Chain(chain)
	for i, c := range chain[:len(chain)-1] {
		var service *certs.Service
		var cache *certs.Cache // only a listed CRL is kept
		for _, address := range c.CRLDistributionPoints {
			if listed, ok := v.config.CRLs[address]; ok {
				service, cache = listed, v.config.Cache
			}
		}
		need := s.CRL(chain[i+1], service, certs.Request{})
		if len(c.CRLDistributionPoints) > 0 {
			need.What += " at " + c.CRLDistributionPoints[0]
		}
		found := certs.Resolve(ctx, cache, need, s.Query)
		if len(c.CRLDistributionPoints) > 0 || len(found.Seen) > 0 {
			s.Revocation(need.What, found, c)
		}
	}
}

// readGCE sets the claims that Google's certificates make about the instance.
// Every customer's certificates share one root, so policy should check them.
func readGCE(c *x509.Certificate, claims *verifiers.TPMClaims) {
	for _, extension := range c.Extensions {
		if !extension.Id.Equal(asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11129, 2, 1, 21}) {
			continue
		}
		var instance struct {
			Zone          string
			ProjectNumber asn1.RawValue
			Project       string
			Number        asn1.RawValue
			Name          string
		}
		if _, err := asn1.Unmarshal(extension.Value, &instance); err == nil {
			claims.GCEProject, claims.GCEZone, claims.GCEInstance = instance.Project, instance.Zone, instance.Name
		}
	}
}
