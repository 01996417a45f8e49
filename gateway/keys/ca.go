package keys

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"sync"
	"time"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	serverLife    = 90 * 24 * time.Hour
	// backdate lets a peer whose clock is behind accept a new certificate.
	backdate = 5 * time.Minute
)

type authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
}

func (k *Keys) subject(name string) pkix.Name {
	subject := pkix.Name{CommonName: name}
	if k.Simulated() {
		subject.OrganizationalUnit = []string{"simulated"}
	}
	return subject
}

func newAuthority(subject pkix.Name) (a authority, err error) {
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return a, err
	}
	a.certificate = &x509.Certificate{
		Subject: subject, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := a.issue(a.certificate, &a.key.PublicKey)
	if err == nil {
		a.certificate, err = x509.ParseCertificate(der)
	}
	return a, err
}

func (a authority) issue(template *x509.Certificate, key *ecdsa.PublicKey) ([]byte, error) {
	return x509.CreateCertificate(rand.Reader, template, a.certificate, key, a.key)
}

// GatewayCA returns the root of the gateway's TLS certificates.
func (k *Keys) GatewayCA() *x509.Certificate { return k.gatewayCA.certificate }

// NodeCA returns the root of lease certificates.
func (k *Keys) NodeCA() *x509.Certificate { return k.nodeCA.certificate }

// An Identity is what a lease certificate calls its node.
type Identity struct {
	// Name is the common name.
	Name  string
	URI   *url.URL
	Hosts []string
	// Declared marks a node that is not attested.
	Declared bool
}

// Lease returns a certificate, in DER, for a node's attested key.
func (k *Keys) Lease(id Identity, key *ecdsa.PublicKey, now, end time.Time) ([]byte, error) {
	subject := k.subject(id.Name)
	if id.Declared {
		subject.OrganizationalUnit = append(subject.OrganizationalUnit, "declared")
	}
	return k.nodeCA.issue(&x509.Certificate{
		Subject: subject, URIs: []*url.URL{id.URI}, DNSNames: id.Hosts, NotBefore: now.Add(-backdate), NotAfter: end,
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, key)
}

// ServerTLS returns the gateway's TLS settings for the given host names and
// addresses. The certificate is renewed before it expires. The chain includes
// the CA, so that clients can pin it by its fingerprint alone.
func (k *Keys) ServerTLS(hosts []string) *tls.Config {
	var mu sync.Mutex
	var current *tls.Certificate
	var renewAt time.Time
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			mu.Lock()
			defer mu.Unlock()
			if now := time.Now(); now.After(renewAt) {
				next, err := k.server(hosts, now)
				if err != nil {
					return nil, err
				}
				current, renewAt = next, now.Add(serverLife/3)
			}
			return current, nil
		},
	}
}

func (k *Keys) server(hosts []string, now time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: k.subject("attestgate gateway"), NotBefore: now.Add(-time.Hour), NotAfter: now.Add(serverLife),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := k.gatewayCA.issue(template, &key.PublicKey)
	return &tls.Certificate{Certificate: [][]byte{der, k.gatewayCA.certificate.Raw}, PrivateKey: key}, err
}
