package keys

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
)

func newAEAD(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func encrypt(key, plain []byte, label string) ([]byte, error) {
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	return aead.Seal(nil, nil, plain, []byte(label)), nil // this AEAD draws its own nonce
}

func decrypt(key, sealed []byte, label string) ([]byte, error) {
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, sealed, []byte(label))
}

// Wrap encrypts a model's key for storage. It unwraps only under the same label.
func (k *Keys) Wrap(secret []byte, label string) ([]byte, error) {
	return encrypt(k.newest(Models).Private, secret, label)
}

// Unwrap reads what [Keys.Wrap] wrote.
func (k *Keys) Unwrap(wrapped []byte, label string) ([]byte, error) {
	secret, err := decrypt(k.newest(Models).Private, wrapped, label)
	if err != nil {
		return nil, errors.New("the stored key is damaged, or was wrapped by another gateway")
	}
	return secret, nil
}
