package api

import (
	"crypto/sha256"
	"errors"
	"strings"
)

// The first field of each kind of secret, with its format's version.
const (
	joinPrefix       = "agjoin1"
	credentialPrefix = "agcred1"
)

// A Secret is a join token or an API credential. Its text also pins the
// gateway's CA, so that its holder needs nothing else to reach the gateway
// safely.
type Secret struct {
	ID    string
	Value string
	// CA is the SHA-256 of the gateway's CA certificate, in hex.
	CA string
	// Pool is set for a join token alone.
	Pool string
}

// ParseSecret reads what [Secret.Text] wrote.
func ParseSecret(text string) (Secret, error) {
	f := strings.SplitN(strings.TrimSpace(text), ".", 5)
	isJoin, isCredential := len(f) == 5 && f[0] == joinPrefix && f[4] != "", len(f) == 4 && f[0] == credentialPrefix
	if !isJoin && !isCredential || len(f[3]) != 2*sha256.Size {
		return Secret{}, errors.New("it is not a whole join token (" + joinPrefix + ".…) or credential (" + credentialPrefix + ".…)")
	}
	s := Secret{ID: f[1], Value: f[2], CA: f[3]}
	if isJoin {
		s.Pool = f[4]
	}
	return s, nil
}

// Text returns the secret as its holder presents it.
func (s Secret) Text() string {
	if s.Pool == "" {
		return strings.Join([]string{credentialPrefix, s.ID, s.Value, s.CA}, ".")
	}
	return strings.Join([]string{joinPrefix, s.ID, s.Value, s.CA, s.Pool}, ".")
}
