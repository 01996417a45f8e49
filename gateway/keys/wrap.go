package keys

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
)

func (k *Keys) wrapper() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.MAC("wrap/1"))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Wrap encrypts a secret for storage. It unwraps only under the same label.
func (k *Keys) Wrap(secret []byte, label string) ([]byte, error) {
	aead, err := k.wrapper()
	if err != nil {
		return nil, err
	}
	return aead.Seal(nil, nil, secret, []byte(label)), nil // this AEAD draws its own nonce
}

// Unwrap reads what [Keys.Wrap] wrote.
func (k *Keys) Unwrap(wrapped []byte, label string) ([]byte, error) {
	aead, err := k.wrapper()
	if err != nil {
		return nil, err
	}
	secret, err := aead.Open(nil, nil, wrapped, []byte(label))
	if err != nil {
		return nil, errors.New("the stored key is damaged, or was wrapped by another gateway")
	}
	return secret, nil
}
