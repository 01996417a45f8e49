package split

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

const (
	// MaxHandoff is the size of the largest handoff.
	MaxHandoff = 8 << 10
	// handoffLabel keeps a handoff's signature apart from all else that its key signs.
	handoffLabel = "attestgate handoff 1\n"
)

// A handoff is the sender's anchor, its lease certificate and its signature, each in
// base64url, joined by dots. The certificate stands in for the entitlement because it
// lasts as long as a node may serve without a gateway.

func handoffDigest(record, certificate []byte) []byte {
	of := sha256.Sum256(certificate)
	sum := sha256.Sum256(slices.Concat([]byte(handoffLabel), of[:], record))
	return sum[:]
}

func signHandoff(r receipt.Record, lease *tls.Certificate) (string, error) {
	key, ok := lease.PrivateKey.(*ecdsa.PrivateKey)
	if !ok {
		return "", errors.New("the lease's key cannot sign a handoff")
	}
	record, err := r.Marshal()
	if err != nil {
		return "", err
	}
	signature, err := ecdsa.SignASN1(rand.Reader, key, handoffDigest(record, lease.Certificate[0]))
	encode := base64.RawURLEncoding.EncodeToString
	return encode(record) + "." + encode(lease.Certificate[0]) + "." + encode(signature), err
}

// openHandoff returns the sender's anchor and pool, if a node that holds a lease
// under a CA signed it.
func openHandoff(text string, nodeCA []byte, now time.Time) (r receipt.Record, pool string, err error) {
	if len(text) > MaxHandoff {
		return r, "", fmt.Errorf("it is over the limit of %d bytes", MaxHandoff)
	}
	var parts [][]byte
	for encoded := range strings.SplitSeq(strings.TrimSpace(text), ".") {
		part, partErr := base64.RawURLEncoding.DecodeString(encoded)
		parts, err = append(parts, part), errors.Join(err, partErr)
	}
	if err != nil || len(parts) != 3 {
		return r, "", errors.New("it is not what 'attestgate witness send' printed")
	}
	record, certificate, signature := parts[0], parts[1], parts[2]
	lease, err := verifyLease(certificate, nodeCA, now)
	if err != nil {
		return r, "", fmt.Errorf("its certificate is no standing lease from this gateway: %w", err)
	}
	if key, ok := lease.PublicKey.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(key, handoffDigest(record, certificate), signature) {
		return r, "", errors.New("its signature does not verify")
	}
	pool, node, _ := strings.Cut(strings.TrimPrefix(lease.URIs[0].Path, "/pool/"), "/node/")
	if r, err = receipt.Parse(record); err != nil {
		return r, "", err
	}
	if a := r.Anchor; a == nil || a.Basis != receipt.Report || a.Transfer == nil || a.Transfer.End != receipt.Sender || a.Transfer.Refusal != "" {
		return r, "", errors.New("it does not say that a cache was sent")
	}
	return r, pool, r.Anchor.Check(node)
}

func verifyLease(certificate, nodeCA []byte, now time.Time) (*x509.Certificate, error) {
	cas, rootErr := x509.ParseCertificates(nodeCA)
	lease, err := x509.ParseCertificate(certificate)
	if err := errors.Join(rootErr, err); err != nil {
		return nil, err
	} else if len(lease.URIs) != 1 {
		return nil, errors.New("it names no node")
	}
	roots := x509.NewCertPool()
	for _, ca := range cas {
		roots.AddCert(ca)
	}
	_, err = lease.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
	return lease, err
}
