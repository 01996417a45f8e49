package keys

import (
	"crypto"
	"crypto/x509"
	"time"
)

// Reader returns a certificate, in DER, for a reader of the ledger. It is good for
// clients only and names no host, so it cannot pass for the gateway's.
func (k *Keys) Reader(id, name string, key crypto.PublicKey, now, end time.Time) ([]byte, error) {
	subject := k.subject(name)
	subject.SerialNumber = id
	return k.gatewayCA().issue(&x509.Certificate{
		Subject: subject, NotBefore: now.Add(-backdate), NotAfter: end,
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, key)
}
