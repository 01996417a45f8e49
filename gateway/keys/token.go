package keys

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/token"
)

type tokenKey struct {
	public token.JWK
	// signer is nil once the key has been erased.
	signer *token.Signer
}

func parseTokenKeys(all []generation) (keys []tokenKey, err error) {
	for _, g := range all {
		var k tokenKey
		public, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), g.Public)
		if err == nil {
			k.public, err = token.SigningJWK(public)
		}
		if err == nil && g.Private != nil {
			var private *ecdsa.PrivateKey
			if private, err = ParsePrivateKey(g.Private); err == nil {
				k.signer, err = token.NewSigner(private)
			}
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, k)
	}
	return keys, nil
}

// Signer returns the signer of tokens at a time.
func (k *Keys) Signer(now time.Time) *token.Signer {
	return k.tokens[inUse(k.ring.Generations[Token], now)].signer
}

// Published returns the token keys that are in use or soon will be, and those that were
// replaced after a time, newest first.
func (k *Keys) Published(replacedAfter time.Time) (set token.KeySet) {
	all := k.ring.Generations[Token]
	for i, g := range slices.Backward(all) {
		if !g.Withdrawn && (i+1 == len(all) || all[i+1].NotBefore.After(replacedAfter)) {
			set.Keys = append(set.Keys, k.tokens[i].public)
		}
	}
	return set
}

// PastTokenKeys returns every key that may have signed a token, withdrawn ones too.
func (k *Keys) PastTokenKeys() (set token.KeySet) {
	for _, t := range k.tokens {
		set.Keys = append(set.Keys, t.public)
	}
	return set
}
