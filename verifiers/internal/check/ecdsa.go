package check

import (
	"crypto"
	"crypto/ecdsa"
	"math/big"
)

// RawECDSA reports whether signature, r then s in big-endian halves, is key's
// ECDSA signature of digest.
func RawECDSA(key crypto.PublicKey, digest, signature []byte) bool {
	public, ok := key.(*ecdsa.PublicKey)
	half := len(signature) / 2
	return ok && ecdsa.Verify(public, digest, new(big.Int).SetBytes(signature[:half]), new(big.Int).SetBytes(signature[half:]))
}
