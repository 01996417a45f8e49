package token

import (
	"crypto/ecdsa"
	"fmt"

	"github.com/lestrrat-go/jwx/v2/jwa"
	"github.com/lestrrat-go/jwx/v2/jwe"
)

// Encrypt returns a secret as a compact JWE that only the holder of a P-256 key can
// read, with ECDH-ES+A256KW and A256GCM. It does not show who made it.
func Encrypt(secret []byte, to *ecdsa.PublicKey) (string, error) {
	sealed, err := jwe.Encrypt(secret, jwe.WithKey(jwa.ECDH_ES_A256KW, to), jwe.WithContentEncryption(jwa.A256GCM))
	return string(sealed), err
}

// Decrypt reads what [Encrypt] wrote.
func Decrypt(sealed string, key *ecdsa.PrivateKey) ([]byte, error) {
	secret, err := jwe.Decrypt([]byte(sealed), jwe.WithKey(jwa.ECDH_ES_A256KW, key))
	if err != nil {
		return nil, fmt.Errorf("the JWE is damaged, or is for another key: %w", err)
	}
	return secret, nil
}
